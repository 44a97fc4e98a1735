import shutil
from pathlib import Path

import pytest
import torch

from harness import annotate, load_dataset
from harness.annotation.segmentation import Word
from harness.models.checkpoint import CheckpointMetadata, get_network_class, load_checkpoint, save_checkpoint
from harness.models.encoder import Encoder
from harness.models.recipes import Recipe
from tests.models.conftest import data_dir, encoder, full_precision, make_encoder  # noqa: F401


@pytest.fixture
def create_checkpoint(data_dir, encoder, monkeypatch):  # noqa: F811
    """Return a function that saves a tiny system with random weights."""
    monkeypatch.setenv("MSD_DATA_DIR", str(data_dir))

    def save_random_checkpoint(
        system="bem", task="in_text", path=None, item_count=100, score=50.0, **changes
    ):
        recipe, network_class = Recipe(**changes), get_network_class(system)
        labels = network_class.collect_labels(load_dataset(task, data_dir).items("train"))
        network = network_class(recipe, lambda _: Encoder(encoder, frozen_layers=0, dropout=0.0), labels)
        torch.manual_seed(0)
        network.prepare_training(load_dataset(task, data_dir).items("train"), [])
        for weight in [*network.parameters(), *network.buffers(recurse=False)]:
            weight.data += 0.05 * torch.randn_like(weight)
        training = {
            "items": item_count,
            "hash": "",
            "extra_items": 0,
            "validation_exact": [score],
            "kept_epoch": 1,
        }
        metadata = CheckpointMetadata("id", system, task, recipe, 0, None, "", training, {}, labels, [])
        save_checkpoint(directory := Path(path or f"{system}-checkpoint"), network, metadata)
        return directory

    return save_random_checkpoint


@pytest.fixture
def encoder_inputs(monkeypatch):
    """Record every input that an encoder is given."""
    inputs, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, batch: inputs.extend(batch) or forward(self, batch))
    return inputs


@pytest.mark.parametrize(
    ("system", "task", "changes"),
    [
        *((system, "wsd", {}) for system in ("bem", "bert", "glossbert", "formbert-fp", "morphbert")),
        ("bem", "in_text", {}),
        ("bem", "in_word", {}),
        ("bem-chr", "in_word", {}),
        *(("ensemble", task, {}) for task in ("in_text", "in_word", "wsd")),
        ("bem", "in_word", {"two_encoders": True, "cls_gloss": True}),
    ],
)
def test_annotation_picks_what_evaluation_picks(create_checkpoint, monkeypatch, system, task, changes):
    directory = create_checkpoint(system, task, **changes)
    items = load_dataset(task).get_ambiguous_items("validation", 8)
    if task == "wsd":  # the segmenter does not know the synthetic words
        monkeypatch.setattr(
            "harness.annotation.segmentation.Segmenter.split_words",
            lambda _, text, *__: [Word(text.index("子") - 1, text.index("子") + 1, "n")],
        )
    lines = ["\t".join(filter(None, [item.text, item.word_definition])) for item in items]
    rows = [row for row in annotate(lines, directory) if row.sense]
    expected_logits = load_checkpoint(directory).network.compute_logits(items)
    for item, row, logits in zip(items, rows, expected_logits, strict=True):
        assert ((row.start, row.end), row.sense) == (item.spans[0], item.options[logits.argmax()].id)
        assert (row.confidence, row.method) == (
            pytest.approx(float(logits.softmax(0).max()), abs=1e-3),
            system,
        )


def test_formbert_says_that_it_lacks_the_gold_formation(create_checkpoint, run_with_stdin):
    status, rows, err = run_with_stdin("山子", "--model", create_checkpoint("formbert", "wsd"), "--json")
    assert (status, rows[0]["status"]) == (0, "answered")
    assert "gold word-formations" in err


def test_a_sentence_is_encoded_once_and_a_sense_once_ever(create_checkpoint, encoder_inputs):
    directory = create_checkpoint()
    first = list(annotate("红山蓝水绿山", directory))
    assert len(encoder_inputs) == 1 + 6  # of the inventory's twelve senses
    assert list(annotate("红山蓝水绿山", shutil.copytree(directory, "moved"))) == first
    assert len(encoder_inputs) == 7 + 1


def test_a_checkpoint_reads_the_users_dictionary(create_checkpoint, encoder_inputs):
    Path("words.csv").write_text("word,definition\n山,红\n山,蓝", encoding="utf-8")
    [row] = annotate("山", create_checkpoint(), inventory="words.csv")
    assert (row.options, row.method, len(encoder_inputs)) == (("山_1", "山_2"), "bem", 3)


def test_a_cache_that_cannot_be_written_does_not_stop_the_job(create_checkpoint):
    Path("a-file").touch()
    assert all(row.sense for row in annotate("山水", create_checkpoint(), cache_dir="a-file"))


def test_a_lone_sense_is_certain_only_if_it_is_the_only_one(create_checkpoint, data_directory):
    rows = list(annotate("炒喝猫", create_checkpoint(), data_dir=data_directory))
    assert [(row.sense, row.confidence) for row in rows] == [
        ("炒_1_01_01", 1),
        ("喝_1_03_01", None),
        (None, None),
    ]


def test_the_end_of_a_long_line_is_read_in_its_own_context(create_checkpoint):
    directory = create_checkpoint()
    ends = [list(annotate("的" * 2000 + f"{cue * 3}山", directory))[-1] for cue in "红蓝"]
    assert ends[0].start == 2003
    assert ends[0] != ends[1] and ends[0].status == "answered"


def test_a_checkpoint_for_another_task_is_refused(create_checkpoint, run_with_stdin):
    directory = create_checkpoint()
    for arguments in (("--task", "wsd"), ("--word", "山水", "--definition", "红")):
        status, _, err = run_with_stdin("山", "--model", directory, *arguments)
        assert status == 2 and "was trained for in_text" in err


def test_the_default_is_the_tasks_best_checkpoint_if_torch_is_installed(
    create_checkpoint, data_directory, run_with_stdin, monkeypatch
):
    create_checkpoint(path="checkpoints/a-trial", item_count=20, score=99.0)
    create_checkpoint(path="checkpoints/b-best", score=70.0)
    create_checkpoint(path="checkpoints/c-worse", score=60.0)
    create_checkpoint(task="wsd", path="checkpoints/d-other-task", score=99.0)
    Path("checkpoints/e-damaged").mkdir()
    Path("checkpoints/e-damaged/checkpoint.json").write_bytes(b"{")
    arguments = "--json", "--data-dir", data_directory, "--only", "豆,水"
    _, rows, err = run_with_stdin("土豆，水", *arguments)
    assert [row["method"] for row in rows] == ["lexicon", "bem"]
    assert "b-best" in err and "e-damaged" in err
    monkeypatch.setattr("harness.errors.find_spec", lambda name: None)
    assert [row["method"] for row in run_with_stdin("土豆，水", *arguments)[1]] == ["lexicon", "mfs"]
