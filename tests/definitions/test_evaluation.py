import json
from pathlib import Path

import pytest

from harness import ModelConfig, Price, dry_run, evaluate, paths
from harness.definitions.analysis import (
    compare_definition_runs,
    has_text,
    list_definition_rows,
    load_definition_leaderboard,
)
from harness.definitions.data import DefinitionData, get_word_split
from harness.definitions.runs import load_definition_run, save_definition_run, scan_definition_runs
from harness.errors import InputError, RunStoppedError
from harness.reports.definition_tables import build_table_7, export_comparison, flatten_leaderboard
from tests.llm.batch_server import BatchServer
from tests.loopback import build_completion, build_error, get_prompt


def write_exactly(item):
    return "的".join(sense.definition[:-1] for sense in item.morphemes)


@pytest.fixture(autouse=True)
def no_shipped_runs(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "REFERENCE_RESULTS", tmp_path / "shipped")


@pytest.fixture
def run_model(data_dir):
    return lambda model, **options: evaluate("definition", model, **{"data_dir": data_dir} | options)[0]


@pytest.fixture
def llm(server):
    return ModelConfig("openai/m", api_base=server.url)


def test_the_split_of_a_word_never_changes():
    assert [get_word_split(word) for word in ("一举", "一些", "白人")] == ["test", "validation", "train"]


def test_no_training_item_has_a_held_out_word(data):
    train, extra = data.get_items("train"), data.get_extra_items()
    validation, test = ({item.word for item in data.get_items(split)} for split in ("validation", "test"))
    assert any(item.list_senses() for item in extra)
    assert not validation & test
    assert not (validation | test) & {item.word for item in train + extra}


def test_the_private_training_file_adds_no_test_item(data, data_copy):
    word = data.get_items("test")[0].word
    first, second = (sense.definition for sense in data.get_items("test")[0].morphemes)
    with (data_copy / "MiCLS/WrdInv.txt").open("a", encoding="utf-8") as file:
        file.write(f"{word}_0109 {word} 名 新义。\n")
    row = f"{word}\t新#{word}#\t{word}：新义。\t定中\t{first}\t{second}\t1\n"
    (data_copy / "MiCLS/train.tsv").write_text(row, encoding="utf-8")
    assert DefinitionData(data_copy).get_items("test") == data.get_items("test")


def test_a_system_sees_its_setting_and_no_definition(run_model, data):
    shown = {setting: [] for setting in ("gold", "random", "none")}
    for setting, items in shown.items():
        run_model(items.append, setting=setting)
    assert not any(item.definition for items in shown.values() for item in items)
    assert [item.morphemes for item in shown["gold"]] == [item.morphemes for item in data.get_items("test")]
    assert shown["random"] != shown["gold"]
    assert all(
        sense.id[0] == character for item in shown["random"] for character, sense in item.list_senses()
    )
    assert not any(item.formation or item.morphemes for item in shown["none"])


def test_random_senses_depend_on_the_seed_and_not_on_the_limit(run_model):
    def list_senses(**options):
        return {row.id: row.morphemes for row in run_model("joined", setting="random", **options).predictions}

    assert list_senses(limit=4).items() < list_senses().items()
    assert list_senses(seed=1) != list_senses()


def test_a_run_is_saved_and_loaded_whole(run_model):
    run = run_model(write_exactly)
    record = json.loads((run.folder / "run.json").read_bytes())
    assert (record["setting"], record["n"]) == ("gold", len(run.predictions))
    assert (record["bleu"], record["chrf"]) == pytest.approx((100, 100))
    assert load_definition_run(run.folder) == run
    assert run_model(write_exactly).folder == run.folder


def test_a_run_without_text_has_the_same_scores(run_model):
    run = run_model("joined")
    loaded = load_definition_run(save_definition_run(run, "elsewhere", with_text=False))
    assert loaded.to_json() == run.to_json()
    assert has_text(run)
    assert not has_text(loaded)


