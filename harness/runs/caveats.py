"""Whatever changes how a score should be read. Every table that shows the score shows these."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from harness.data.splits import FALLBACK_NOTE
lazy from harness.runs.record import Run, SelectionMethod, SystemInfo, Usage

CaveatKind = Literal[
    "training_data",  # learned from other than the task's training file
    "trained_on_validation",
    "test_overlap",
    "mixed_models",
    "mixed_parameters",
    "sampled",
    "server_defaults",
    "unverified_cache",
    "truncated",
    "rejected",
    "custom_templates",
    "partial_selection",
    "selected_on_scored_items",
    "label_leak",
]

MAX_TRUNCATED_SHARE = 0.02


@dataclass(frozen=True)
class Caveat:
    kind: CaveatKind
    message: str  # a footnote's text


def infer_caveats(run: Run) -> Iterator[Caveat]:
    """Yield the caveats that a record's other fields imply, which older records lack."""
    if note := run.training_note:
        yield Caveat("trained_on_validation" if note.startswith(FALLBACK_NOTE) else "training_data", note)
    yield from infer_llm_caveats(run.system, run.usage, run.selection)
    truncated_count = sum(prediction.status == "truncated" for prediction in run.predictions)
    yield from infer_truncation_caveats(truncated_count, len(run.predictions), "a pick and count as wrong")
    if run.data.split == "validation" and run.selection in ("exhaustive", "race"):
        yield Caveat("selected_on_scored_items", "the prompt was selected on the items that are scored")


def infer_llm_caveats(
    system: SystemInfo, usage: Usage, selection: SelectionMethod | None
) -> Iterator[Caveat]:
    """Yield the caveats about an LLM's server, parameters and templates, on any kind of task."""
    if len(models := sorted({s["model"] for s in usage.get("served_by", ()) if s["model"]})) > 1:
        yield Caveat("mixed_models", f"the replies come from {len(models)} models: {', '.join(models[:5])}")
    parameter_sets = usage.get("parameters_sent", ())
    if len(parameter_sets) > 1:
        yield Caveat("mixed_parameters", f"the replies mix {len(parameter_sets)} sets of parameters")
    temperatures = [value for sent in parameter_sets if (value := sent.get("temperature")) != 0]
    if temperatures and system.get("method") != "logprob":
        temperature = "the server's default temperature" if temperatures[0] is None else "temperature"
        yield Caveat("sampled", f"sampled at {temperature} {temperatures[0] or ''}".rstrip() + ", not at 0")

    hashes = frozenset(value[:12] for value in system.get("templates", {}).values())
    released = _load_released_templates()
    if not hashes <= frozenset[str]().union(*released.values()):
        yield Caveat("custom_templates", "custom prompt templates")
    supersets = {name: values for name, values in released.items() if hashes and hashes.issubset(values)}
    if supersets and selection in ("exhaustive", "race"):
        is_logprob = system.get("method") == "logprob"
        sizes = [len(values) for name, values in supersets.items() if is_logprob or "logprob" not in name]
        if sizes and len(hashes) not in sizes:
            count = f"{len(hashes)} of the {max(sizes)}"
            yield Caveat("partial_selection", f"the prompt was selected among {count} built-in prompts")
    if supersets and selection == "default" and all(values[0] not in hashes for values in supersets.values()):
        yield Caveat("partial_selection", "another built-in prompt was used in place of prompt 1")


@cache
def _load_released_templates() -> dict[str, list[str]]:
    """Return the hashes, in prompt order, of each set of built-in templates that a release selects among."""
    sets = json.loads(Path(__file__).with_name("released_templates.json").read_bytes())
    return {name: hashes.split() for name, hashes in sets.items()}


def infer_truncation_caveats(truncated_count: int, reply_count: int, suffix: str) -> Iterator[Caveat]:
    """Yield a caveat above `MAX_TRUNCATED_SHARE`. Its message ends in `suffix`."""
    if truncated_count > MAX_TRUNCATED_SHARE * reply_count:
        count = f"{truncated_count:,} of {reply_count:,}"
        yield Caveat("truncated", f"{count} replies were truncated before {suffix}")
