"""Every system learns a synthetic language in which chance is 33%."""

import math
import shutil
from copy import replace
from pathlib import Path

import pytest
import torch

from harness import HarnessError, load_dataset
from harness.data.settings import GOLD_FORMATION, apply_setting
from harness.models.checkpoint import load_checkpoint
from harness.models.network import compute_choice_loss

RANKERS = [
    ("in_text", "ensemble"),
    ("wsd", "bem-all"),
    ("in_text", "bem"),
    ("in_word", "bem"),
    ("wsd", "bem"),
    ("in_word", "bem-chr"),
    ("wsd", "bert"),
    ("wsd", "glu"),
    ("wsd", "morphbert"),
    ("in_word", "morphbert-plain"),
]
PAIR_CLASSIFIERS = [("in_text", "glossbert"), ("wsd", "formbert"), ("wsd", "formbert-fp")]


def load_network(directory=None):
    return load_checkpoint(directory or next(Path("checkpoints").iterdir())).network


@pytest.mark.parametrize(("task", "model"), RANKERS)
def test_a_system_learns(get_trained, task, model):
    run = get_trained(task, model).runs[0]
    assert (run.task, run.model, run.kind, run.setting) == (task, model, "reference", "context")
    assert run.score.exact > 85
    assert ("morpheme labels" in str(run.training_note)) == (model in ("ensemble", "bem-all"))
    for prediction in run.predictions:
        assert prediction.accepted is None
        assert prediction.scores[prediction.options.index(prediction.picked[0])] == max(prediction.scores)
        assert sum(map(math.exp, prediction.scores)) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(("task", "model"), PAIR_CLASSIFIERS)
def test_a_pair_classifier_learns(get_trained, task, model):
    [run] = get_trained(task, model).runs
    assert run.setting == (GOLD_FORMATION if model == "formbert" else "context")
    assert run.score.exact > 60
    assert any(prediction.accepted == prediction.gold for prediction in run.predictions)
    assert ("formation_accuracy" in run.usage) == (model == "formbert-fp")
    assert run.usage.get("formation_accuracy", 100) > 85


@pytest.mark.parametrize(("task", "model"), RANKERS + PAIR_CLASSIFIERS)
def test_logits_do_not_depend_on_the_gold_or_on_passages(get_trained, data_dir, task, model):
    items, network = (
        load_dataset(task, data_dir).items("test")[:8],
        load_network(get_trained(task, model).directory),
    )
    unlabelled = [item.without_labels() for item in items]
    expected = torch.cat(network.compute_logits(items))
    assert torch.equal(torch.cat(network.compute_logits(unlabelled)), expected)
    passage_logits = network.compute_passage_logits([[item] for item in unlabelled])
    assert torch.allclose(torch.cat(passage_logits), expected, atol=1e-3)


def test_the_paper_recipe_learns_with_two_encoders(train_tiny):
    run = train_tiny(options={"recipe": "paper"}, warmup=0.1, learning_rate=2e-3)[0]
    assert run.score.exact > 85
    network = load_network()
    context, gloss = (part.model.get_input_embeddings().weight for part in network.get_encoders().values())
    assert not torch.equal(context, gloss)
    assert network.correction.tolist() == [1, 0, 0, 0]


def test_an_encoder_of_another_architecture_learns(train_tiny, make_encoder):
    assert train_tiny(options={"encoder": make_encoder("distilbert")})[0].score.exact > 85


def test_a_bem_also_saves_its_gold_pos_record(train_tiny):
    context, gold_pos = train_tiny(options={"limit": 24}, epochs=1, learning_rate=0)
    assert (context.system, gold_pos.setting) == (gold_pos.system, "gold_pos")
    assert gold_pos.folder.is_dir()
    for whole, narrowed in zip(context.predictions, gold_pos.predictions, strict=True):
        assert len(narrowed.options) == (1 if narrowed.pos == "名" else 2)
        assert narrowed.picked == whole.picked or whole.picked[0] not in narrowed.options


def test_the_gold_formation_shifts_all_options_equally(get_trained, data_dir):
    item = load_dataset("wsd", data_dir).items("test")[0]
    variants = apply_setting(
        [replace(item, gold=(option.id,)) for option in item.options[:2]], GOLD_FORMATION
    )
    first, second = load_network(get_trained("wsd", "formbert").directory).compute_logits(variants)
    shift = first - second
    assert shift[0].abs() > 1e-3
    assert torch.allclose(shift, shift[0], atol=1e-5)


def test_a_classifier_gives_an_unseen_target_its_first_sense(get_trained, data_dir):
    network = load_network(get_trained("wsd", "glu").directory)
    items = [
        replace(item, options=tuple(replace(option, id=f"new {option.id}") for option in item.options))
        for item in load_dataset("wsd", data_dir).items("test")[:8]
    ]
    assert [int(logits.argmax()) for logits in network.compute_logits(items)] == [0] * 8


def test_calibration_raises_a_sense_that_is_never_gold_in_training(train_tiny, data_dir):
    shutil.copytree(data_dir, "unbalanced")
    path = Path("unbalanced/MorDis/MorTxt/train.csv")
    rows = path.read_text(encoding="utf-8").splitlines(keepends=True)
    path.write_text("".join(row for row in rows if "_03_03" not in row), encoding="utf-8")
    train_tiny(options={"data_dir": "unbalanced"})
    network, items = load_network(), load_dataset("in_text", "unbalanced").items("test")
    before, after = network.score_options(items).cpu(), torch.cat(network.compute_logits(items))
    assert after.view(-1, 3).softmax(1)[:, 2].mean() > before.view(-1, 3).softmax(1)[:, 2].mean()
    assert compute_choice_loss(after, items) < compute_choice_loss(before, items)


def test_formbert_refuses_a_task_without_formations(train_tiny):
    with pytest.raises(HarnessError, match="needs word-formations"):
        train_tiny("in_text", "formbert")
