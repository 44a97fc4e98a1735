"""Labelled examples of each sense, and the surface features that compare an item with them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple, Self

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness.data.items import Item, Option
from harness.models.text_index import TextIndex, compute_term_weights
from harness.models.tokens import cut_window

# These limits keep time and memory linear in the number of items.
MAX_EXAMPLES_PER_SENSE = 200
MAX_ITEMS_PER_COMPARISON = 256
_CACHED_TARGET_COUNT = 1024
_TEXT_WINDOW = 64  # characters
_TEXT_SCALE = 3.0  # brings a TF-IDF cosine to the range of the binary features
_PLACEHOLDER = "～"

type SenseKey = tuple[str, str]  # target and definition; an id may mean another sense in a user's inventory


class Context(NamedTuple):
    text: str  # with any word definition, and a placeholder for the target
    left: str  # the alphabetic character next to the target, or ""
    right: str
    is_word: bool


class Examples(msgspec.Struct):
    senses: list[SenseKey]
    contexts: list[Context]
    term_weights: dict[str, float]
    known_senses: list[SenseKey]  # every option of a training item, with examples or not


class Comparison(NamedTuple):
    """Items with the same options (rows), against the options' examples and then their glosses (columns).

    The five features are the TF-IDF cosine with an example, the same with a gloss, a shared character next to
    the target, the same kind of context (word or sentence), and being a gloss.
    """

    indexes: list[int]  # of the items, ascending
    examples: list[int]
    option_one_hot: Tensor  # column, option
    features: Tensor
    is_same_text: Tensor
    shares_character: Tensor  # the third feature


class ExampleIndex:
    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self._indexes_by_sense: dict[SenseKey, list[int]] = defaultdict(list)
        for index, sense in enumerate(examples.senses):
            self._indexes_by_sense[sense].append(index)
        self._known_senses = set(examples.known_senses)
        self._get_columns = lru_cache(_CACHED_TARGET_COUNT)(self._build_columns)

    @classmethod
    def from_items(cls, items: Sequence[Item]) -> tuple[Self, list[int]]:
        """Return an index of each sense's first `MAX_EXAMPLES_PER_SENSE` items, and their indexes."""
        by_sense: dict[SenseKey, list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            for option in item.options:
                if option.id in item.gold:
                    by_sense[item.target, option.definition].append(index)
        kept = [(sense, i) for sense, indexes in by_sense.items() for i in indexes[:MAX_EXAMPLES_PER_SENSE]]
        contexts = list(map(_extract_context, items))
        weights = compute_term_weights([context.text for context in contexts], min_count=2)
        known = dict.fromkeys((item.target, option.definition) for item in items for option in item.options)
        examples = Examples(
            [sense for sense, _ in kept], [contexts[i] for _, i in kept], weights, list(known)
        )
        return cls(examples), [index for _, index in kept]

    def compare_items(self, items: Sequence[Item]) -> Iterator[Comparison]:
        groups: dict[tuple[str, tuple[Option, ...]], list[int]] = defaultdict(list)
        for index, item in enumerate(items):
            groups[item.target, item.options].append(index)
        for (target, options), group in groups.items():
            examples, option_one_hot, columns, text_index = self._get_columns(target, options)
            is_gloss = np.arange(len(option_one_hot)) >= len(examples)
            for indexes in batched(group, MAX_ITEMS_PER_COMPARISON, strict=False):
                contexts = [_extract_context(items[index]) for index in indexes]
                rows = np.array(contexts, object)[:, None]
                is_equal = (rows == columns) & (rows != "")
                is_same_text, is_same_left, is_same_right, is_same_kind = is_equal.transpose(2, 0, 1)
                shares_character = is_same_left | is_same_right
                cosines = _TEXT_SCALE * np.stack([text_index.compute_cosines(c.text) for c in contexts])
                features = cosines * ~is_gloss, cosines * is_gloss, shares_character, is_same_kind, is_gloss
                stacked = np.stack(np.broadcast_arrays(*features), 2).astype(np.float16)
                arrays = stacked, is_same_text, shares_character
                yield Comparison(list(indexes), examples, option_one_hot, *map(torch.from_numpy, arrays))

    def _build_columns(
        self, target: str, options: tuple[Option, ...]
    ) -> tuple[list[int], Tensor, np.ndarray, TextIndex]:
        """Return the example indexes, and each column's option, `Context` fields and text."""
        senses = [(target, option.definition) for option in options]
        # Beside a new or reworded sense, which cannot have examples, the others' examples would be a bias.
        is_known = self._known_senses.issuperset(senses)
        lists = [self._indexes_by_sense.get(sense, []) if is_known else [] for sense in senses]
        examples = [index for indexes in lists for index in indexes]
        option_indexes = [index for index, members in enumerate(lists) for _ in members] + [
            *range(len(options))
        ]
        contexts = [self.examples.contexts[index] for index in examples]
        fields = np.array([*contexts, *[[None] * len(Context._fields)] * len(options)], object)
        texts = [c.text for c in contexts] + [o.definition.replace(target, _PLACEHOLDER) for o in options]
        text_index = TextIndex(texts, self.examples.term_weights)
        return examples, one_hot(torch.tensor(option_indexes)).float(), fields, text_index


def _extract_context(item: Item) -> Context:
    start, end = item.spans[0]
    text = (item.word_definition or "") + cut_window(item.text, item.spans, _TEXT_WINDOW).string
    left, right = (c if c.isalpha() else "" for c in (item.text[start - 1 : start], item.text[end : end + 1]))
    return Context(text.replace(item.target, _PLACEHOLDER), left, right, item.word_definition is not None)
