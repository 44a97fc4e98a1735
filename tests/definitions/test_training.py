import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, BertModel

from harness import evaluate, train
from harness.definitions import senses
from harness.definitions.data import get_word_split
from harness.definitions.deft import ENTRIES_FILE, compute_expected_gains, convert_to_item, select_candidate
from harness.definitions.prefix_lm import PrefixLanguageModel
from harness.errors import InputError
from harness.models.checkpoint import fingerprint_item, load_checkpoint

DEFT_CHANGES = {
    "width": 32,
    "epochs": 5,
    "batch_size": 8,
    "definition_length": 6,
    "sample_count": 4,
    "neighbor_count": 1,
    "dropout": 0,
}
RATES = {"learning_rate": 5e-3, "head_learning_rate": 5e-3}


@pytest.fixture(scope="module")
def trained(data_dir, encoder, tmp_path_factory):
    """Train the predictors and deft once."""
    root = tmp_path_factory.mktemp("trained")
    options = {f"{name}_dir": root / name for name in ("checkpoints", "results", "cache")}
    options |= {"data_dir": data_dir, "encoder": encoder}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
        joined = train("definition", "bem", changes={"epochs": 1, "frozen_layers": 0}, **options)
        deft = train("definition", "deft", changes=DEFT_CHANGES | RATES, **options)
    return SimpleNamespace(
        runs={run.setting: run for run in joined + deft},
        predictors={run.setting: run.arguments["predictor"] for run in joined},
        deft=deft[0].arguments["model"],
    )


def test_deft_learns_to_use_the_senses(trained):
    gold, random, none = (trained.runs[name].scores["bleu"].value for name in ("gold", "random", "none"))
    assert gold > 80
    assert max(random, none) < 50


def test_a_checkpoint_repeats_its_run_on_any_sample(trained, data_dir):
    [run] = evaluate("definition", trained.deft, data_dir=data_dir, limit=3)
    assert all(row in trained.runs["gold"].predictions for row in run.predictions)
    assert run.system == trained.runs["gold"].system


def test_deft_retrieves_only_the_definitions_of_other_training_words(trained, data):
    entries = json.loads(Path(trained.deft, ENTRIES_FILE).read_bytes())
    assert {get_word_split(word) for word, _, _ in entries} == {"train"}
    network, item = load_checkpoint(trained.deft).network, convert_to_item(data.get_items("train")[0], 6)
    source = network._get_source(item.target, item.text)
    assert source.startswith(item.text)
    assert source.count("【") == DEFT_CHANGES["neighbor_count"]
    assert f"【{item.target}】" not in source


def test_a_damaged_file_of_definitions_is_reported(trained, data_dir):
    Path(shutil.copytree(trained.deft, "copy"), ENTRIES_FILE).write_text('[["山水"]]', encoding="utf-8")
    with pytest.raises(InputError, match="is damaged"):
        evaluate("definition", "copy", data_dir=data_dir)


def test_the_output_layers_start_as_the_pretrained_ones(encoder):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    torch.manual_seed(0)
    pretrained = BertForMaskedLM(BertConfig.from_pretrained(encoder)).eval()
    pretrained.cls.predictions.bias.data.normal_()
    pretrained.cls.predictions.transform.LayerNorm.weight.data.normal_()
    head, hidden = PrefixLanguageModel(pretrained.config, tokenizer), torch.randn(3, 64)
    head.copy_pretrained_head(pretrained.cls.predictions)
    logits = head.transform(hidden) @ pretrained.get_input_embeddings().weight.T + head.output_bias
    assert torch.allclose(logits, pretrained.cls(hidden), atol=1e-3)


def test_only_the_in_word_predictor_has_the_leak_caveat(trained):
    leaks = {name for name, run in trained.runs.items() if run.has_caveat("label_leak")}
    assert leaks == {"predicted", "predicted_pos"}


def test_predicted_pos_keeps_the_gold_part_of_speech(trained, data):
    inventory = data.in_word.inventory.senses
    for item, row in zip(data.get_items("test"), trained.runs["predicted_pos"].predictions, strict=True):
        assert [inventory[sense_id].pos for sense_id in row.morphemes] == [
            s.pos_tags[0] for s in item.morphemes
        ]


