from pathlib import Path

import pytest

from harness import HarnessError, load_dataset

TASK = """
description = "pairs"
reader = "ficls"
prompts = "wsd"
folder = "."
[files]
validation = { path = "valid.tsv" }
test = { path = "test.tsv" }
"""
HEADER = "word\tcontext\tdefinition\tformation\tlabel\n"
VALID = "山子\t红#山子#的\t山子：甲类。\t定中\t1\n山子\t红#山子#的\t山子：乙类。\t定中\t0\n"


def dataset(test):
    Path("pairs.toml").write_text(TASK, encoding="utf-8")
    Path("valid.tsv").write_text(HEADER + VALID, encoding="utf-8")
    Path("test.tsv").write_text(test, encoding="utf-8")
    return load_dataset("pairs.toml", ".")


@pytest.mark.parametrize("context", ["我有#山子#", "我有～", "我有山子"])
@pytest.mark.parametrize("header", [HEADER, ""])
def test_options_and_their_formations_come_from_all_the_files(header, context):
    [item] = dataset(f"{header}山子\t{context}\t乙类。\t述宾\t1\n").items("test")
    assert (item.text, item.spans) == ("我有山子", ((2, 4),))
    assert {option.definition: option.formation for option in item.options} == {
        "甲类。": "定中",
        "乙类。": "述宾",
    }
    assert [option.definition for option in item.options if option.id in item.gold] == ["乙类。"]


def test_the_order_of_rows_does_not_reach_the_options():
    rows = [f"水子\t#水子#\t{name}类。\t定中\t{int(name == '甲')}\n" for name in "甲乙丙"]
    assert dataset("".join(rows)).items("test") == dataset("".join(reversed(rows))).items("test")


def test_a_context_with_only_negative_rows_is_left_out_and_counted(capsys):
    [item] = dataset(f"{HEADER}山子\t他#山子#\t丙类。\t联合\t0\n{VALID}").items("test")
    assert (item.text, len(item.options)) == ("红山子的", 3)
    assert "left out 1 of 2 contexts" in capsys.readouterr().err


def test_a_pos_column_is_used():
    [item] = dataset("label,pos,word,context,definition\n1,动,山子,#山子#了,乙类。\n").items("test")
    assert item.pos == "动"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("山子\t山子和山子\t甲类。\t定中\t1", "line 2: the target is not marked"),
        ("山子\t#山子#\t甲类。\t定中\tyes", "line 2: the label is 'yes'"),
        ("山子\t#山子#\t\t定中\t1", "line 2: the definition is empty"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(HarnessError, match=message):
        dataset(HEADER + row).items("test")
