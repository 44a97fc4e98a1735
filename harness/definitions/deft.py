"""The trained reference, after DeFT: it reads a word, its formation and its morpheme senses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM, BertModel, BertTokenizer

from harness.console import print_status, show_progress
from harness.data.items import Item
from harness.definitions.data import DefinitionItem
from harness.definitions.prefix_lm import PrefixLanguageModel
from harness.definitions.retrieval import DefinitionIndex, Entry
from harness.definitions.scoring import compute_corpus_bleu, strip_full_stop
from harness.devices import silence_transformers
from harness.errors import InputError
from harness.files import write_atomically
from harness.models.device import get_device, get_precision
from harness.models.encoder import Encoder
from harness.models.network import EncoderLoader, Network
from harness.models.recipes import Recipe, RecipeName

SENSE_DROPOUT = 0.15  # how often training shows the word alone, so that one model serves every setting
TEMPERATURES = (0.6, 0.8, 1.0)  # validation selects one
NGRAM_WEIGHTS = (1, 2, 4, 6)  # the gain of a matched 1- to 4-gram
LENGTH_PENALTIES = tuple(
    step / 10 for step in range(-5, 26)
)  # the cost of a character; validation selects one
EPOCH_SAMPLE_COUNT = 4  # samples for each item, at the lowest temperature, when an epoch is validated
DECODING_PARAMETERS = ("temperature", "length_penalty", "length_penalty_without_senses")
SMALL_LAYER_COUNT = 3
NEIGHBOR_LENGTH = 26  # characters of each retrieved definition
ENTRIES_FILE = "definitions.json"
_HEAD_WIDTH = 32
_BATCH_SAMPLES = {"cpu": 256, "cuda": 4096}
_MAX_BATCH_SOURCES = 128  # the keys and values of each take about 10 MB in bert-base
_CPU_GROUP_SIZE = 16  # a CPU pays for padding, so it runs a batch in groups of similar length


def convert_to_item(item: DefinitionItem, max_length: int) -> Item:
    """Return `item` as the trainer takes it: `text` is the source, and `word_definition` the target."""
    head = f"{item.word}，{item.formation}。" if item.formation else _format_word(item.word)
    senses = (
        f"{character}，{''.join(s.pos_tags)}：{s.definition[:max_length]}"
        for character, s in item.list_senses()
    )
    return Item(
        item.id, item.word, head + "".join(senses), (), (), word_definition=strip_full_stop(item.definition)
    )


class Deft(Network):
    """Samples definitions and returns the one with the minimum Bayes risk under a linear form of BLEU."""

    validation_metric = "BLEU"
    decoding: Tensor  # the values of DECODING_PARAMETERS
    retrieval_embeddings: Tensor  # the encoder's, before training

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        config = self.encoder.model.config
        if config.model_type != "bert":
            raise InputError(
                f"deft requires an encoder of the type bert, but {recipe.encoder} is {config.model_type}."
            )
        if recipe.width and recipe.width != config.hidden_size:  # a checkpoint's encoder is reduced already
            self.encoder = _create_small_encoder(self.encoder, recipe, labels)
        self.head = PrefixLanguageModel(self.encoder.model.config, self.encoder.tokenizer)
        self.register_buffer("decoding", torch.zeros(len(DECODING_PARAMETERS)))
        if recipe.neighbor_count:
            embeddings = self.encoder.model.get_input_embeddings().weight
            self.register_buffer("retrieval_embeddings", embeddings.detach().half())
        self._index: DefinitionIndex | None = None
        self._sources: dict[str, str] = {}  # by the item's text

    @classmethod
    def get_recipe(cls, name: RecipeName, *, word_senses: bool, on_cpu: bool) -> Recipe:
        if name == "paper":
            raise InputError(
                "deft has no recipe 'paper', since it is not DeFT's network. Use default or quick."
            )
        recipe = Recipe(
            name,
            definition_length=40,
            dropout=0.1,
            epochs=8,
            extra_epochs=8,
            group_by_target=False,
            learning_rate=1e-4,
            warmup=0.06,
            sample_count=64,
            neighbor_count=8,
        )
        if name == "default" and not on_cpu:
            return recipe
        small = replace(
            recipe,
            width=192,
            epochs=10,
            extra_epochs=6,
            learning_rate=1.5e-3,
            sample_count=32,
            neighbor_count=6,
        )
        if name == "default":
            return small
        return replace(small, epochs=2, extra_epochs=0, sample_count=8, neighbor_count=0)

    @classmethod
    def collect_labels(cls, train: Sequence[Item]) -> list[str]:
        return sorted({character for item in train for character in f"{item.text}{item.word_definition}"})

    def prepare_training(self, train: Sequence[Item], extra: Sequence[Item]) -> None:
        if not self.recipe.width:
            with silence_transformers():  # an encoder that was saved without this head gets a random one
                pretrained = BertForMaskedLM.from_pretrained(self.encoder.model.name_or_path)
            self.head.copy_pretrained_head(pretrained.cls.predictions)
        if self.recipe.neighbor_count:
            items = [*train, *extra]
            self._build_index(
                [
                    Entry(item.target, item.text, target[:NEIGHBOR_LENGTH])
                    for item, target in zip(items, _list_targets(items), strict=True)
                ]
            )

    def save_inference_data(self, directory: Path) -> None:
        if self._index:
            write_atomically(directory / ENTRIES_FILE, msgspec.json.encode(self._index.entries))

    def load_inference_data(self, directory: Path) -> None:
        if self.recipe.neighbor_count:
            self._build_index(msgspec.json.decode((directory / ENTRIES_FILE).read_bytes(), type=list[Entry]))

    def forward(self, items: Sequence[Item]) -> Tensor:
        is_dropped = (torch.rand(len(items)) < SENSE_DROPOUT).tolist()
        sources = [
            self._get_source(item.target, _format_word(item.target) if drop else item.text)
            for item, drop in zip(items, is_dropped, strict=True)
        ]
        pairs = sorted(
            zip(sources, _list_targets(items), strict=True), key=lambda p: len(p[0]) + 2 * len(p[1])
        )
        losses = []
        for group in batched(
            pairs, _CPU_GROUP_SIZE if get_device().type == "cpu" else len(pairs), strict=False
        ):
            with _autocast():
                texts, targets = zip(*group, strict=True)
                losses.append(
                    self.head.compute_losses(
                        self.encoder.model, texts, targets, self.recipe.definition_length
                    )
                )
        return torch.cat(losses).mean()

    def compute_validation_score(self, items: Sequence[Item]) -> float:
        sample_count = min(EPOCH_SAMPLE_COUNT, self.recipe.sample_count)
        return self._select_length_penalty(items, sample_count, TEMPERATURES[0])[0]

    def finalize(self, train: Sequence[Item], validation: Sequence[Item]) -> None:
        sample_count = self.recipe.sample_count
        bleu, penalty, temperature = max(
            (*self._select_length_penalty(validation, sample_count, value), value) for value in TEMPERATURES
        )
        # Samples agree less without senses, so the same penalty would make that setting's texts too short.
        words = [replace(item, text=_format_word(item.target)) for item in validation]
        word_bleu, word_penalty = self._select_length_penalty(words, sample_count, temperature)
        self.decoding.copy_(torch.tensor([temperature, penalty, word_penalty]))
        print_status(f"Decoding: {bleu:.2f} BLEU on validation, and {word_bleu:.2f} without senses")

    def get_decoding_parameters(self) -> dict[str, float]:
        return dict(
            zip(DECODING_PARAMETERS, [round(value, 3) for value in self.decoding.tolist()], strict=True)
        )

    def generate_definitions(self, items: Sequence[Item]) -> list[str]:
        temperature, penalty, word_penalty = self.get_decoding_parameters().values()
        gains = self._sample_gains(items, self.recipe.sample_count, temperature)
        return [
            select_candidate(candidates, word_penalty if item.text == _format_word(item.target) else penalty)
            for item, candidates in zip(items, gains, strict=True)
        ]

    def _build_index(self, entries: list[Entry]) -> None:
        table, tokenizer = self.retrieval_embeddings.cpu().numpy(), self.encoder.tokenizer
        self._index = DefinitionIndex(
            entries, lambda text: table[tokenizer.convert_tokens_to_ids(list(text))].astype(float)
        )

    def _get_source(self, word: str, text: str) -> str:
        """Return `text` and the definitions of its neighbors, cut to the positions that the encoder has."""
        if text not in self._sources:
            neighbors = (
                self._index.find_neighbors(word, text, self.recipe.neighbor_count) if self._index else []
            )
            # The small network's vocabulary lacks the brackets, so [UNK] is its separator.
            source = text + "".join(f"【{entry.word}】{entry.definition}" for entry in neighbors)
            self._sources[text] = source[: self.encoder.max_length - self.recipe.definition_length]
        return self._sources[text]

    def _select_length_penalty(
        self, items: Sequence[Item], sample_count: int, temperature: float
    ) -> tuple[float, float]:
        """Return the highest BLEU on `items`, and the length penalty that gives it."""
        gains = self._sample_gains(items, sample_count, temperature)
        outputs = [
            [select_candidate(candidates, penalty) for candidates in gains] for penalty in LENGTH_PENALTIES
        ]
        return max(zip(compute_corpus_bleu(outputs, _list_targets(items)), LENGTH_PENALTIES, strict=True))

    def _sample_gains(
        self, items: Sequence[Item], sample_count: int, temperature: float
    ) -> list[dict[str, float]]:
        self.eval()
        # Every item takes the same stratified draws, so its result depends on no other item.
        strata = np.tile(np.arange(sample_count) + 0.5, (self.recipe.definition_length, 1)) / sample_count
        draws = torch.tensor(np.random.default_rng(0).permuted(strata, axis=1).T, dtype=torch.float32).to(
            get_device()
        )
        item_sources = [self._get_source(item.target, item.text) for item in items]
        sources = sorted(dict.fromkeys(item_sources), key=len)
        gains: dict[str, dict[str, float]] = {}
        batch_size = max(_BATCH_SAMPLES.get(get_device().type, _BATCH_SAMPLES["cpu"]) // sample_count, 1)
        with show_progress("Generating", len(sources), enabled=sample_count > EPOCH_SAMPLE_COUNT) as progress:
            for batch in batched(sources, min(batch_size, _MAX_BATCH_SOURCES), strict=False):
                with _autocast():
                    samples = self.head.sample_texts(self.encoder.model, batch, draws, temperature)
                gains.update(zip(batch, map(compute_expected_gains, samples), strict=True))
                progress.advance(len(batch))
        return [gains[source] for source in item_sources]


def compute_expected_gains(samples: Sequence[str]) -> dict[str, float]:
    """Return each sample's weighted n-gram matches, averaged over all `samples` as the reference.

    Each repeat of an n-gram in a text is a feature of its own, so matches are clipped as in BLEU.
    """
    gains = dict.fromkeys(samples, 0.0)
    for order, weight in enumerate(NGRAM_WEIGHTS, start=1):
        features = {text: _list_features(text, order) for text in gains}
        frequencies = Counter(chain.from_iterable(map(features.__getitem__, samples)))
        for text, text_features in features.items():
            gains[text] += weight * sum(map(frequencies.__getitem__, text_features))
    return {text: gain / len(samples) for text, gain in gains.items()}


def select_candidate(gains: dict[str, float], length_penalty: float) -> str:
    return max(gains, key=lambda text: (bool(text), gains[text] - length_penalty * len(text)))


def _create_small_encoder(encoder: Encoder, recipe: Recipe, characters: Sequence[str]) -> Encoder:
    """Return a new BERT for `characters` whose embeddings are the principal components of `encoder`'s."""
    if recipe.width % _HEAD_WIDTH or recipe.width > encoder.width:
        raise InputError(
            f"width must be a multiple of {_HEAD_WIDTH} up to {encoder.width}, got {recipe.width}."
        )
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]))
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=recipe.width,
        num_hidden_layers=SMALL_LAYER_COUNT,
        num_attention_heads=recipe.width // _HEAD_WIDTH,
        intermediate_size=2 * recipe.width,
        initializer_range=0.04,
    )
    model, source = BertModel(config), encoder.model.embeddings
    characters_table = source.word_embeddings.weight[encoder.tokenizer.convert_tokens_to_ids(tokens)]
    for target, table in (
        (model.embeddings.word_embeddings, characters_table),
        (
            model.embeddings.position_embeddings,
            source.position_embeddings.weight[: config.max_position_embeddings],
        ),
    ):
        centered = (table - table.mean(0)).detach()
        projected = centered @ torch.linalg.svd(centered.T @ centered).U[:, : recipe.width]
        target.weight.data[: len(table)] = projected / projected.std() * config.initializer_range
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory, silence_transformers():
        model.save_pretrained(directory)
        BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
        return Encoder(directory, frozen_layers=recipe.frozen_layers, dropout=recipe.dropout)


def _format_word(word: str) -> str:
    return f"{word}。"


def _list_features(text: str, order: int) -> set[str]:
    """Return the n-grams of `text`, with a NUL appended for each earlier occurrence."""
    features: set[str] = set()
    for start in range(len(text) - order + 1):
        feature = text[start : start + order]
        while feature in features:
            feature += "\0"
        features.add(feature)
    return features


def _list_targets(items: Sequence[Item]) -> list[str]:
    return [item.word_definition or "" for item in items]


def _autocast() -> torch.autocast:
    return torch.autocast(get_device().type, get_precision(), enabled=get_precision() != torch.float32)
