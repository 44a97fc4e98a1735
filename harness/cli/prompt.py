"""Show the prompt that a model is sent for an item.

msd prompt --task in_text --prompt 3 --item test-17
msd prompt --copy-to my-prompts
"""

import argparse
from collections.abc import Callable

from harness.cli.arguments import add_shared_arguments, parse_positive_integer
from harness.console import escape_control_characters, print_status
from harness.errors import InputError
lazy from harness.cli.output import print_json
lazy from harness.data.dataset import Dataset, load_dataset
lazy from harness.data.items import Item
lazy from harness.data.settings import apply_setting
lazy from harness.data.tasks import FREE_TEXT_TASK
lazy from harness.definitions.data import DefinitionData
lazy from harness.definitions.llm import load_definition_templates, render_prompt
lazy from harness.definitions.senses import SenseProvider
lazy from harness.prompts import Template, copy_prompts, load_templates
lazy from harness.systems.base import RunOptions

type Preview = tuple[dict[int, Template], str, Callable[[Template], str]]  # templates, item id, renderer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action_group = parser.add_mutually_exclusive_group(required=True)
    add_shared_arguments(action_group, "task")
    action_group.add_argument(
        "--copy-to", metavar="DIR", help="copy the built-in templates to a new directory, to edit"
    )
    parser.add_argument(
        "--prompt", type=parse_positive_integer, metavar="N", help="the template to show (default: all)"
    )
    parser.add_argument(
        "--item",
        metavar="ID",
        help="an id such as test-17, or a word sense's id for --task definition "
        "(default: the first ambiguous validation item, or else test item)",
    )
    add_shared_arguments(parser, "setting", "data-dir", "prompts-dir", "cache-dir", "json")


def run(args: argparse.Namespace) -> int:
    if args.copy_to:
        print_status(f"Copied. Edit the templates, then pass --prompts-dir {copy_prompts(args.copy_to)}")
        return 0
    load_preview = _load_definition_preview if args.task == FREE_TEXT_TASK else _load_sense_preview
    templates, item_id, render_template = load_preview(args)
    if args.prompt and args.prompt not in templates:
        raise InputError(f"There is no prompt {args.prompt}. There are {', '.join(map(str, templates))}.")
    for number in [args.prompt] if args.prompt else templates:
        text = render_template(templates[number])
        if args.json:
            print_json({"prompt": number, "item": item_id, "text": text})
        elif args.prompt:
            print(escape_control_characters(text))
        else:
            print(f"--- prompt {number}, item {item_id} ---\n{escape_control_characters(text)}\n")
    return 0


def _load_sense_preview(args: argparse.Namespace) -> Preview:
    dataset = load_dataset(args.task, args.data_dir, args.cache_dir)
    templates = load_templates(dataset.task, args.prompts_dir)
    [item] = apply_setting([_find_item(dataset, args.item)], args.setting, dataset)
    if not item.ambiguous:
        print_status(f"{item.id} has one option, so no request is sent for it.")
    return templates, item.id, lambda template: template.render(item, args.setting)


def _load_definition_preview(args: argparse.Namespace) -> Preview:
    data = DefinitionData(args.data_dir, args.cache_dir)
    items = [*data.get_items("validation"), *data.get_items("test")]
    matches = [item for item in items if args.item in (None, item.id)]
    if not matches:
        raise InputError(f"There is no validation or test item {args.item!r}. Ids look like {items[0].id}.")
    [item] = SenseProvider(data, RunOptions(setting=args.setting)).apply_setting(matches[:1])
    templates = load_definition_templates(data, args.prompts_dir)
    return templates, item.id, lambda template: render_prompt(template, item)


def _find_item(dataset: Dataset, item_id: str | None) -> Item:
    if item_id is None:
        return dataset.get_ambiguous_items("validation" if "validation" in dataset.task.files else "test")[0]
    split = item_id.rpartition("-")[0]
    if split not in ("train", "validation", "test"):
        raise InputError(f"{item_id!r} is not an item id. Ids look like train-1, validation-5 or test-17.")
    items = dataset.read_file_items(split)
    for item in items:
        if item.id == item_id:
            return item
    raise InputError(f"There is no item {item_id}. The ids run from {items[0].id} to {items[-1].id}.")
