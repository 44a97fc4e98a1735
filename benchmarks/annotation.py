"""Measure annotation: its speed and memory, and the accuracy of its default on validation.

  python benchmarks/annotation.py --data-dir DIR
  python benchmarks/annotation.py --data-dir DIR --model CHECKPOINT
  python benchmarks/annotation.py --data-dir DIR --model CHECKPOINT --agreement 400

--model adds the speed of an in_text checkpoint. --agreement compares its picks in annotation and in
evaluation instead. Needs Linux or macOS.
"""

import argparse
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from speed.measuring import measure

from harness import Annotator, annotate, load_dataset, load_runs
from harness.cli.arguments import add_shared_arguments, parse_positive_integer
from harness.data.dataset import sort_for_sampling
from harness.data.splits import load_training_data
from harness.reports.table import Table
from harness.reports.writers import format_markdown
from harness.runs.record import CHECKPOINT_KEY
from harness.systems.base import RunOptions, predict_items
from harness.systems.registry import load_system
lazy from harness.models.bem import Bem
lazy from harness.models.checkpoint import load_checkpoint

ENTRY_POINT = Path(__file__).parents[1].resolve() / "run.py"


def sample_lines(dataset, character_count):
    lines, total = [], 0
    for text in dict.fromkeys(item.text for item in sort_for_sampling(dataset.items("validation"))):
        if total >= character_count:
            break
        lines.append(text)
        total += len(text)
    return lines


def describe_storage_time(checkpoint, dataset):
    """Estimate, from a sample, the time that storing the sense vectors adds to training."""
    inventory, network = dataset.inventory, load_checkpoint(checkpoint).network
    options = {target: inventory.get_options(target) for target in inventory.by_target}
    senses = [
        (target, option) for target in options if len(options[target]) > 1 for option in options[target]
    ]
    sample = random.Random(0).sample(senses, min(len(senses), 768))
    Bem.load_inference_data(network, checkpoint / "none")  # discards the stored vectors
    start_time = time.perf_counter()
    network.get_sense_vectors(sample)
    seconds = (time.perf_counter() - start_time) * len(senses) / len(sample)
    return (
        f"Storing the {len(senses):,} sense vectors adds about {seconds:.0f} s to training, "
        f"going by {len(sample)} of them with no frozen layer's output cached."
    )


def measure_speed(checkpoint, dataset, page_length, scratch):
    page = sample_lines(dataset, page_length)
    ten_pages = random.Random(0).sample(page * 10, 10 * len(page))  # no result is kept between sentences
    one_line = ["".join(ten_pages * 10).translate(dict.fromkeys(map(ord, "。！？!?"), "，"))]
    cases = [
        (None, "first page", page),
        (None, "second page", page),
        (None, "10 pages", ten_pages),
        (None, "100 pages in one sentence", one_line),
    ]
    if checkpoint:
        cases += [(checkpoint, "first page", page), (checkpoint, "10 pages", ten_pages)]
    headers = ["Model", "Through", "Input", "Characters", "Seconds", "CPU seconds", "Characters a second"]
    table = Table("Annotation speed", [*headers, "Peak MB"], text_columns=3)
    path = scratch / "input.txt"
    for model, name, lines in cases:
        path.write_text("\n".join(lines), encoding="utf-8")
        cache_directory = scratch / ("checkpoint-cache" if model else "cache")
        command = [
            sys.executable,
            ENTRY_POINT,
            "annotate",
            path,
            "--json",
            *(["--model", model] if model else []),
        ]
        directories = ["--data-dir", dataset.root.resolve(), "--cache-dir", cache_directory]
        seconds, cpu_seconds, peak_mb = measure([*command, *directories], scratch)
        size = sum(map(len, lines))
        row = [name, size, seconds, cpu_seconds, round(size / seconds), round(peak_mb)]
        table.rows.append(["checkpoint" if model else "none", "CLI", *row])
    for model in dict.fromkeys([None, checkpoint]):
        directories = {"data_dir": dataset.root, "cache_dir": scratch / "checkpoint-cache"}
        with Annotator(model, checkpoints_dir=scratch / "none", **directories) as annotator:
            list(annotator.annotate(page[:1]))
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            list(annotator.annotate(page))
            seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        size = sum(map(len, page))
        row = ["a page", size, seconds, cpu_seconds, round(size / seconds), None]
        table.rows.append(["checkpoint" if model else "none", "Python", *row])
    table.notes = [
        "A first page starts with an empty cache. Only the CLI's times include starting and loading."
    ]
    if checkpoint:
        table.notes.append(describe_storage_time(checkpoint, dataset))
    return table


