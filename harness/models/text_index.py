"""TF-IDF similarity of texts, over character unigrams and bigrams."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import add

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]


class TextIndex:
    """An inverted index with binary term frequencies. A term that `weights` lacks is ignored."""

    def __init__(self, texts: Sequence[str], weights: Mapping[str, float] | None = None) -> None:
        self._weights = compute_term_weights(texts) if weights is None else weights
        self._postings: dict[str, list[int]] = defaultdict(list)
        self._arrays: dict[str, NDArray[np.intp]] = {}  # the postings that a query has used; most never are
        norms = []
        for index, text in enumerate(texts):
            terms, norm = self._weigh_terms(text)
            norms.append(norm)
            for term in terms:
                self._postings[term].append(index)
        self._norms = np.array(norms)

    def compute_cosines(self, text: str) -> Vector:
        terms, norm = self._weigh_terms(text)
        sums = np.zeros(len(self._norms))
        for term in filter(self._postings.__contains__, terms):
            if term not in self._arrays:
                self._arrays[term] = np.array(self._postings[term])
            sums[self._arrays[term]] += self._weights[term]
        cosines: Vector = sums / (self._norms * norm)
        return cosines

    def _weigh_terms(self, text: str) -> tuple[list[str], float]:
        """Return the terms of `text` that have a weight, and the norm of its vector."""
        terms = list(filter(self._weights.__contains__, _list_terms(text)))
        return terms, max(sum(map(self._weights.__getitem__, terms)) ** 0.5, 1e-9)


def compute_term_weights(texts: Sequence[str], min_count: int = 1) -> dict[str, float]:
    """Return the squared IDF of each term that is in at least `min_count` of `texts`."""
    counts = Counter(term for text in texts for term in _list_terms(text))
    return {term: float(np.log(len(texts) / n)) ** 2 for term, n in counts.items() if n >= min_count}


def _list_terms(text: str) -> list[str]:
    return list(dict.fromkeys([*text, *map(add, text, text[1:], strict=False)]))
