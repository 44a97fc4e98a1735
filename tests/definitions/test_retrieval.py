import random

import numpy as np
import pytest

from harness.definitions.retrieval import DefinitionIndex, Entry

# Characters in one group have the same embedding.
GROUPS = ["安宁", "静寂", "山岳", "水河", "火", "木"]


def embed_characters(text):
    return np.array([[float(character in group) for group in GROUPS] for character in text])


def find_words(entries, word, source, count):
    index = DefinitionIndex([Entry(*entry) for entry in entries], embed_characters)
    return [entry.word for entry in index.find_neighbors(word, source, count)]


def test_similar_characters_rank_by_their_index_in_the_word():
    entries = [(word, "。", "甲") for word in ("山水", "寂宁", "宁寂", "火木")]
    assert find_words(entries, "安静", "。", 2) == ["宁寂", "寂宁"]


@pytest.mark.parametrize(("source", "expected"), [("高地", "山水"), ("液体", "岳河")])
def test_the_senses_decide_between_equally_similar_words(source, expected):
    entries = [("山水", "高地", "甲乙"), ("岳河", "丙丁", "液体"), ("火木", "戊己", "庚辛")]
    assert find_words(entries, "山河", source, 1) == [expected]


@pytest.mark.parametrize("seed", range(20))
def test_neighbors_are_a_prefix_of_one_order_without_the_word_itself(seed):
    rng = random.Random(seed)

    def draw_text(length):
        return "".join(rng.choices("安宁山水未", k=length))

    entries = [(draw_text(2), draw_text(5), draw_text(rng.randrange(4))) for _ in range(rng.randint(1, 30))]
    word, source, _ = rng.choice(entries)
    words = find_words(entries, word, source, 99)
    assert sorted(words) == sorted(entry[0] for entry in entries if entry[0] != word)
    assert find_words(entries, word, source, 3) == words[:3]
