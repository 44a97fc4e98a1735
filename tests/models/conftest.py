import random
import string
import sys
from functools import cache
from itertools import product
from types import SimpleNamespace

import pytest

from harness import train

# A synthetic language: the colour around a target determines its sense.
SENSES = {"红": ("名", "红红。", "定中"), "蓝": ("动", "蓝蓝。", "述宾"), "绿": ("动", "绿绿。", "联合")}
CUES = list(SENSES)
CHARACTERS = "山水火木"
FILLER = "的了在是我有他这中大来上"
SIZES = {"train": 180, "valid": 30, "test": 60}
FAST_CHANGES = {"epochs": 3, "batch_size": 12, "learning_rate": 4e-3, "head_learning_rate": 4e-3}
PAIR_CHANGES = {"frozen_layers": 0, "epochs": 5, "batch_size": 36}


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """Avoid bf16, whose kernels take longer to compile than a tiny model's work."""
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    yield
    if state := sys.modules.get("accelerate.state"):  # accelerate fixes one precision for the process
        state.AcceleratorState._reset_state()


@pytest.fixture
def half_precision(full_precision, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)


def write_rows(path, rows, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows), encoding="utf-8")


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("data"), random.Random(0)
    senses = [(c, f"{c}_1_03_0{n}", cue) for c in CHARACTERS for n, cue in enumerate(CUES, start=1)]
    write_rows(root / "MorDis/MorInv.txt", [(i, c, *SENSES[cue][:2]) for c, i, cue in senses], " ")
    word_senses = [(f"{c}子{i[1:]}", f"{c}子", *SENSES[cue][:2]) for c, i, cue in senses]
    write_rows(root / "MiCLS/WrdInv.txt", word_senses, " ")
    # No two rows have the same sense and fillers, so the splits are disjoint.
    draws = iter(rng.sample(list(product(senses, FILLER, FILLER)), sum(SIZES.values())))
    for split, size in SIZES.items():
        in_text, in_word, pairs = [], [], []
        for _, ((character, sense_id, cue), first, second) in zip(range(size), draws, strict=False):
            before, after = first + cue * rng.randint(2, 3), second + cue * rng.randint(2, 3)
            labels, word = (sense_id, character, *SENSES[cue][:2]), f"{character}子"
            in_text.append((f"{before}～{after}", *labels))
            in_word.append((f"{first}{second}{cue}～", *labels, after))
            pairs += [
                (
                    word,
                    f"{before}#{word}#{after}",
                    f"{word}：{gloss}",
                    formation,
                    gloss,
                    "NULL",
                    f"{c == cue:d}",
                )
                for c, (_, gloss, formation) in SENSES.items()
            ]
        write_rows(root / f"MorDis/MorTxt/{split}.csv", in_text)
        write_rows(root / f"MorDis/MorWrd/{split}.csv", in_word)
        write_rows(root / f"MiCLS/{split.removesuffix('id')}.tsv", pairs, "\t")
    return root


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """Return a function that saves a tiny random encoder of an architecture, and returns its directory."""
    import torch
    from transformers import AutoConfig, AutoModel, BertTokenizer

    characters = {
        *CHARACTERS,
        *FILLER,
        *str(SENSES),
        *'子词甲类#："',
        *string.ascii_lowercase,
        *string.digits,
    }
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "phone", "##phone", "2024", *sorted(characters)]

    @cache
    def save_encoder(model_type="bert"):
        directory = tmp_path_factory.mktemp("encoder")
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
        sizes |= {"hidden_dim": 64} if model_type == "distilbert" else {}
        config = AutoConfig.for_model(
            model_type, vocab_size=len(pieces), pad_token_id=0, initializer_range=0.1, **sizes
        )
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(directory)
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(directory)
        return str(directory)

    return save_encoder


@pytest.fixture(scope="session")
def encoder(make_encoder):
    return make_encoder()


@pytest.fixture(scope="session")
def train_tiny(data_dir, encoder):
    """Return `train` on the synthetic language with the tiny encoder. Other keywords change the recipe."""

    def call_train(task="in_text", model="bem", options=None, **changes):
        options = {"data_dir": data_dir, "encoder": encoder} | (options or {})
        return train(task, model, changes=FAST_CHANGES | changes, **options)

    return call_train


@pytest.fixture(scope="session")
def get_trained(train_tiny, tmp_path_factory):
    """Return a function that trains a system once for the session. Tests must not change its files."""

    @cache
    def train_once(task, model):
        root = tmp_path_factory.mktemp("trained")
        options = {f"{name}_dir": root / name for name in ("checkpoints", "results", "cache")}
        changes = PAIR_CHANGES if model in ("glossbert", "formbert", "formbert-fp") else {}
        runs = train_tiny(task, model, options, **changes)
        return SimpleNamespace(
            runs=runs, directory=next(options["checkpoints_dir"].glob(f"{task}-{model}-*"))
        )

    return train_once


@pytest.fixture
def train_arguments(data_dir, encoder):
    """Return the command line of `train_tiny()`."""
    changes = [f"--set={field}={value}" for field, value in FAST_CHANGES.items()]
    return [
        "train",
        "--task=in_text",
        "--model=bem",
        f"--data-dir={data_dir}",
        f"--encoder={encoder}",
        *changes,
    ]
