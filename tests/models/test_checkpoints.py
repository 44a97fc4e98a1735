import json
import shutil
from copy import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from harness import HarnessError, load_dataset, load_runs, train
from harness.data.items import Hint
from harness.data.splits import FALLBACK_NOTE
from harness.models.bem import SENSE_VECTORS_FILE
from harness.models.checkpoint import fingerprint_item, load_checkpoint
from harness.models.encoder import Encoder
from harness.systems.base import RunOptions
from harness.systems.checkpoint import HINT_LOGIT, CheckpointSystem
from harness.systems.registry import is_llm
from tests.fabricate import run_model


@pytest.fixture
def bem_directory(get_trained):
    return get_trained("in_text", "bem").directory


@pytest.fixture
def encoder_inputs(monkeypatch):
    """Collect every input that an encoder is given."""
    inputs, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, batch: inputs.extend(batch) or forward(self, batch))
    return inputs


@pytest.mark.parametrize("model", ["bem", "ensemble", "glu", "formbert-fp"])
def test_a_checkpoint_evaluates_to_the_record_that_training_wrote(get_trained, msd, data_dir, model):
    trained = get_trained("wsd", model)
    assert {path.suffix for path in trained.directory.rglob("*.*")} == {".json", ".safetensors"}
    status, output, _ = msd("--task", "wsd", "--model", trained.directory, "--data-dir", data_dir, "--json")
    assert status == 0
    assert Path(json.loads(output)["run_dir"]).name == trained.runs[0].folder.name  # hashes the predictions


def test_a_new_checkpoint_encodes_no_sense_again(bem_directory, data_dir, encoder_inputs):
    items = load_dataset("in_text", data_dir).items("test")
    network = load_checkpoint(bem_directory).network
    encoder_inputs.clear()
    network.compute_logits(items)
    assert len(encoder_inputs) == len(items)


@pytest.mark.parametrize("is_writable", [True, False])
def test_other_senses_are_encoded_once_for_all_processes(
    bem_directory, data_dir, encoder_inputs, is_writable
):
    shutil.copytree(bem_directory, "old", ignore=shutil.ignore_patterns(SENSE_VECTORS_FILE))
    if not is_writable:
        Path("vectors").touch()
    items = load_dataset("in_text", data_dir).items("test")[:1]
    [expected] = load_checkpoint(bem_directory).network.compute_logits(items)
    for expected_count in (4, 1 if is_writable else 4):
        network = load_checkpoint("old").network
        network.cache_sense_vectors(Path("vectors"))
        encoder_inputs.clear()
        assert torch.allclose(network.compute_logits(items)[0], expected, atol=1e-4)
        assert len(encoder_inputs) == expected_count


def test_a_checkpoint_is_never_scored_on_what_it_trained_on(train_tiny, data_dir):
    shutil.copytree(data_dir, "partial", ignore=shutil.ignore_patterns("train.*"))
    trained = train_tiny(options={"data_dir": "partial"}, epochs=1)[0]
    assert trained.training_note == FALLBACK_NOTE
    assert len(trained.validation["checkpoint"]) == 6
    directory = str(next(Path("checkpoints").iterdir()))
    later = run_model(directory, load_dataset("in_text", data_dir))  # now with a training file
    assert later.validation == trained.validation
    assert later.training_note == FALLBACK_NOTE


def test_a_trained_item_is_recognised_after_its_row_moves(data_dir):
    first, second = load_dataset("in_text", data_dir).items("validation")[:2]
    moved = replace(first, id=second.id)
    assert fingerprint_item(moved) == fingerprint_item(first) != fingerprint_item(second)


def test_a_checkpoint_sees_shuffled_options_in_their_shuffled_order(bem_directory, data_dir, monkeypatch):
    shown = {}

    def compute_flat_logits(_, items, advance):
        shown.update({item.id: tuple(option.id for option in item.options) for item in items})
        return [torch.zeros(len(item.options)) for item in items]

    monkeypatch.setattr("harness.models.bem.Bem.compute_logits", compute_flat_logits)
    run = run_model(str(bem_directory), load_dataset("in_text", data_dir), setting="shuffled")
    assert all(shown[prediction.id] == prediction.options for prediction in run.predictions)


def test_a_checkpoint_on_another_task_says_so(bem_directory, data_dir):
    run = run_model(str(bem_directory), load_dataset("in_word", data_dir), limit=5)
    assert (run.task, len(run.predictions), run.training_note) == ("in_word", 5, "trained for in_text")


def test_a_run_that_starts_from_a_checkpoints_encoder_says_so(train_tiny, bem_directory):
    [run] = train_tiny("wsd", "bert", options={"encoder": bem_directory / "encoder"}, epochs=1)
    assert run.training_note == "started from bem for in_text, with any overlap with the test items left in"