def test_damaged_statistics_are_reported(run_model):
    path = run_model("joined").folder / "predictions.jsonl"
    path.write_bytes(path.read_bytes().replace(b'"bleu": [4, ', b'"bleu": [', 1))
    runs, [problem] = scan_definition_runs()
    assert not runs
    assert "damaged" in problem


def test_the_prompt_with_the_best_validation_bleu_is_used(run_model, server, llm, data):
    def respond(body):
        prompt = get_prompt(body)
        senses = [line.rpartition("：")[2][:-1] for line in prompt.splitlines() if line.startswith("语素")]
        return f"<think>想</think>释义：{'的'.join(senses)}。" if "连成一句" in prompt else senses[0]

    server.respond = respond
    [estimate] = dry_run("definition", llm, data_dir=data.words.root)
    assert not server.requests
    run = run_model(llm)
    assert (run.prompt, run.selection, run.caveats) == (3, "exhaustive", [])
    assert run.scores["bleu"].value == pytest.approx(100)
    assert (
        len(server.requests)
        == estimate.requests
        == 5 * len(data.get_items("validation")) + len(run.predictions)
    )
    repeated = run_model(llm)
    assert (repeated.folder, repeated.usage["requests"]) == (run.folder, 0)


def test_examples_are_training_words_in_the_same_setting(run_model, server, llm, data):
    run = run_model(llm, prompt=1, shots=2, setting="none", limit=1)
    messages = [message["content"] for message in server.requests[0]["messages"]]
    train = {(item.word, item.definition) for item in data.get_items("train")}
    assert {(messages[index][-2:], messages[index + 1]) for index in (0, 2)} < train
    assert not any("语素" in message for message in messages)
    assert run.shots == 2


@pytest.mark.parametrize("prompt", [None, 1])
def test_failed_requests_leave_the_run_incomplete(run_model, server, llm, data, prompt):
    word = data.get_items("test" if prompt else "validation")[0].word
    server.respond = lambda body: build_error(400, "no") if word in get_prompt(body) else "红花"
    run = run_model(llm, prompt=prompt)
    assert not run.complete
    assert run.to_json()["bleu"] is None
    assert not load_definition_leaderboard().boards
    server.respond = lambda body: "红花"
    assert run_model(llm, prompt=prompt).complete
    assert not run.folder.exists()


def test_a_run_stops_at_its_budget_and_resumes(run_model, server):
    llm = ModelConfig("openai/m", api_base=server.url, price=Price(0, 1000), parameters={"max_tokens": 10})
    with pytest.raises(RunStoppedError, match="budget"):
        run_model(llm, prompt=1, budget=0.03)
    assert len(server.requests) == 5  # a reply costs 0.005, and may cost 0.01
    run = run_model(llm, prompt=1)
    assert (run.complete, run.usage["cache_hits"]) == (True, 5)


def test_a_batch_gives_the_scores_of_single_requests(run_model, server, llm, monkeypatch):
    monkeypatch.setattr("harness.llm.api.batch.MIN_POLL_INTERVAL", 0.001)
    server.respond = lambda body: get_prompt(body)[-30:].replace("\n", "")
    with BatchServer() as api:
        api.answer = server.respond
        run = run_model(ModelConfig("openai/m", api_base=api.url), batch=True)
        assert (len(api.sizes), api.requests) == (2, [])
    assert run.predictions == run_model(llm).predictions


@pytest.mark.parametrize("setting", ["gold", "random", "none"])
def test_the_prompt_command_shows_what_is_sent(msd, run_model, server, llm, data_dir, setting):
    [row] = run_model(llm, prompt=2, limit=1, setting=setting).predictions
    arguments = [
        "prompt",
        "--task=definition",
        "--prompt=2",
        f"--setting={setting}",
        f"--data-dir={data_dir}",
    ]
    assert msd(*arguments, "--item", row.id)[:2] == (0, get_prompt(server.requests[0]) + "\n")
    assert "no validation or test item 'test-1'" in msd(*arguments, "--item", "test-1")[2]


