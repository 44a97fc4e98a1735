"""The check that sends the changed prompts to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.check import regression
from harness.check.baseline import (
    Baseline,
    find_changes,
    load_baseline,
    load_baseline_if_valid,
    save_baseline,
)
from harness.check.regression import CORRECT, UNPARSED, compute_sample_size, list_unusable_outcomes
from harness.check.result import CheckResult, Finding
from harness.console import pluralize
from harness.data.dataset import Dataset, sort_for_sampling
from harness.data.items import Item, hash_items
from harness.data.settings import apply_setting
from harness.errors import InputError, RunStoppedError
from harness.files import hash_json
from harness.runs.caveats import infer_llm_caveats, infer_truncation_caveats
from harness.systems.base import RunOptions
from harness.systems.llm import LLMSystem

MAX_REJECTED_SHARE = 0.01

_METHOD_KEYS = ("method", "shots", "system_prompt")  # absent for a plain zero-shot prompt


@dataclass
class ModelCheck:
    system: LLMSystem
    dataset: Dataset
    options: RunOptions
    path: Path  # of the model's baseline
    result: CheckResult
    _reply_count: int = 0
    _truncated_count: int = 0

    def compare_with_baseline(self) -> None:
        """Add to `result` how the model answers the prompts that differ from its baseline."""
        baseline, limit = load_baseline(self.path), self.options.limit
        self._require_same_setup(baseline)
        sample = self._get_sample(baseline.size)
        if limit and len(self._get_sample(limit)) > baseline.size:
            raise InputError(
                f"{self.path} holds {baseline.size:,} items, got --limit {limit}. For more, add --accept."
            )
        # The offline baseline may be newer than the model's, so only the model's says what changed.
        changes = find_changes(baseline.rendered, self._hash_prompts(sample))
        self.result.findings = [Finding(number, change) for number, change in changes.items()]
        numbers = [number for number, change in changes.items() if change in ("changed", "new")]
        usable = {int(n): row for n, row in baseline.outcomes.items() if not list_unusable_outcomes(row)}
        for number, row in baseline.outcomes.items():
            if int(number) not in usable and (int(number) in numbers or not usable):
                raise self._build_mismatch_error(
                    f"a prompt {number} of which {list_unusable_outcomes(row)[0]}"
                )
        if not numbers:
            self.result.notes.append("No prompt's text changed on the sample, so no request was sent.")
            return
        items = sample[: limit or baseline.limit or compute_sample_size(len(numbers))]
        after = self._request_outcomes(numbers, items)
        if self.options.dry_run:
            return
        if not self._has_same_served_model(baseline):
            served = f"{', '.join(baseline.served_by)}, not {', '.join(self._list_served_models())}"
            raise self._build_mismatch_error(f"replies from {served}")
        weakest = min(usable, key=lambda number: usable[number].count(CORRECT))
        before = {number: usable.get(number, usable[weakest])[: len(items)] for number in numbers}
        comparisons = regression.compare_outcomes([item.target or item.id for item in items], before, after)
        for finding in self.result.findings:
            if comparison := comparisons.get(finding.prompt):
                finding.comparison = comparison
                finding.faults = regression.list_errors(comparison, after[finding.prompt])
        changed_share = max(regression.compute_changed_share(before[n], after[n]) for n in numbers)
        self._add_caveats()
        self.result.notes.append(_describe_power(len(items), len(numbers), changed_share))
        if "new" in changes.values():
            self.result.notes.append(
                f"A new prompt is compared with prompt {weakest}, the baseline's weakest."
            )

    def accept_prompts(self) -> None:
        """Write the baseline, sending only the prompts that the old one has no outcomes for."""
        old, numbers = load_baseline_if_valid(self.path), list(self.system.templates)
        limit = self.options.limit or old.limit
        sample = self._get_sample(limit or max(old.size, compute_sample_size(len(numbers))))
        rendered, size = self._hash_prompts(sample), len(sample)
        reused: dict[int, str] = {}
        if old.size == size and not self._find_mismatch(old):
            reused = {
                int(number): row
                for number, row in old.outcomes.items()
                if rendered.get(number) == old.rendered[number] and not list_unusable_outcomes(row)
            }
        outcomes = self._request_outcomes([number for number in numbers if number not in reused], sample)
        if self.options.dry_run:
            return
        if reused and not self._has_same_served_model(old):
            outcomes |= self._request_outcomes(list(reused), sample)
            reused = {}
        self._add_caveats()
        for finding in self.result.findings:
            if row := outcomes.get(finding.prompt):
                finding.faults = list_unusable_outcomes(row)
        if not self.result.passed:
            self.result.notes.append("Nothing was accepted: no regression could show against these replies.")
            return
        served_by = old.served_by if reused and old.served_by else self._list_served_models()
        outcomes |= reused
        rows = {str(number): outcomes[number] for number in numbers}
        save_baseline(
            self.path, Baseline(self._data_hash, rendered, self._setup, served_by, size, limit and size, rows)
        )
        self.result.notes += [f"Wrote {self.path}.", _describe_power(size, len(numbers))]

    @cached_property
    def _setup(self) -> dict[str, Any]:
        """Return everything besides the templates and the data that the outcomes depend on."""
        description: dict[str, Any] = dict(self.system.describe().system)
        method = {key: description[key] for key in _METHOD_KEYS if key in description}
        return _remove_local_port(self.system.runner.identity) | {"setting": self.options.setting} | method

    @cached_property
    def _data_hash(self) -> str:
        items = self.dataset.get_ambiguous_items("validation")
        morphology = [(option.formation, option.morphemes) for item in items for option in item.options]
        return hash_json([hash_items(items), morphology])

    @cached_property
    def _validation_items(self) -> list[Item]:
        return sort_for_sampling(self.system.get_validation_items(self.dataset))

    def _get_sample(self, size: int) -> list[Item]:
        """Return `size` items in sampling order, so that a smaller sample is a prefix of a larger one."""
        return apply_setting(self._validation_items[:size], self.options.setting, self.dataset)

    def _hash_prompts(self, sample: Sequence[Item]) -> dict[str, str]:
        def render_sample(number: int) -> list[str]:
            if self._setup.keys() & _METHOD_KEYS:  # the requests also hold the examples and their answers
                return [request.get_plain_text() for request in self.system.build_requests([number], sample)]
            return [self.system.templates[number].render(item, self.options.setting) for item in sample]

        return {str(number): hash_json(render_sample(number)) for number in self.system.templates}

    def _request_outcomes(self, numbers: Sequence[int], items: Sequence[Item]) -> dict[int, str]:
        if not numbers:
            return {}
        predictions = self.system.predict_prompts(numbers, items, pluralize(len(numbers), "prompt"))
        if self.options.dry_run:
            return {}
        statuses = [prediction.status for rows in predictions.values() for prediction in rows]
        # Rejected requests count as unparsed, and many would hide a drop or pass for one.
        has_rejections = any(caveat.kind == "rejected" for caveat in self.system.runner.get_caveats())
        rejected_share = statuses.count("refused") / len(statuses) if has_rejections else 0
        if "failed" in statuses or rejected_share > MAX_REJECTED_SHARE:
            notes = self.system.runner.get_notes()
            raise RunStoppedError(" ".join(["The check is incomplete; run it again.", *notes]))
        self._reply_count += len(statuses)
        self._truncated_count += statuses.count("truncated")
        outcomes = {number: regression.encode_outcomes(rows) for number, rows in predictions.items()}
        for finding in self.result.findings:
            if row := outcomes.get(finding.prompt):
                finding.exact = 100 * row.count(CORRECT) / len(row)
                finding.unparsed = 100 * row.count(UNPARSED) / len(row)
        return outcomes

    def _add_caveats(self) -> None:
        description = self.system.describe()
        caveats = [*description.caveats, *infer_llm_caveats(description.system, description.usage, None)]
        caveats += infer_truncation_caveats(self._truncated_count, self._reply_count, "a pick")
        # Edited templates are what a check is for.
        self.result.caveats = [caveat for caveat in caveats if caveat.kind != "custom_templates"]
        self.result.notes += description.notes

    def _list_served_models(self) -> list[str]:
        served_by = self.system.runner.get_usage().get("served_by", ())
        return sorted({source["model"] for source in served_by if source["model"]})

    def _has_same_served_model(self, baseline: Baseline) -> bool:
        """Compare names only: providers change fingerprints without changing the weights."""
        return not baseline.served_by or set(self._list_served_models()) <= set(baseline.served_by)

    def _find_mismatch(self, baseline: Baseline) -> str | None:
        stored = _remove_local_port(baseline.system)
        for name in self._setup | stored:
            if hash_json(before := stored.get(name)) != hash_json(after := self._setup.get(name)):
                return f"{name} {before!r}, not {after!r}"
        return None if baseline.items == self._data_hash else "other validation data"

    def _require_same_setup(self, baseline: Baseline) -> None:
        if mismatch := self._find_mismatch(baseline):
            raise self._build_mismatch_error(mismatch)

    def _build_mismatch_error(self, mismatch: str) -> InputError:
        return InputError(
            f"{self.path} does not apply: it was made with {mismatch}. --accept creates a new baseline."
        )


def _remove_local_port(setup: dict[str, Any]) -> dict[str, Any]:
    """Return `setup` without the port of a server on this machine or a private network."""
    try:
        url = urlsplit(str(setup.get("endpoint") or ""))
    except ValueError:
        return setup
    if not (host := url.hostname):
        return setup
    try:
        address = ip_address(host)
    except ValueError:
        is_local = "." not in host or host.endswith((".localhost", ".local", ".internal"))
    else:
        is_local = address.is_private
        host = "localhost" if address.is_loopback or address.is_unspecified else host
    netloc = f"[{host}]" if ":" in host else host
    return setup | {"endpoint": url._replace(netloc=netloc).geturl()} if is_local else setup


def _describe_power(item_count: int, prompt_count: int, observed_share: float = 0) -> str:
    """Say what the sample detects if `CHANGED_SHARE` of the answers change, or `observed_share` if larger."""
    share = max(regression.CHANGED_SHARE, observed_share)
    drop = regression.compute_detectable_drop(item_count, prompt_count, share)
    sample = f"With {pluralize(item_count, 'item')} and {pluralize(prompt_count, 'changed prompt')}"
    if drop is None:
        return f"{sample}, no drop can be detected reliably. Use a larger sample."
    return (
        f"{sample}, a drop of {drop:.1f} points is detected four times in five "
        f"when {max(share, drop / 100):.0%} of the answers change."
    )
