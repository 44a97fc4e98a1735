"""The run records that ship with the package."""

import json

import pytest

from harness import load_runs
from harness.analysis.data_counts import load_shipped_counts
from harness.paths import REFERENCE_RESULTS

RUNS = load_runs(REFERENCE_RESULTS)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.folder.name)
def test_a_summary_agrees_with_its_predictions(run):
    assert run.complete
    assert run.to_json().items() >= json.loads((run.folder / "run.json").read_bytes()).items()


@pytest.mark.parametrize(
    ("task", "model", "n", "exact"),
    [
        ("in_text", "first-sense", 2132, 34.90),
        ("in_text", "mfs", 2132, 41.37),
        ("in_word", "first-sense", 7674, 41.59),
        ("wsd", "first-sense", 3495, 49.24),
    ],
)
def test_the_baselines_have_their_known_scores(task, model, n, exact):
    [run] = [run for run in RUNS if (run.task, run.model) == (task, model)]
    assert (run.score.n, round(run.score.exact, 2)) == (n, exact)


def test_the_wsd_counts_are_those_that_the_runs_were_trained_on():
    trained = [run for run in RUNS if run.task == "wsd" and run.kind == "reference"]
    counts = load_shipped_counts()
    # Table 5, which uses the counts, has no row for these two, which exclude a repeat of a test item.
    assert {(r.model, r.system["training"]["items"]) for r in trained if not counts.matches_training(r)} == {
        ("bem-all", 2731),
        ("ensemble", 2731),
    }
    assert any(map(counts.matches_training, trained))
