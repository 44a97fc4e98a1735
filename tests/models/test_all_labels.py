"""The labels that `bem-all` takes from the other tasks' files."""

from copy import replace
from pathlib import Path

import pytest

from harness import load_dataset
from harness.data.splits import assemble_training_data
from harness.training.all_labels import add_all_labels
from tests.models.conftest import write_rows

MEANINGS = {"火": ("火焰。", "紧急。"), "山": ("高地。", "像山的。"), "水": ("液体。", "河流。")}
# Each word has two senses. In sense n, both characters have their own sense n.
SENTENCES = {
    "train": [("火山", "甲#火山#喷发", 0), ("山水", "乙#山水#很美", 1)],
    "val": [("水火", "丙#水火#无情", 0)],
    "test": [("火山", "丁#火山#很高", 1)],
}


@pytest.fixture
def get_extra_labels():
    """Write the three tasks' files, and return a function that gives a task's extra (marked text, sense)."""
    senses = [(f"{c}_1_02_0{n + 1}", c, "名", d) for c, pair in MEANINGS.items() for n, d in enumerate(pair)]
    write_rows(Path("MorDis/MorInv.txt"), senses, " ")
    words = [(f"{w}_010{n + 1}", w, "名", f"义{n}。") for w in ("火山", "山水", "水火") for n in (0, 1)]
    write_rows(Path("MiCLS/WrdInv.txt"), words, " ")
    for split, sentences in SENTENCES.items():
        rows = [
            (word, context, f"{word}：义{n}。", "定中", *(MEANINGS[c][n] for c in word), f"{n == gold:d}")
            for word, context, gold in sentences
            for n in (0, 1)
        ]
        write_rows(Path(f"MiCLS/{split}.tsv"), rows, "\t")
    fire, hill = senses[0], senses[2]
    for split, text, word in [("train", "大～", "烈～"), ("valid", "小～", "炉～")]:
        write_rows(Path(f"MorDis/MorTxt/{split}.csv"), [(text, *fire)])
        write_rows(Path(f"MorDis/MorWrd/{split}.csv"), [(word, *fire, "释义。")])
    write_rows(Path("MorDis/MorTxt/test.csv"), [("那座火～很大", *hill)])
    write_rows(Path("MorDis/MorWrd/test.csv"), [("～水", *hill, "风景。")])

    def get_labels(task):
        dataset = load_dataset(task, ".")
        data = add_all_labels(assemble_training_data(dataset, [], None), dataset, None)
        labels = {
            (f"{i.text[:a]}[{i.target}]{i.text[b:]}", i.gold[0][-1]) for i in data.extra for a, b in i.spans
        }
        assert len(labels) == len(data.extra)
        return labels, data.note

    return get_labels


def test_morphemes_label_words_and_sentences_except_at_a_held_out_position(get_extra_labels):
    labels, note = get_extra_labels("in_text")  # its test item is the 山 of 火山
    assert {("[火]山", "1"), ("[火]山", "2"), ("甲[火]山喷发", "1"), ("丁[火]山很高", "2")} <= labels
    assert {("乙山[水]很美", "2"), ("乙[山水]很美", "2"), ("烈[火]", "1")} <= labels
    assert not [text for text, _ in labels if "火[山]" in text or "[火山]" in text]
    assert note == (
        "trained on its training file, plus 1 in_word items, 1 wsd items "
        "and 16 morpheme labels from all MiCLS files"
    )


def test_a_held_out_word_is_in_no_extra_item(get_extra_labels):
    labels, _ = get_extra_labels("in_word")  # its test item is the 山 of 山水
    assert ("甲火[山]喷发", "1") in labels
    assert not [text for text, _ in labels if "山水" in text.replace("[", "").replace("]", "")]


def test_wsd_gets_no_label_from_a_held_out_sentence_or_word(get_extra_labels):
    labels, _ = get_extra_labels("wsd")  # 水火 and 火山 are held out
    expected = {"大[火]", "烈[火]", "[山]水", "山[水]", "乙[山]水很美", "乙山[水]很美"}
    assert {text for text, _ in labels} == expected


def test_a_training_item_that_repeats_a_test_item_is_removed(data_dir):
    dataset = load_dataset("wsd", data_dir)
    data = assemble_training_data(dataset, [], None)
    repeat = replace(dataset.items("test")[0], id="validation-1")
    assert add_all_labels(replace(data, train=[repeat, *data.train]), dataset, None).train == data.train
