"""BEM: a context and each sense are encoded separately and compared by cosine similarity."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from harness.console import show_progress
from harness.data.items import Item, Option
from harness.data.settings import CONTEXT, GOLD_POS
from harness.files import stage_path
from harness.models.encoder import Encoder, move_to_device
from harness.models.network import WSD_PAPER_RECIPE, CalibratedNetwork, EncoderLoader, get_item_indexes
from harness.models.recipes import Recipe
from harness.models.tensor_cache import TensorCache
from harness.models.tokens import Text, Tokens, pool_whole

SENSE_VECTORS_FILE = "senses.safetensors"
_GLOSS_BATCH_SIZE = 256

_MSD_PAPER_RECIPE = replace(
    WSD_PAPER_RECIPE,
    encoder=Recipe.encoder,
    window=126,
    batch_size=4,
    learning_rate=1e-5,
    head_learning_rate=Recipe.head_learning_rate,
    weight_decay=0.0,
    warmup=10_000.0,
)


class Bem(CalibratedNetwork):
    settings = (CONTEXT, GOLD_POS)

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.gloss_encoder = load_encoder("gloss_encoder") if recipe.two_encoders else None
        self._sense_vectors: dict[str, Tensor] | None = None  # by gloss, once the weights are final
        self._stored_count = 0  # how many of them the checkpoint holds
        self._cache: TensorCache | None = None

    @classmethod
    def get_default_recipe(cls, *, word_senses: bool, on_cpu: bool) -> Recipe:
        """Return one recipe for all devices, so that a score does not depend on where it was trained."""
        return Recipe(frozen_layers=8, epochs=4 if word_senses else 3)

    @classmethod
    def get_paper_recipe(cls, *, word_senses: bool) -> Recipe:
        return WSD_PAPER_RECIPE if word_senses else _MSD_PAPER_RECIPE

    def score_options(self, items: Sequence[Item]) -> Tensor:
        context_inputs = [self._tokenize_context(item) for item in items]
        if self._sense_vectors is not None:
            return self._score_targets(items, self._embed_inputs(self.encoder, context_inputs))
        senses: dict[tuple[str, Option], int] = {}
        columns = [senses.setdefault((item.target, o), len(senses)) for item in items for o in item.options]
        gloss_inputs = [self._tokenize_gloss(*sense) for sense in senses]
        if self.gloss_encoder:
            contexts = self._embed_inputs(self.encoder, context_inputs)
            glosses = self._embed_inputs(self.gloss_encoder, gloss_inputs)
        else:  # one pass for both
            vectors = self._embed_inputs(self.encoder, context_inputs + gloss_inputs)
            contexts, glosses = vectors[: len(items)], vectors[len(items) :]
        return self._compare_vectors(items, contexts, glosses.index_select(0, move_to_device(columns)))

    @torch.no_grad()
    def compute_passage_logits(self, passages: Sequence[Sequence[Item]]) -> list[Tensor]:
        items = [item for passage in passages for item in passage]
        if not items:
            return []
        return self.calibrate_scores(items, self._score_targets(items, self._encode_targets(passages)).cpu())

    @torch.no_grad()
    def get_sense_vectors(self, senses: Sequence[tuple[str, Option]]) -> Tensor:
        """Return a vector for each (target, option), encoding only those that are not stored yet."""

        def encode_glosses(inputs: list[Tokens]) -> Tensor:
            return self._embed_inputs(self.gloss_encoder or self.encoder, inputs).cpu()

        stored = self._sense_vectors if self._sense_vectors is not None else {}
        glosses = [self._format_gloss(*sense) for sense in senses]
        missing = {gloss: sense for gloss, sense in zip(glosses, senses, strict=True) if gloss not in stored}
        for batch in batched(sorted(missing, key=len), _GLOSS_BATCH_SIZE, strict=False):
            inputs = [self._tokenize_gloss(*missing[gloss]) for gloss in batch]
            vectors = self._cache.load_rows(inputs, encode_glosses) if self._cache else encode_glosses(inputs)
            stored.update(zip(batch, vectors, strict=True))
        return torch.stack([stored[gloss] for gloss in glosses])

    def finalize(self, train: Sequence[Item], validation: Sequence[Item]) -> None:
        self.eval()
        self._sense_vectors = {}
        super().finalize(train, validation)

    def store_senses(self, senses: Sequence[tuple[str, Option]], directory: Path) -> None:
        """Encode the senses that are not stored yet. An interrupt keeps the finished ones."""
        missing = [sense for sense in senses if self._format_gloss(*sense) not in (self._sense_vectors or ())]
        try:
            with show_progress("Encoding senses for annotation", len(missing)) as progress:
                for batch in batched(missing, _GLOSS_BATCH_SIZE, strict=False):
                    self.get_sense_vectors(batch)
                    progress.advance(len(batch))
        finally:
            if len(self._sense_vectors or ()) > self._stored_count:
                self._save_sense_vectors(directory)

    def save_inference_data(self, directory: Path) -> None:
        self._save_sense_vectors(directory)

    def load_inference_data(self, directory: Path) -> None:
        self._sense_vectors = {}
        if (directory / SENSE_VECTORS_FILE).is_file():  # not in format 1
            with safe_open(directory / SENSE_VECTORS_FILE, "pt") as file:
                glosses = json.loads(file.metadata()["glosses"])
                self._sense_vectors = dict(zip(glosses, file.get_tensor("vectors").clone(), strict=True))
        self._stored_count = len(self._sense_vectors)

    def cache_sense_vectors(self, directory: Path) -> None:
        module, width = self._get_vector_source()
        self._cache = TensorCache(directory, module.parameters(), torch.float32, width, lambda _: 1)

    def _save_sense_vectors(self, directory: Path) -> None:
        if vectors := self._sense_vectors:
            with stage_path(directory / SENSE_VECTORS_FILE) as temp_path:
                metadata = {"glosses": json.dumps(list(vectors))}
                save_file({"vectors": torch.stack(list(vectors.values()))}, temp_path, metadata)
            self._stored_count = len(vectors)

    def _encode_targets(self, passages: Sequence[Sequence[Item]]) -> Tensor:
        """Return a vector for each item, encoding each passage once and whole."""
        inputs = [
            self._tokenize_pair(
                Text(first.text, tuple(item.spans for item in passage)), self.get_context(first)[1]
            )
            for passage in passages
            for first in passage[:1]
        ]
        return self._embed_inputs(self.encoder, inputs, [len(passage) for passage in passages if passage])

    def _embed_inputs(
        self, encoder: Encoder, inputs: list[Tokens], target_counts: Sequence[int] = ()
    ) -> Tensor:
        """Return a vector for each target. An input's first groups are its targets, by default one."""
        return sum_groups(encoder(inputs), inputs, target_counts or [1] * len(inputs))

    def _get_vector_source(self) -> tuple[nn.Module, int]:
        """Return the module that determines a sense's vector, and that vector's width."""
        return self.gloss_encoder or self.encoder, self.encoder.width

    def _score_targets(self, items: Sequence[Item], targets: Tensor) -> Tensor:
        senses = self.get_sense_vectors([(item.target, option) for item in items for option in item.options])
        return self._compare_vectors(items, targets, senses.to(targets.device))

    def _compare_vectors(self, items: Sequence[Item], targets: Tensor, senses: Tensor) -> Tensor:
        return self.recipe.scale * (targets.index_select(0, get_item_indexes(items)) * senses).sum(1)

    def _tokenize_context(self, item: Item) -> Tokens:
        return self._tokenize_pair(*self.get_context(item))

    def _tokenize_pair(self, context: Text, definition: Text | None) -> Tokens:
        if definition and not self.recipe.cls_gloss:
            definition = pool_whole(definition.string)
        return self.encoder.tokenize(context, definition)

    def _format_gloss(self, target: str, option: Option) -> str:
        definition = option.definition[: self.recipe.definition_length]
        return definition if self.recipe.cls_gloss else f"{target}：{definition}{''.join(option.pos_tags)}词"

    def _tokenize_gloss(self, target: str, option: Option) -> Tokens:
        gloss = self._format_gloss(target, option)
        if self.recipe.cls_gloss:
            return self.encoder.tokenize(Text(gloss), with_cls=True)
        return self.encoder.tokenize(Text(gloss, ([(0, len(target))], [(0, len(gloss))])))