def test_formbert_has_one_setting(get_trained, data_dir):
    directory, dataset = str(get_trained("wsd", "formbert").directory), load_dataset("wsd", data_dir)
    assert run_model(directory, dataset, limit=3).setting == "gold_formation"
    with pytest.raises(HarnessError, match="only in the setting gold_formation"):
        run_model(directory, dataset, setting="gold_pos")


@pytest.mark.parametrize(
    "name", ["checkpoint.json", "head.safetensors", SENSE_VECTORS_FILE, "encoder/model.safetensors"]
)
def test_a_damaged_checkpoint_gives_a_message(bem_directory, data_dir, name):
    path = Path(shutil.copytree(bem_directory, "copy"), name)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(HarnessError, match=r"damaged|Cannot load"):
        run_model("copy", load_dataset("in_text", data_dir))


def test_a_stored_nan_model_is_not_scored(bem_directory, data_dir):
    path = Path(shutil.copytree(bem_directory, "copy"), "encoder/model.safetensors")
    save_file({name: weight * torch.nan for name, weight in load_file(path).items()}, path)
    with pytest.raises(HarnessError, match="not finite"):
        run_model("copy", load_dataset("in_text", data_dir))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "gpt-4o"], "no system 'gpt-4o'"),
        (["--recipe", "best"], "no recipe 'best'"),
        (["--set", "speed=2"], "no field 'speed'"),
        (["--set", "epochs=0"], "epochs must be of type int >= 1, got '0'"),
        (["--set", "epochs=1.5"], "epochs must be of type int, got '1.5'"),
        (["--set", "learning_rate=nan"], "learning_rate must be of type float"),
        (["--set", "learning_rate=inf"], "learning_rate must be of type float"),
        (["--set", "dropout=1"], "float < 1"),
        (["--set", "two_encoders=maybe"], "of type bool, got 'maybe'"),
        (["--set", "epochs"], "FIELD=VALUE"),
        (["--extra-task", "in_text"], "the task itself"),
        (["--encoder", "./no/such/directory"], "Cannot load the encoder"),
    ],
)
def test_invalid_usage_gives_a_message(msd, data_dir, arguments, message):
    status, _, errors = msd("train", "--task=in_text", "--model=bem", f"--data-dir={data_dir}", *arguments)
    assert status == 2
    assert message in errors


def test_a_baseline_refuses_training_options(data_dir):
    with pytest.raises(HarnessError, match="baseline"):
        train("in_text", "mfs", extra_tasks=["wsd"], data_dir=data_dir)


def test_which_names_are_references(data_dir):
    assert not is_llm("mfs")
    assert all(map(is_llm, ["gpt-4o", "openai/bem", ".", "x" * 5000, "a\0b"]))
    with pytest.raises(HarnessError, match="msd train --task wsd --model bem"):
        run_model("bem", load_dataset("wsd", data_dir))


def test_an_interrupt_while_storing_senses_loses_nothing(train_tiny, monkeypatch):
    def count_stored_senses():
        [path] = Path("checkpoints").glob(f"*/{SENSE_VECTORS_FILE}")
        return len(load_file(path)["vectors"])

    def interrupt_after_one_batch(progress, _=1):
        if progress.title.startswith("Encoding"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("harness.models.bem._GLOSS_BATCH_SIZE", 1)
        patch.setattr("harness.console.Progress.advance", interrupt_after_one_batch)
        train_tiny(options={"limit": 1}, epochs=1)
    assert len(load_runs()) == 2
    assert count_stored_senses() in (4, 7)  # one more than the senses of one or two scored targets
    train_tiny(options={"limit": 1}, epochs=1)
    assert count_stored_senses() == 12


def test_a_hint_raises_the_logits_of_its_options(bem_directory, data_dir):
    dataset = load_dataset("in_text", data_dir)
    item = dataset.items("test")[0].without_labels()
    system = CheckpointSystem(load_checkpoint(bem_directory), dataset, RunOptions())
    plain, hinted = system.predict([item, replace(item, hint=Hint(("山水",), (item.options[1].id,)))])
    shifts = [after - before for before, after in zip(plain.scores, hinted.scores, strict=True)]
    assert [shift - shifts[0] for shift in shifts] == pytest.approx([0, HINT_LOGIT, 0], abs=0.01)


def test_a_whole_question_is_refused(bem_directory, data_dir):
    item = replace(load_dataset("in_text", data_dir).items("test")[0], target="", spans=())
    with pytest.raises(HarnessError, match="test-1 is a whole question"):
        load_checkpoint(bem_directory).network.compute_logits([item])