def test_truncated_thinking_is_no_definition(run_model, server, llm):
    server.respond = lambda body: build_completion("<think>红花的蓝天", "length")
    run = run_model(llm, prompt=1, limit=2)
    assert [(row.status, row.text) for row in run.predictions] == [("truncated", "")] * 2
    assert run.has_caveat("truncated")


def test_a_template_that_omits_the_senses_is_refused(run_model, server, llm):
    Path("prompts/definition").mkdir(parents=True)
    Path("prompts/definition/01.jinja").write_text("解释{{ word }}", encoding="utf-8")
    with pytest.raises(InputError, match="omits a morpheme's definition"):
        run_model(llm, prompts_dir="prompts")
    assert not server.requests
    assert run_model(llm, prompts_dir="prompts", setting="none", limit=1).has_caveat("custom_templates")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("joined", {"setting": "gold_pos"}, "no setting 'gold_pos'"),
        ("joined", {"setting": "predicted"}, "predicted for the public data"),
        ("joined", {"predictor": "x"}, "predictor requires the setting"),
        ("joined", {"setting": "predicted", "predictor": "x"}, "must be a checkpoint directory"),
        ("joined", {"data_dir": paths.SAMPLE_DATA}, "bundled sample does not"),
        ("mfs", {}, "writes no definitions"),
        ("deft", {}, "must be trained first"),
        (lambda item: 1, {}, "must be a string or None"),
    ],
)
def test_bad_input_is_refused(run_model, model, options, message):
    with pytest.raises(InputError, match=message):
        run_model(model, **options)


def test_tables_compare_settings_and_systems(run_model):
    runs = [run_model(write_exactly, setting=setting) for setting in ("gold", "random")] + [
        run_model("joined")
    ]
    table, differences = build_table_7(runs)
    assert [row[:2] for row in table.rows[:3]] == [
        ["write_exactly", "gold"],
        ["write_exactly", "random"],
        ["joined", "gold"],
    ]
    assert ["DeFT", "random-BEM-con", "paper (other data)", 22.60, "-4.44", None, None] in table.rows
    assert [row[:4] for row in differences.rows] == [
        [
            "write_exactly:gold",
            "write_exactly:random",
            len(runs[0].predictions),
            table.rows[1][4].replace("-", "+"),
        ]
    ]
    flat = flatten_leaderboard(load_definition_leaderboard(setting="gold"))
    assert [row[flat.headers.index("label")] for row in flat.rows] == ["write_exactly", "joined"]
    [pair] = export_comparison(compare_definition_runs(["joined", "write_exactly:random"]))["pairs"]
    assert pair["bleu_difference"] == pytest.approx(
        runs[2].scores["bleu"].value - runs[1].scores["bleu"].value
    )


def test_a_limited_run_is_compared_on_its_items(run_model):
    expected = run_model("joined", limit=5, results_dir="elsewhere").scores
    run_model("joined", results_dir=paths.REFERENCE_RESULTS)
    run_model(write_exactly, limit=5)
    [comparison] = compare_definition_runs(["write_exactly", "joined"])
    assert comparison.b.run.scores == expected
    assert load_definition_leaderboard().boards[1][1].run.scores == expected
    with pytest.raises(InputError, match="different items"):
        compare_definition_runs([run_model("joined", split="validation"), "joined"])


def test_generated_definitions_are_listed_beside_the_real_ones(run_model, data_dir, data_copy):
    runs = [run_model(write_exactly, limit=3), run_model("joined", setting="none", limit=3)]
    for row in list_definition_rows(runs, data_dir):
        exact, joined = row.outputs
        assert (f"{exact.text}。", exact.chrf, joined.text, joined.senses) == (
            row.definition,
            100,
            row.word,
            [],
        )
    for path in (data_copy / "MiCLS").iterdir():
        path.write_bytes(path.read_bytes().replace("的".encode(), "之".encode()))
    with pytest.raises(InputError, match="is not that of"):
        list_definition_rows(runs, data_copy)


def test_the_command_prints_the_scores(msd, data_dir):
    status, out, _ = msd("--task", "definition", "--model", "joined", "--data-dir", data_dir)
    assert status == 0
    assert "BLEU" in out
    assert "saved in" in out