def test_from_context_reads_a_sentence_and_no_definition(data):
    items = senses.build_morpheme_items(data.get_items("test"), data, in_sentence=True)
    assert {len(item.text) for item in items} == {2, 7}  # the bare word, for a sense with no sentence
    assert all(item.word_definition is None for item in items)
    assert all(item.text[start:end] == item.target for item in items for start, end in item.spans)


def test_shipped_senses_stand_in_for_their_predictors(trained, data, data_dir, monkeypatch):
    monkeypatch.setattr(senses, "SHIPPED_SENSES_PATH", Path("senses.json"))
    senses.write_shipped_senses(data, trained.predictors, senses.SHIPPED_SENSES_PATH)
    for setting in trained.predictors:
        [run] = evaluate("definition", "joined", setting=setting, data_dir=data_dir)
        assert run.folder.name == trained.runs[setting].folder.name


@pytest.mark.parametrize("source", ["held-out word", "unknown item", "training word"])
def test_a_predictor_must_be_known_to_have_seen_no_held_out_word(trained, data, source):
    checkpoint = load_checkpoint(trained.predictors["predicted"])
    is_allowed = source == "training word"
    items = [i for i in data.in_word.items("validation") if (get_word_split(i.text) == "train") == is_allowed]
    fingerprints = ["0" * 12] if source == "unknown item" else [*map(fingerprint_item, items)]
    checkpoint.metadata = replace(checkpoint.metadata, task="in_word", trained_on=fingerprints)
    if is_allowed:
        assert senses.check_training_data(checkpoint, data) is None
    else:
        with pytest.raises(InputError, match=f"trained on {len(fingerprints)} items"):
            senses.check_training_data(checkpoint, data)


def test_an_in_word_checkpoint_is_refused_as_predictor_and_as_encoder(data_dir, encoder):
    train("in_word", "bem", data_dir=data_dir, encoder=encoder, changes={"epochs": 1, "frozen_layers": 0})
    [directory] = Path("checkpoints").iterdir()
    with pytest.raises(InputError, match="label a validation or test word"):
        evaluate("definition", "joined", setting="predicted", predictor=directory, data_dir=data_dir)
    with pytest.raises(InputError, match="label a validation or test word"):
        train("definition", "deft", data_dir=data_dir, encoder=directory / "encoder")
    with pytest.raises(InputError, match="writes no definitions"):
        evaluate("definition", directory, data_dir=data_dir)
    assert json.loads((directory / "checkpoint.json").read_bytes())["task"] == "in_word"


def test_sampling_computes_the_probabilities_of_training(encoder, monkeypatch):
    tokenizer, sources = AutoTokenizer.from_pretrained(encoder), ["山水", "红花的蓝天", "木"]
    torch.manual_seed(0)
    model = BertModel(BertConfig.from_pretrained(encoder, num_hidden_layers=2, initializer_range=0.2)).eval()
    head = PrefixLanguageModel(model.config, tokenizer).requires_grad_(False)
    head.previous_projection.normal_()
    head.output_bias[tokenizer.sep_token_id] = 4
    calls, compute = [], head._compute_probabilities
    monkeypatch.setattr(
        head, "_compute_probabilities", lambda *args: calls.append(compute(*args)) or calls[-1]
    )
    samples = head.sample_texts(model, sources, torch.rand(4, 5), 2.0)
    steps = calls.copy()
    assert len({len(text) for texts in samples for text in texts}) > 2
    for source, text in (
        (source, text) for source, texts in zip(sources, samples, strict=True) for text in texts
    ):
        head.compute_losses(model, [source, "山" * 9], [text, "水"], 5)
        for step in range(min(len(text) + 1, 5)):
            assert (steps[step] - calls[-1][step]).abs().amax(1).min() < 1e-4


def test_expected_matches_are_clipped_and_the_penalty_shortens():
    gains = compute_expected_gains(["红红", "红", "红", ""])
    assert gains == {"红红": (3 + 1 + 2) / 4, "红": 3 / 4, "": 0}
    assert [select_candidate(gains, penalty) for penalty in (0, 9)] == ["红红", "红"]
