"""An LLM as a writer of definitions: items become requests, and responses become definitions."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

from harness.definitions import TASK
from harness.definitions.data import DefinitionData, DefinitionItem, hash_definitions, shuffle_items
from harness.definitions.scoring import GeneratedDefinition, Output, score_definitions, score_outputs
from harness.definitions.senses import NONE
from harness.errors import InputError
from harness.extraction import strip_thinking
from harness.llm.messages import Request, Response
from harness.llm.runner import Runner
from harness.paths import StrPath
from harness.prompts import Template, load_templates
from harness.prompts.variables import describe_formation
from harness.scoring.predictions import Status
from harness.systems.base import Description, RunOptions
from harness.systems.prompted import PromptedModel

VARIABLES = ("word", "formation", "morphemes")
MAX_REPLY_LENGTH = 2_000  # characters of the visible answer that are read

# In these patterns, \0 stands for the word that is defined.
_PINYIN = r"[ ]?[(（\[/]?[a-zA-Zā-ǜà-ü][a-zA-Zā-ǜà-ü '’·-]*+[)）\]/]?"
_PART_OF_SPEECH = r"[ ]?[(（〈<\[【](?:名|动|形|形容|副|量|代|介|连|助|叹)词?[)）〉>\]】]"
_HEADWORD = rf"[“\"「【《]?\0[”\"」】》]?(?:{_PINYIN})?(?:{_PART_OF_SPEECH})?"
_LABEL_NAME = r"(?:词典)?(?:释义|定义|词义|解释|意思|含义|答案|(?i:definition))"
_JSON_FIELD = re.compile(rf'"{_LABEL_NAME}"\s*:\s*("(?:[^"\\]|\\.)*+")')
_MARKUP = re.compile(r"```\w*|\*\*|`|^[ \t]*+(?:#+ |> |[-*•] |\d[.)] |\d[、．]|[①-⑩])", re.MULTILINE)
_LABEL = re.compile(
    rf"(?:{_HEADWORD}(?:一词|这个词)?的)?(?:{_LABEL_NAME}(?:是|为|如下)?[:：]|【{_LABEL_NAME}】[:：]?)"
)
_PREAMBLE = re.compile(
    rf".*[:：]|(?:词|词语|词目)[:：].*|(?:构词方式|词性|拼音|语素).{{0,12}}[:：].*|{_HEADWORD}"
)
_PREFIX = re.compile(
    rf"(?:解释[:：]|{_HEADWORD}(?: ?[:：]|(?:一词|这个词)?的{_LABEL_NAME}(?:[是为][:：]?|[:：]))|"
    rf"(?=【){_HEADWORD})?"
    rf"(?:{_PART_OF_SPEECH}| ?[名动形副]词[，。])? ?"
)
_QUOTED = re.compile(r"[“\"「]([^“”\"「」]+)[”\"」]。?")


class ShownMorpheme(NamedTuple):
    character: str
    pos: str
    definition: str


class LLMWriter(PromptedModel[DefinitionItem, GeneratedDefinition]):
    def __init__(self, runner: Runner, data: DefinitionData, options: RunOptions) -> None:
        if options.method != "generate":
            raise InputError(
                f"method must be generate for the task {TASK}, which has no options; got {options.method!r}."
            )
        super().__init__(runner, load_definition_templates(data, options.directories.prompts_dir), options)
        examples = _sample_examples(data, options) if options.shots else []
        self._examples = (
            [item.without_morphology() for item in examples] if options.setting == NONE else examples
        )

    def check_templates(self, item: DefinitionItem) -> None:
        """Raise now, before any request, what a template would raise on `item`."""
        for template in self.templates.values():
            render_prompt(template, item)

    def build_requests(self, prompts: Sequence[int], items: Sequence[DefinitionItem]) -> Iterator[Request]:
        for template in (self.templates[number] for number in prompts):
            examples = [(render_prompt(template, item), item.definition) for item in self._examples]
            yield from (self.build_request(render_prompt(template, item), examples) for item in items)

    def read_responses(
        self, prompts: Sequence[int], items: Sequence[DefinitionItem], responses: Sequence[Response | None]
    ) -> dict[int, list[GeneratedDefinition]]:
        all_items = list(items) * len(prompts)
        rows = score_outputs(all_items, list(map(self._read_response, all_items, responses, strict=True)))
        return dict(zip(prompts, map(list, batched(rows, len(items), strict=True)), strict=True))

    def score_prompt(self, predictions: Sequence[GeneratedDefinition]) -> float:
        return score_definitions(predictions)["bleu"]

    def sort_for_race(self, items: Sequence[DefinitionItem]) -> list[DefinitionItem]:
        return shuffle_items(items)

    def describe(self) -> Description:
        description = super().describe()
        if self._examples:
            examples_hash = hash_definitions(self._examples)
            description.system.update(
                {"shots": len(self._examples), "seed": self.options.seed, "examples": examples_hash}
            )
        return description

    def _read_response(self, item: DefinitionItem, response: Response | None) -> Output:
        if response is None:
            return Output("", "failed")
        if response.finish in ("refused", "rejected"):
            return Output("", "refused", response.text)
        is_truncated = response.finish == "length"
        text = extract_definition(
            strip_thinking(self.get_reply_text(response), truncated=is_truncated), item.word
        )
        status: Status = "answered" if text else "truncated" if is_truncated else "unparsed"
        return Output(text, status, None if text == response.text else response.text)


def load_definition_templates(data: DefinitionData, prompts_dir: StrPath | None) -> dict[int, Template]:
    return load_templates(replace(data.words.task, name=TASK, prompts=TASK), prompts_dir, VARIABLES)


def render_prompt(template: Template, item: DefinitionItem) -> str:
    """Return the prompt for an item that its setting has prepared. The definition is no variable."""
    morphemes = [
        ShownMorpheme(c, "、".join(sense.pos_tags), sense.definition) for c, sense in item.list_senses()
    ]
    variables = {
        "word": item.word,
        "formation": describe_formation(item.formation or ""),
        "morphemes": morphemes,
    }
    prompt = template.render_variables(variables, item.id)
    if not all(morpheme.definition in prompt for morpheme in morphemes):
        raise InputError(
            f"{template.path} omits a morpheme's definition, so it runs only in the setting {NONE}."
        )
    return prompt


def extract_definition(answer: str, word: str) -> str:
    """Return the definition of `word` in a reply's visible answer, without its label, headword or markup.

    It is the first of: a JSON field, the text after a label such as 释义：, a line that is no preamble.
    """
    answer = answer[:MAX_REPLY_LENGTH].encode(errors="ignore").decode().replace("\0", "")
    if field := _JSON_FIELD.search(answer):
        with suppress(ValueError):
            answer = json.loads(field[1]).encode(errors="ignore").decode()
    lines = [
        line for part in _MARKUP.sub("", answer).replace(word, "\0").splitlines() if (line := part.strip())
    ]
    for index, line in enumerate(lines):
        if (label := _LABEL.match(line)) and "解释" not in label[
            0
        ]:  # 解释 may head a comment on the definition
            lines = [*filter(None, [_MARKUP.sub("", line[label.end() :]).strip(), *lines[index + 1 :]])]
            break
    if not lines:
        return ""
    line = next((line for line in lines if not _PREAMBLE.fullmatch(line)), lines[0])
    line = _PREFIX.sub("", line, count=1)
    quoted = _QUOTED.fullmatch(line)
    return (quoted[1] if quoted else line).replace("\0", word).strip()


def _sample_examples(data: DefinitionData, options: RunOptions) -> list[DefinitionItem]:
    """Return `options.shots` training items, with their gold senses, drawn by `options.seed`."""
    train = data.get_items("train")
    if options.shots > len(train):
        raise InputError(f"shots must be at most the {len(train):,} training items, got {options.shots}.")
    return shuffle_items(train, options.seed)[: options.shots]
