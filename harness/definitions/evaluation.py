"""Running one system on the task: select a prompt on validation, score once, and build the record."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any, cast

from harness.console import show_progress
from harness.definitions import TASK
from harness.definitions.data import DefinitionData, DefinitionItem, hash_definitions
from harness.definitions.runs import DefinitionRun, save_definition_run
from harness.definitions.scoring import (
    GeneratedDefinition,
    Output,
    get_signatures,
    score_definitions,
    score_outputs,
    strip_full_stop,
)
from harness.definitions.senses import CAVEATS, NONE, SenseProvider, check_training_data
from harness.errors import InputError
from harness.files import hash_file
from harness.llm.config import ModelConfig
from harness.models.registry import GENERATORS, is_checkpoint, require_checkpoint
from harness.paths import Directories
from harness.runs.caveats import Caveat, infer_truncation_caveats
from harness.runs.record import DatasetFingerprint, RunKind, Split, SystemInfo, get_versions
from harness.systems.base import Description, RunOptions
from harness.systems.custom import is_function_name, load_function, run_user_code
from harness.systems.registry import JOINED, convert_to_config
lazy from harness.definitions.deft import Deft, convert_to_item
lazy from harness.definitions.llm import LLMWriter
lazy from harness.llm.runner import Runner
lazy from harness.models.checkpoint import Checkpoint, load_checkpoint
lazy from harness.systems.checkpoint import describe_checkpoint


class Writer(ABC):
    """A system besides an LLM. It selects nothing on validation."""

    name: str
    kind: RunKind
    source_name: str | None = None  # the --model value that loads it, if any does

    @abstractmethod
    def write_definitions(self, items: Sequence[DefinitionItem]) -> list[str]:
        """Return a definition for each item, in order. The items have no labels."""

    def describe(self) -> Description:
        return Description()


class JoinedBaseline(Writer):
    """Joins the two morphemes' definitions. Without senses, it returns the word."""

    name = source_name = JOINED
    kind = "baseline"

    def write_definitions(self, items: Sequence[DefinitionItem]) -> list[str]:
        return [
            "".join(strip_full_stop(s.definition) for _, s in item.list_senses()) or item.word
            for item in items
        ]


class FunctionWriter(Writer):
    kind = "custom"

    def __init__(self, function: Callable[..., object], path: Path | None = None) -> None:
        self.name = f"{path.name}:" if path else ""
        self.name += getattr(function, "__name__", type(function).__name__)
        self._function, self._path = function, path
        self._description = Description({"source": hash_file(path)} if path else {})

    def write_definitions(self, items: Sequence[DefinitionItem]) -> list[str]:
        texts = []
        with show_progress(self.name, len(items)) as progress:
            for item in items:
                with run_user_code(self._path, f"on item {item.id}"):
                    text = self._function(item)
                if not isinstance(text, str | None):
                    raise InputError(
                        f"The definition of item {item.id} must be a string or None, got {text!r:.80}."
                    )
                texts.append(text or "")
                progress.advance()
        return texts

    def describe(self) -> Description:
        return self._description


class CheckpointWriter(Writer):
    kind = "reference"

    def __init__(self, checkpoint: Checkpoint, data: DefinitionData) -> None:
        self.name, self.source_name = checkpoint.metadata.system, str(checkpoint.directory)
        if self.name not in GENERATORS:
            raise InputError(
                f"{checkpoint.directory} holds {self.name}, which writes no definitions. "
                "To let it predict the morpheme senses, name it with --predictor."
            )
        check_training_data(checkpoint, data)
        self._checkpoint = checkpoint

    def write_definitions(self, items: Sequence[DefinitionItem]) -> list[str]:
        network = cast(Deft, self._checkpoint.network)
        inputs = [convert_to_item(item, network.recipe.definition_length) for item in items]
        return network.generate_definitions(inputs)

    def describe(self) -> Description:
        description = describe_checkpoint(self._checkpoint.metadata)
        description.system["parameters"] |= cast(Deft, self._checkpoint.network).get_decoding_parameters()
        return description


