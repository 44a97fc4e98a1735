"""Finding the training words whose definitions are most likely to share text with a word's own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from harness.models.text_index import TextIndex, Vector

# The weights of a candidate's score, chosen for the n-gram recall of the validation definitions.
SOURCE_WEIGHT = 0.6  # TF-IDF cosine of the two sources
DEFINITION_WEIGHT = 1.2  # the same of the source and the candidate's definition
ALIGNED_WEIGHT = 1.0  # embedding cosine of the characters at the same index of both words
CROSSED_WEIGHT = 0.6  # the same at different indexes
LENGTH_WEIGHT = 0.2  # logarithm of the definition's length


class Entry(NamedTuple):
    word: str  # two characters
    source: str  # the word, its formation and its morpheme senses, as the network reads them
    definition: str


class DefinitionIndex:
    """`embed_characters` returns a row for each character of a string."""

    def __init__(self, entries: Sequence[Entry], embed_characters: Callable[[str], Vector]) -> None:
        self.entries = entries
        self._sources = TextIndex([entry.source for entry in entries])
        self._definitions = TextIndex([entry.definition for entry in entries])
        self._priors = LENGTH_WEIGHT * np.log1p([len(entry.definition) for entry in entries])
        self._words = np.array([entry.word for entry in entries])
        characters, indexes = np.unique([list(entry.word) for entry in entries], return_inverse=True)
        self._first_indexes, self._second_indexes = indexes.T.copy()
        self._embed_characters = embed_characters
        vectors = embed_characters("".join(characters))
        self._mean = vectors.mean(0)
        self._vectors = _normalize_rows(vectors - self._mean)
        self._cosines: dict[str, Vector] = {}

    def find_neighbors(self, word: str, source: str, count: int) -> list[Entry]:
        """Return the best `count` entries, best first. No entry of `word` itself is among them."""
        first, second = map(self._get_cosines, word)
        scores = (
            self._priors
            + SOURCE_WEIGHT * self._sources.compute_cosines(source)
            + DEFINITION_WEIGHT * self._definitions.compute_cosines(source)
            + (ALIGNED_WEIGHT * first + CROSSED_WEIGHT * second)[self._first_indexes]
            + (ALIGNED_WEIGHT * second + CROSSED_WEIGHT * first)[self._second_indexes]
        )
        candidates = np.flatnonzero(self._words != word)
        if count < len(candidates):
            candidates = candidates[scores[candidates] >= np.partition(scores[candidates], -count)[-count]]
        best = candidates[np.argsort(-scores[candidates], kind="stable")[:count]]
        return [self.entries[index] for index in best.tolist()]

    def _get_cosines(self, character: str) -> Vector:
        if character not in self._cosines:
            [vector] = _normalize_rows(self._embed_characters(character) - self._mean)
            self._cosines[character] = self._vectors @ vector
        return self._cosines[character]


def _normalize_rows(vectors: Vector) -> Vector:
    normalized: Vector = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return normalized
