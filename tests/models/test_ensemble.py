"""The system `ensemble`, its nearest-neighbor classifier and the layers that it reads."""

import math
import random
import shutil
from copy import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

from harness import HarnessError, annotate, load_dataset
from harness.data.items import Item, Option
from harness.models import examples
from harness.models.checkpoint import load_checkpoint
from harness.models.encoder import Encoder
from harness.models.examples import ExampleIndex
from harness.models.neighbors import EXAMPLES_FILE, VECTORS_FILE, NeighborClassifier
from harness.models.text_index import TextIndex
from harness.models.tokens import Text
from harness.training.trainer import Trainer

OPTIONS = tuple(Option(f"山_{index}", gloss, ("名",)) for index, gloss in enumerate(["甲", "乙", "丙"]))


def build_item(text, gold_index=0, word_definition=None):
    start = text.index("山")
    gold = (OPTIONS[gold_index].id,)
    return Item(text, "山", text, ((start, start + 1),), OPTIONS, gold, "名", word_definition)


def build_random_items(rng, count, sense_count=3):
    texts = ("".join(rng.choices("红蓝绿的了在是我有他", k=8)) for _ in range(count))
    return [build_item(f"{text[:4]}山{text[4:]}", rng.randrange(sense_count)) for text in texts]


def fit_classifier(items, extra=()):
    """Return a classifier fitted on random vectors, and those vectors: the items', then the glosses'."""
    torch.manual_seed(0)
    classifier, table = NeighborClassifier(64), torch.randn(len(items) + len(extra) + len(OPTIONS), 64)
    classifier.fit_items(items, extra, lambda *_: table)
    return classifier, classifier.project_vectors(table).detach()


@pytest.fixture
def directory(get_trained):
    return get_trained("in_text", "ensemble").directory


@pytest.mark.parametrize("seed", range(5))
def test_a_logit_is_the_log_sum_exp_over_the_options_examples_and_gloss(seed):
    rng = random.Random(seed)
    train, queries = build_random_items(rng, 12, sense_count=2), build_random_items(rng, 4)
    classifier, vectors = fit_classifier(train)
    targets, glosses = torch.nn.functional.normalize(torch.randn(4, 16)), vectors[-3:]
    logits = classifier.score_options(queries, targets, glosses.repeat(4, 1)).view(4, 3)
    scale, (text_weight, _, word_weight, kind_weight, gloss_weight) = (
        classifier.scale,
        classifier.feature_weights,
    )
    texts = TextIndex([i.text.replace("山", "～") for i in train], classifier._index.examples.term_weights)
    for query, target, row in zip(queries, targets, logits, strict=True):
        cosines = texts.compute_cosines(query.text.replace("山", "～"))
        for option, gloss, logit in zip(OPTIONS, glosses, row, strict=True):
            terms = [scale * target @ gloss + gloss_weight]
            for item, vector, cosine in zip(train, vectors, cosines, strict=False):
                shares_character = item.text[3] == query.text[3] or item.text[5] == query.text[5]
                surface = 3 * cosine * text_weight + shares_character * word_weight + kind_weight
                terms += [scale * target @ vector + surface] * (option.id in item.gold)
            assert logit.item() == pytest.approx(torch.stack(terms).logsumexp(0).item(), abs=0.02)


def test_training_excludes_an_items_own_text_and_its_word_unless_it_is_a_sentence_of_the_task(monkeypatch):
    batches = []
    monkeypatch.setattr(NeighborClassifier, "_fit_metric", lambda _, planned, __: batches.extend(planned))
    train = [build_item("的高山"), build_item("了高山"), build_item("高山", word_definition="很高")]
    fit_classifier(train, [build_item("是高山"), build_item("火山")])
    [group], [last_group] = batches[0], batches[-1]
    assert group.is_excluded.int().tolist() == [
        [1, 0, 0, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, 0, 0],
    ]
    assert last_group.items == train


@pytest.mark.parametrize(("definition", "expected"), [("丙", ["高～", "火～"]), ("丙。", [])])
def test_examples_are_found_by_definition_and_only_if_all_options_are_known(definition, expected):
    index, _ = ExampleIndex.from_items([build_item("高山", 0), build_item("火山", 1)])
    options = OPTIONS[0], replace(OPTIONS[1], id="mine"), replace(OPTIONS[2], definition=definition)
    [comparison] = index.compare_items([replace(build_item("山水"), options=options)])
    assert [index.examples.contexts[example].text for example in comparison.examples] == expected
    assert comparison.option_one_hot.argmax(1).tolist() == [*range(len(expected)), 0, 1, 2]


def test_punctuation_and_the_ends_of_a_text_are_not_a_shared_word():
    index, _ = ExampleIndex.from_items([build_item(text) for text in ("山", "，山。", "山高")])
    [comparison] = index.compare_items([build_item(text) for text in ("山", "，山。", "山高了")])
    assert comparison.shares_character.nonzero().tolist() == [[2, 2]]