class DefinitionJob:
    """Creating one checks every input, and sends nothing."""

    def __init__(self, system: Writer | LLMWriter, data: DefinitionData, options: RunOptions) -> None:
        self.system = system
        self._data, self._options = data, options
        self._items = data.get_items(options.split, options.limit)
        selects_prompt = not isinstance(system, Writer) and system.uses_validation
        self._validation = data.get_items("validation", options.limit) if selects_prompt else []
        self._senses = SenseProvider(data, options)
        if not isinstance(system, Writer):
            system.check_templates(
                self._items[0].without_morphology() if options.setting == NONE else self._items[0]
            )

    def run(self) -> DefinitionRun:
        """Return the unsaved run. If a validation request failed, it selects nothing and scores nothing."""
        start_time, system, options = time.monotonic(), self.system, self._options
        items = self._senses.apply_setting(self._items)
        prompt, selection = None, None
        validation: dict[str, list[GeneratedDefinition]] = {}
        if isinstance(system, Writer):
            texts = system.write_definitions([item.without_labels() for item in items])
            rows = score_outputs(
                items, [Output(text, "answered" if text.strip() else "unparsed") for text in texts]
            )
        else:
            prompt, validation = system.select_prompt(self._senses.apply_setting(self._validation))
            selection = system.selection_method
            rows = (
                system.predict_prompts([system.prompt], items, options.split)[system.prompt] if prompt else []
            )
        description = system.describe()
        system_info: dict[str, Any] = {**description.system}
        if self._senses.source:
            system_info["senses"] = self._senses.source
        seconds = description.usage.get("training_seconds", 0) + time.monotonic() - start_time
        arguments = description.arguments | {"task": TASK}
        if system.source_name:
            arguments["model"] = system.source_name
        if options.predictor:
            arguments["predictor"] = str(options.predictor)
        return DefinitionRun(
            task=TASK,
            model=options.name or system.name,
            kind=system.kind if isinstance(system, Writer) else "llm",
            setting=self._senses.setting,
            data=self._fingerprint_data(),
            predictions=rows,
            sense_accuracy=self._senses.compute_accuracy(self._items, items),
            signatures=get_signatures(),
            validation_scores={
                name: {"n": len(part), **score_definitions(part)} for name, part in validation.items()
            },
            prompt=prompt,
            selection=selection,
            system=cast(SystemInfo, system_info),
            usage=description.usage | {"seconds": round(seconds, 2)},
            training_note=description.training_note,
            caveats=[
                *CAVEATS.get(self._senses.setting, ()),
                *description.caveats,
                *self._infer_caveats(rows),
            ],
            notes=description.notes,
            templates=description.templates,
            arguments=arguments,
            versions=get_versions("sacrebleu", *description.packages),
        )

    def save(self, run: DefinitionRun) -> None:
        save_definition_run(run, self._options.directories.results_dir)

    def _infer_caveats(self, rows: Sequence[GeneratedDefinition]) -> Iterator[Caveat]:
        truncated_count = sum(row.status == "truncated" for row in rows)
        yield from infer_truncation_caveats(truncated_count, len(rows), "a definition and count as empty")
        if isinstance(self.system, CheckpointWriter) and self._options.split == "validation":
            yield Caveat(
                "selected_on_scored_items", "the epoch and the length penalty were selected on these items"
            )

    def _fingerprint_data(self) -> DatasetFingerprint:
        options, validation = self._options, self._validation
        splits: list[Split] = [options.split, "validation"] if validation else [options.split]
        is_cut = any(len(self._data.get_items(split)) > (options.limit or inf) for split in splits)
        validation_hash = hash_definitions(validation) if validation else None
        return DatasetFingerprint(
            hash_definitions(self._items),
            validation_hash,
            options.limit if is_cut else None,
            None,
            options.split,
        )


class DefinitionTask:
    """The task's data, read once for all models and settings."""

    def __init__(self, directories: Directories) -> None:
        self.data = DefinitionData(directories.data_dir, directories.cache_dir)

    def create_job(self, model: Any, options: RunOptions) -> DefinitionJob:
        """Return the job of a `Runner`, a function, or the name or `ModelConfig` of any system but an LLM."""
        return DefinitionJob(self._load_system(model, options), self.data, options)

    def _load_system(self, model: Any, options: RunOptions) -> Writer | LLMWriter:
        if callable(model):
            return FunctionWriter(model)
        if not isinstance(model, str | os.PathLike | ModelConfig):
            if isinstance(model, Runner):
                return LLMWriter(model, self.data, options)
            raise InputError(
                f"For the task {TASK}, model must be a name, a path, a ModelConfig or a function, "
                f"got {model!r:.80}."
            )
        config = convert_to_config(model)
        if config.model == JOINED:
            writer: Writer = JoinedBaseline()
        elif is_function_name(config.model):
            writer = FunctionWriter(*load_function(config.model))
        elif config.model in GENERATORS or is_checkpoint(config.model):
            require_checkpoint(config.model, TASK)
            writer = CheckpointWriter(load_checkpoint(config.model), self.data)
        else:
            raise InputError(
                f"{config.model} picks senses and writes no definitions. For the task {TASK}, model must be "
                f"an LLM, {JOINED}, a checkpoint of {' or '.join(GENERATORS)} or FILE.py:FUNCTION."
            )
        writer.name, writer.source_name = config.name or writer.name, config.model
        return writer
