"""From a system's name, a recipe and data to a checkpoint directory."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator
from filelock import FileLock, Timeout

from harness.console import print_status
from harness.data.items import Item, hash_items
from harness.data.splits import TrainingData
from harness.errors import InputError
from harness.files import hash_file, hash_json
from harness.models.checkpoint import (
    CheckpointMetadata,
    fingerprint_item,
    get_network_class,
    read_metadata,
    save_checkpoint,
)
from harness.models.device import create_accelerator, describe_hardware, get_device, get_precision
from harness.models.encoder import Encoder
from harness.models.recipes import Recipe
from harness.models.registry import is_checkpoint
from harness.training.trainer import Trainer, build_batches

# Part of a checkpoint's id. Change it only when the same recipe and data train different weights.
TRAINING_VERSION = "0.1.0"
_UNFINISHED_SUFFIX = ".unfinished"


def fit_checkpoint(
    system: str,
    task: str,
    data: TrainingData,
    test_items: Sequence[Item],
    recipe: Recipe,
    seed: int,
    *,
    checkpoints_directory: Path,
    state_cache_directory: Path,
) -> Path:
    """Train and return the directory. Its name hashes the set-up, so a repeated call finds its work."""
    accelerator = create_accelerator()
    train = [item for item in data.train if len(item.options) != 1]  # a generator's items have none
    if not train:
        raise InputError(f"The training data of {task} has no item with two or more options.")
    hashes = [hash_items(part) for part in (train, data.extra, data.validation, test_items)]
    encoder_hashes = [hash_file(path) for path in sorted(Path(recipe.encoder).glob("*")) if path.is_file()]

    network_class, all_items = get_network_class(system), train + data.extra

    def get_directory(recipe: Recipe, suffix: str = "") -> Path:
        setup = [TRAINING_VERSION, system, recipe.to_json(), encoder_hashes, seed, str(get_precision())]
        setup += filter(None, [network_class.base_system])
        return checkpoints_directory / f"{task}-{system}-{hash_json([setup, hashes])[:10]}{suffix}"

    # A run that format 1 started is finished as it began: without `map_unknown`, and with its GPU default.
    format_1_recipes = [replace(recipe, map_unknown=False)]
    if recipe.name == "default":
        format_1_recipes.append(replace(format_1_recipes[0], frozen_layers=0, learning_rate=5e-5, window=64))
    for candidate in format_1_recipes:
        if any(get_directory(candidate, suffix).is_dir() for suffix in ("", _UNFINISHED_SUFFIX)):
            recipe = candidate
    directory, is_main_process = get_directory(recipe), accelerator.is_main_process
    if is_checkpoint(str(directory)):
        if is_main_process:
            print_status(f"{system} is already trained with this set-up.")
        return directory
    if network_class.base_system:
        base_directory = fit_checkpoint(
            network_class.base_system,
            task,
            data,
            test_items,
            recipe,
            seed,
            checkpoints_directory=checkpoints_directory,
            state_cache_directory=state_cache_directory,
        )
        with _open_workspace(get_directory(recipe, _UNFINISHED_SUFFIX), is_main_process) as workspace:
            if is_main_process:
                _extend_checkpoint(
                    base_directory,
                    system,
                    replace(data, train=train),
                    directory,
                    workspace,
                    state_cache_directory,
                )
            _wait_for_processes(accelerator)
        return directory

    parent = _read_parent_metadata(recipe)
    labels = network_class.collect_labels(all_items)
    torch.manual_seed(seed)
    network = network_class(
        recipe, lambda _: _load_encoder(recipe.encoder, recipe, state_cache_directory), labels
    )
    network.prepare_training(train, data.extra)
    epochs = [
        build_batches(
            all_items if epoch < recipe.extra_epochs else train,
            recipe,
            seed,
            epoch,
            count_pairs=network.judges_pairs,
        )
        for epoch in range(recipe.epochs)
    ]
    with _open_workspace(get_directory(recipe, _UNFINISHED_SUFFIX), is_main_process) as workspace:
        hardware = describe_hardware()
        if is_main_process:
            print_status(f"Training {system} on {len(all_items):,} items, on {hardware['device']}.")
        trainer = Trainer(network, epochs, seed, accelerator)
        history = trainer.fit_network(data.validation, workspace / "state.safetensors")
        metadata = CheckpointMetadata(
            id=_get_checkpoint_id(directory),
            system=system,
            task=task,
            recipe=recipe,
            seed=seed,
            training_note=_build_training_note(data, parent, task),
            test_hash=hashes[-1],
            training={
                "items": len(train),
                "hash": hashes[0],
                "extra_items": len(data.extra),
                "validation_exact": history.validation_exact,
                "kept_epoch": history.best_epoch,
            },
            usage={
                **hardware,
                "training_seconds": round(history.seconds, 1),
                "training_cpu_seconds": round(history.cpu_seconds, 1),
            },
            labels=labels,
            trained_on=[*map(fingerprint_item, all_items), *(parent.trained_on if parent else ())],
        )
        if is_main_process:
            network.finalize(all_items, data.validation)
            save_checkpoint(directory, network, metadata, workspace)
        _wait_for_processes(accelerator)
    accelerator.free_memory()
    return directory


def _extend_checkpoint(
    base_directory: Path,
    system: str,
    data: TrainingData,
    directory: Path,
    workspace: Path,
    state_cache_directory: Path,
) -> None:
    """Fit `system` on the final encoders in `base_directory`, and save it as `directory`."""
    metadata = read_metadata(base_directory)

    def load_encoder(name: str) -> Encoder:
        return _load_encoder(str(base_directory / name), metadata.recipe, state_cache_directory)

    torch.manual_seed(metadata.seed)
    network = get_network_class(system)(metadata.recipe, load_encoder, metadata.labels).to(get_device())
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    network.prepare_training(data.train, data.extra)
    score = network.compute_validation_score(data.validation)  # before calibration, as after an epoch
    seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    print_status(f"{system}: {score:.2f} {network.validation_metric} on validation")
    training = metadata.training.copy()
    training["validation_exact"] = [*training["validation_exact"], score]
    usage = metadata.usage | {
        "training_seconds": round(metadata.usage["training_seconds"] + seconds, 1),
        "training_cpu_seconds": round(metadata.usage["training_cpu_seconds"] + cpu_seconds, 1),
    }
    metadata = replace(
        metadata, id=_get_checkpoint_id(directory), system=system, training=training, usage=usage
    )
    network.finalize(data.train + data.extra, data.validation)
    save_checkpoint(directory, network, metadata, workspace)


def _load_encoder(source: str, recipe: Recipe, state_cache_directory: Path) -> Encoder:
    encoder = Encoder(
        source, frozen_layers=recipe.frozen_layers, dropout=recipe.dropout, map_unknown=recipe.map_unknown
    )
    encoder.cache_frozen_layers(state_cache_directory)
    return encoder


def _get_checkpoint_id(directory: Path) -> str:
    return directory.name.rpartition("-")[2]


def _wait_for_processes(accelerator: Accelerator) -> None:
    # `wait_for_everyone` requires a GPU for each process, even in a CPU run beside one.
    accelerator.reduce(torch.zeros(1, device=accelerator.device))


def _read_parent_metadata(recipe: Recipe) -> CheckpointMetadata | None:
    """Return the metadata of the checkpoint that `recipe.encoder` is part of, if any."""
    encoder = Path(recipe.encoder)
    return read_metadata(encoder.parent) if encoder.is_dir() and is_checkpoint(str(encoder.parent)) else None


def _build_training_note(data: TrainingData, parent: CheckpointMetadata | None, task: str) -> str | None:
    if not parent:
        return data.note
    note = f"started from {parent.system} for {parent.task}"
    if parent.task != task:
        note += ", with any overlap with the test items left in"
    if parent.training_note not in (None, data.note):
        note += f" ({parent.training_note})"
    return f"{data.note}, {note}" if data.note else note


@contextmanager
def _open_workspace(workspace: Path, is_main_process: bool) -> Iterator[Path]:
    """Lock the directory of an unfinished run's state, and remove it once the block succeeds."""
    if not is_main_process:
        yield workspace
        return
    workspace.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(workspace / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is training {workspace.stem} now.") from None
    with lock:
        for temp_path in filter(Path.is_file, workspace.glob(".*")):  # a state that a kill left half written
            temp_path.unlink()
        yield workspace
    shutil.rmtree(workspace, ignore_errors=True)
