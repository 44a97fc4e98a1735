"""Rebuild what ships for the task `definition`: the predicted sense ids, and the runs without their text.

python benchmarks/definition_references.py --data-dir DIR

On one CPU core it takes about 100 minutes. It resumes from the checkpoints in --checkpoints-dir.
"""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import evaluate, paths, train
from harness.definitions import TASK
from harness.definitions.data import DefinitionData
from harness.definitions.runs import save_definition_run
from harness.definitions.senses import PREDICTED_SETTINGS, SETTINGS, SHIPPED_SENSES_PATH, write_shipped_senses

# The predictors start from deft's encoder, which is small on a CPU and has seen only training words.
PREDICTOR_CHANGES = {"frozen_layers": 0, "epochs": 2, "window": 16, "learning_rate": 5e-4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--checkpoints-dir")
    args = parser.parse_args()
    SHIPPED_SENSES_PATH.write_text('{"data_hash": ""}', encoding="utf-8")  # deft is not scored on the old ids
    with TemporaryDirectory() as results_dir:
        directories = {"data_dir": args.data_dir, "results_dir": results_dir}
        runs = train(TASK, "deft", checkpoints_dir=args.checkpoints_dir, **directories)
        deft = Path(runs[0].arguments["model"])
        options = {"encoder": deft / "encoder", "changes": PREDICTOR_CHANGES, **directories}
        predictor_runs = train(TASK, "bem", checkpoints_dir=args.checkpoints_dir, **options)
        predictors = {run.setting: run.arguments["predictor"] for run in predictor_runs}
        write_shipped_senses(DefinitionData(args.data_dir), predictors, SHIPPED_SENSES_PATH)
        for model, settings in ((deft, PREDICTED_SETTINGS), ("joined", SETTINGS)):
            runs += [run for name in settings for run in evaluate(TASK, model, setting=name, **directories)]
    for directory in paths.REFERENCE_RESULTS.glob(f"{TASK}-*"):
        shutil.rmtree(directory)
    for run in runs:
        if run.kind == "reference":
            del run.arguments["model"]  # a path on this machine
        print(save_definition_run(run, paths.REFERENCE_RESULTS, with_text=False))


if __name__ == "__main__":
    main()