def annotate_items(items, model, dataset, **options):
    """Return the row at each item's target, or None where the segmenter did not find the word."""
    lines = ["\t".join(filter(None, [item.text, item.word_definition])) for item in items]
    rows = annotate(lines, model, task=dataset.task.name, data_dir=dataset.root, **options)
    rows_by_location = {(row.line, row.start, row.end): row for row in rows}
    return [rows_by_location.get((line, *item.spans[0])) for line, item in enumerate(items, start=1)]


def measure_accuracy(data_directory, scratch):
    """Score the default on the validation items that mfs has not counted. in_word's are in the lexicon."""
    headers = ["Task", "Decided by", "Items", "No model", "mfs", "BEM", "No model, with BEM for mfs"]
    table = Table("Accuracy on ambiguous validation items", headers, text_columns=2)
    shipped_runs = load_runs(scratch / "none", references=True)
    for task in ("in_text", "wsd"):
        dataset = load_dataset(task, data_directory)
        [bem_run] = [
            run
            for run in shipped_runs
            if (run.task, run.model, run.setting) == (task, "bem", "context")
            and not run.system["training"]["extra_items"]
        ]
        bem_hits = {prediction.id: prediction.exact for prediction in bem_run.validation[CHECKPOINT_KEY]}
        items = [item for item in load_training_data(dataset).validation if item.id in bem_hits]
        rows = annotate_items(
            items, None, dataset, checkpoints_dir=scratch / "none", cache_dir=scratch / "cache"
        )
        mfs_predictions = predict_items(load_system("mfs", dataset, RunOptions()), items)
        groups = {"all": []}
        for item, row, mfs_prediction in zip(items, rows, mfs_predictions, strict=True):
            method, is_hit = (row.method, row.sense in item.gold) if row else ("not segmented", False)
            hits = (
                is_hit,
                mfs_prediction.exact,
                bem_hits[item.id],
                bem_hits[item.id] if method == "mfs" else is_hit,
            )
            groups["all"].append(hits)
            groups.setdefault(method, []).append(hits)
        table.rows += [
            [task, name, len(group), *compute_percentages(group)] for name, group in groups.items()
        ]
    table.notes = [
        "mfs and BEM are their evaluations, on the gold targets. BEM's are its shipped predictions."
    ]
    return table


def measure_agreement(checkpoint, dataset, limit, cache_directory):
    items = dataset.get_ambiguous_items("validation", limit)
    evaluated = predict_items(load_system(checkpoint, dataset, RunOptions()), items)
    rows = annotate_items(items, checkpoint, dataset, cache_dir=cache_directory)
    hits = [
        (row.picked == prediction.picked, prediction.exact, row.sense in item.gold)
        for item, prediction, row in zip(items, evaluated, rows, strict=True)
    ]
    headers = ["Items", "Same sense (%)", "Evaluation's accuracy", "Annotation's accuracy"]
    table = Table("Annotation beside evaluation, on ambiguous validation items", headers, text_columns=0)
    table.rows.append([len(hits), *compute_percentages(hits)])
    return table


def compute_percentages(hits):
    return [100 * sum(column) / len(hits) for column in zip(*hits, strict=True)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", type=Path, metavar="CHECKPOINT")
    add("--characters", type=parse_positive_integer, default=2000, help="a page's length (default: 2000)")
    add("--agreement", type=parse_positive_integer, metavar="ITEMS")
    add_shared_arguments(parser, "data-dir", "cache-dir")
    args = parser.parse_args()
    if args.agreement and not args.model:
        parser.error("--agreement requires --model")
    checkpoint = args.model and args.model.resolve()
    dataset = load_dataset("in_text", args.data_dir, args.cache_dir)
    if args.agreement:
        print(format_markdown(measure_agreement(checkpoint, dataset, args.agreement, args.cache_dir)))
        return
    with TemporaryDirectory() as directory:
        scratch = Path(directory)
        if not args.data_dir:  # download what the lexicon needs, since the measurements run offline
            list(annotate("水", cache_dir=args.cache_dir, checkpoints_dir=scratch / "none"))
        print(format_markdown(measure_accuracy(dataset.root, scratch / "accuracy")))
        print(format_markdown(measure_speed(checkpoint, dataset, args.characters, scratch)))


if __name__ == "__main__":
    main()