def test_the_size_of_a_comparison_is_bounded(monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES_PER_SENSE", 2)
    monkeypatch.setattr(examples, "MAX_ITEMS_PER_COMPARISON", 4)
    items = build_random_items(random.Random(0), 10, sense_count=1)
    index, kept = ExampleIndex.from_items(items)
    assert kept == [0, 1]
    assert [c.features.shape[:2] for c in index.compare_items(items)] == [(4, 5), (4, 5), (2, 5)]


def test_text_cosines_weigh_terms_by_the_given_weights():
    index = TextIndex(["甲乙", "丙", ""], {"甲": 4.0, "乙": 1.0, "丁": 11.0})
    assert index.compute_cosines("甲丁戊").tolist() == pytest.approx([4 / math.sqrt(5 * 15), 0, 0])


@pytest.mark.parametrize(("model_type", "frozen_layers"), [("bert", 0), ("bert", 1), ("distilbert", 1)])
def test_one_pass_pools_the_middle_and_the_top_layer(make_encoder, model_type, frozen_layers):
    encoder = Encoder(make_encoder(model_type), frozen_layers=frozen_layers, dropout=0.0)
    plain = AutoModel.from_pretrained(make_encoder(model_type))
    inputs = {
        depth: [encoder.tokenize(Text(text, ([span],))) for text in ("红山蓝水绿", "火木了")]
        for depth, span in ((encoder.middle_depth, (0, 2)), (encoder.depth, (2, 3)))
    }
    for (depth, batch), rows in zip(inputs.items(), encoder.pool_layers(inputs), strict=True):
        for tokens, row in zip(batch, rows, strict=True):
            hidden = plain(torch.tensor([tokens.ids]), output_hidden_states=True).hidden_states[depth][0]
            assert torch.allclose(row, hidden[list(tokens.groups[0])].mean(0), atol=1e-4)
    assert list(inputs) == [1, 2]


def test_the_first_member_is_bem_all_and_each_member_is_accurate(directory, data_dir):
    items = load_dataset("in_text", data_dir).items("test")
    base = load_checkpoint(next(directory.parent.glob("in_text-bem-all-*")))
    scores = load_checkpoint(directory).network.score_options(items).detach()
    assert torch.allclose(scores[:, 0], base.network.score_options(items), atol=1e-3)
    for picks in scores.view(-1, 3, 2).argmax(1).T:
        assert sum(item.options[pick].id in item.gold for item, pick in zip(items, picks, strict=True)) > 50


def test_no_held_out_item_is_an_example(directory, data_dir):
    dataset = load_dataset("in_text", data_dir)
    stored = load_checkpoint(directory).network.neighbors._index.examples
    pairs = {(c.text, target) for c, (target, _) in zip(stored.contexts, stored.senses, strict=True)}
    for split in ("train", "validation", "test"):
        texts = {(item.text.replace(item.target, "～"), item.target) for item in dataset.items(split)}
        assert texts <= pairs if split == "train" else texts.isdisjoint(pairs)


def test_a_trained_bem_all_is_reused_and_a_seed_repeats_the_rest(train_tiny, monkeypatch):
    options = {"limit": 24}
    [base, _] = train_tiny("in_text", "bem-all", options, epochs=1)
    monkeypatch.setattr(Trainer, "run_step", lambda *_: pytest.fail("bem-all was trained again"))
    [first, _] = train_tiny("in_text", "ensemble", options, epochs=1)
    shutil.rmtree(next(Path("checkpoints").glob("in_text-ensemble-*")))
    [second, _] = train_tiny("in_text", "ensemble", options, epochs=1)
    assert first.predictions == second.predictions
    assert first.training_note == base.training_note
    assert first.system["training"]["validation_exact"][:-1] == base.system["training"]["validation_exact"]


@pytest.mark.parametrize("variant", ["paper", "distilbert", "bf16"])
def test_other_recipes_and_encoders_learn(train_tiny, make_encoder, request, variant):
    options = {"paper": {"recipe": "paper"}, "distilbert": {"encoder": make_encoder("distilbert")}}
    if variant == "bf16":
        request.getfixturevalue("half_precision")
    changes = {"warmup": 0.1, "learning_rate": 2e-3, "epochs": 2, "extra_epochs": 0}
    assert train_tiny("in_text", "ensemble", options.get(variant), **changes)[0].score.exact > 85
    base, combined = (load_file(path) for path in Path("checkpoints").glob("*/encoder/model.safetensors"))
    assert all(
        base[name].dtype == value.dtype and base[name].equal(value) for name, value in combined.items()
    )


def test_the_targets_of_a_passage_get_the_logits_of_separate_items(directory, data_dir):
    dataset, network = load_dataset("in_text", data_dir), load_checkpoint(directory).network
    text = "红红山的蓝蓝水"
    items = [Item("", text[i], text, ((i, i + 1),), dataset.inventory.get_options(text[i])) for i in (2, 6)]
    expected = torch.cat(network.compute_logits(items))
    assert torch.allclose(torch.cat(network.compute_passage_logits([items])), expected, atol=1e-3)


def test_annotation_caches_the_sense_vectors_of_ensemble_and_bem_all_separately(directory, data_dir):
    Path("words.csv").write_text("word,definition\n山,红红\n山,蓝蓝", encoding="utf-8")
    for path in (next(directory.parent.glob("in_text-bem-all-*")), directory) * 2:
        [row] = annotate("蓝蓝山的蓝蓝", path, inventory="words.csv", data_dir=data_dir, only="山")
        assert row.sense == "山_2"


@pytest.mark.parametrize("name", [EXAMPLES_FILE, VECTORS_FILE])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_example_file_gives_a_message(directory, name, is_missing):
    path = Path(shutil.copytree(directory, "copy"), name)
    path.write_bytes(path.read_bytes()[:100])
    if is_missing:
        path.unlink()
    with pytest.raises(HarnessError, match="damaged"):
        _ = load_checkpoint("copy").network