class AllLabelsBem(Bem):
    uses_all_labels = True


class CharacterBem(Bem):
    """+chr: the context encoder also gets the target as a segment of its own, after the context."""

    def _tokenize_context(self, item: Item) -> Tokens:
        context, definition = self.get_context(item)
        segment = f"{item.target}：{definition.string}" if definition else item.target
        return self.encoder.tokenize(context, pool_whole(segment))

    def _encode_targets(self, passages: Sequence[Sequence[Item]]) -> Tensor:
        """Encode each item separately, since each target changes the input."""
        inputs = ([self._tokenize_context(item) for item in passage] for passage in passages if passage)
        return torch.cat([self._embed_inputs(self.encoder, tokens) for tokens in inputs])


def sum_groups(rows: Tensor, inputs: list[Tokens], target_counts: Sequence[int]) -> Tensor:
    """Return a unit vector for each target: its row plus the rows of its input's groups after the targets."""
    sizes = [len(tokens.groups) for tokens in inputs]
    owners = np.repeat(np.arange(len(inputs)), sizes)
    is_target = np.concatenate([np.arange(size) < n for size, n in zip(sizes, target_counts, strict=True)])
    targets, others = (
        rows.index_select(0, move_to_device(np.flatnonzero(m))) for m in (is_target, ~is_target)
    )
    sums = rows.new_zeros(len(inputs), rows.shape[1]).index_add(0, move_to_device(owners[~is_target]), others)
    return normalize(targets + sums.index_select(0, move_to_device(owners[is_target])))
