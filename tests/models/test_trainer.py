import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from harness import HarnessError, load_dataset, load_runs, train
from harness.models.bem import Bem
from harness.models.checkpoint import load_checkpoint
from harness.models.recipes import Recipe
from harness.training import trainer
from harness.training.trainer import Trainer, build_batches

ROOT = Path(__file__).parents[2]
SMALL = {"limit": 36}  # three steps an epoch


def load_weights(checkpoints="checkpoints"):
    [path] = Path(checkpoints).glob("*/encoder/model.safetensors")
    return torch.cat([tensor.float().flatten() for _, tensor in sorted(load_file(path).items())])


def interrupt_training(train_tiny, step_count, **changes):
    """Train with a save after every step, and stop after `step_count` steps."""
    run_step = Trainer.run_step

    def run_or_interrupt(self, batch):
        if self._history.steps == step_count:
            raise KeyboardInterrupt
        run_step(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "SAVE_INTERVAL", 0)
        patch.setattr(Trainer, "run_step", run_or_interrupt)
        train_tiny(options=SMALL, **changes)


@pytest.mark.parametrize("grouped", [True, False])
def test_an_epoch_holds_every_item_once(data_dir, grouped):
    items, recipe = (
        load_dataset("wsd", data_dir).items("train"),
        Recipe(batch_size=32, group_by_target=grouped),
    )
    first, second = (build_batches(items, recipe, 1, epoch, count_pairs=True) for epoch in (0, 1))
    assert Counter(item for batch in first for item in batch) == Counter(items)
    assert {len(batch) for batch in first[:-1]} == {11}  # three pairs an item
    assert first != second


def test_a_seed_repeats_a_run_with_a_cold_or_a_warm_cache(train_tiny, half_precision):
    for name, seed in (("cold", 1), ("warm", 1), ("other", 2)):
        train_tiny(options={"seed": seed, "checkpoints_dir": name, "limit": 24}, epochs=1, dropout=0.1)
    assert torch.equal(load_weights("cold"), load_weights("warm"))
    assert not torch.equal(load_weights("cold"), load_weights("other"))


@pytest.mark.parametrize("step_count", [3, 4])
def test_an_interrupted_run_resumes_to_the_same_weights(train_tiny, capsys, step_count):
    changes = {"epochs": 2, "dropout": 0.1, "frozen_layers": 0, "layer_decay": 0.8}
    interrupt_training(train_tiny, step_count, **changes)
    assert not load_runs()
    [workspace] = Path("checkpoints").iterdir()
    (workspace / ".checkpoint.partial").mkdir()  # what a kill during a save leaves
    (workspace / ".state.partial").touch()
    train_tiny(options=SMALL, **changes)
    assert f"Resuming at step {step_count} of 6" in capsys.readouterr().err
    train_tiny(options=SMALL | {"checkpoints_dir": "uninterrupted"}, **changes)
    assert torch.equal(load_weights(), load_weights("uninterrupted"))
    assert [path.suffix for path in Path("checkpoints").iterdir()] == [""]


def test_a_run_that_began_without_map_unknown_ends_without_it(train_tiny, capsys):
    interrupt_training(train_tiny, 2, epochs=1, map_unknown=False)
    run = train_tiny(options=SMALL, epochs=1)[0]
    assert "Resuming at step 2 of 3" in capsys.readouterr().err
    assert "map_unknown" not in run.system["parameters"]
    assert train_tiny(options=SMALL | {"seed": 1}, epochs=1)[0].system["parameters"]["map_unknown"]


def test_a_run_that_began_with_the_gpu_default_of_format_1_is_found(data_dir, encoder, monkeypatch):
    options = {"data_dir": data_dir, "encoder": encoder, "limit": 4}
    with monkeypatch.context() as patch:
        patch.setattr(Bem, "get_recipe", lambda *_, **__: Recipe(learning_rate=5e-5, window=64))
        first = train("in_text", "bem", **options)[0]
    assert train("in_text", "bem", **options)[0].system == first.system


@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo on loopback")
def test_two_processes_train_one_model(train_arguments):
    variables = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    # 172 items in batches of 9 leave a last batch with one item for two processes.
    arguments = [*train_arguments, "--model=ensemble", "--limit=172", "--set=batch_size=9", "--json"]
    command = [sys.executable, *launcher, ROOT / "run.py", *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "nanobind" not in result.stderr
    context, gold_pos, ensemble, _ = map(json.loads, result.stdout.splitlines())
    assert ensemble["exact"] > 85
    assert (context["usage"]["processes"], gold_pos["setting"]) == (2, "gold_pos")
    assert context["exact"] > 85
    assert 85 < max(context["system"]["training"]["validation_exact"]) <= 100


def test_training_stops_early_and_keeps_the_best_epoch(train_tiny, monkeypatch):
    scores, snapshots = iter([50.0, 70.0, 70.0, 60.0, 99.0]), []

    def get_bias(network):
        return network.encoder.model.encoder.layer[-1].output.LayerNorm.bias.clone()

    monkeypatch.setattr(
        Bem, "compute_validation_score", lambda bem, _: snapshots.append(get_bias(bem)) or next(scores)
    )
    training = train_tiny(options=SMALL, patience=2, epochs=5)[0].system["training"]
    assert (training["validation_exact"], training["kept_epoch"]) == ([50, 70, 70, 60], 2)
    kept = get_bias(load_checkpoint(next(Path("checkpoints").iterdir())).network)
    assert [torch.equal(kept, bias) for bias in snapshots] == [False, True, False, False]


def test_a_finished_run_is_not_trained_again(train_tiny, monkeypatch):
    first = train_tiny(options=SMALL, epochs=1)[0]
    monkeypatch.setattr(Trainer, "run_step", None)
    assert train_tiny(options=SMALL, epochs=1)[0].folder == first.folder


def test_a_second_process_cannot_train_the_same_run(train_tiny, monkeypatch):
    monkeypatch.setattr(Trainer, "run_step", lambda *_: train_tiny(epochs=1))
    with pytest.raises(HarnessError, match="Another process is training"):
        train_tiny(epochs=1)


@pytest.mark.parametrize("limit", [12, 36])  # with 12 items, the first step is also the last
def test_divergence_is_an_error_and_leaves_no_checkpoint_or_record(train_tiny, limit):
    with pytest.raises(HarnessError, match="diverged"):
        train_tiny(options={"limit": limit}, epochs=1, learning_rate=1e30)
    assert not load_runs()
    assert not list(Path("checkpoints").rglob("*.safetensors"))


def test_a_changed_local_encoder_is_trained_again(train_tiny, encoder, make_encoder):
    shutil.copytree(encoder, "mine")
    options = {"encoder": "mine", "limit": 12}
    first = train_tiny(options=options, epochs=1)[0]
    shutil.copytree(make_encoder("distilbert"), "mine", dirs_exist_ok=True)
    assert train_tiny(options=options, epochs=1)[0].system["checkpoint"] != first.system["checkpoint"]
