"""`bem-all` combined with a nearest-neighbor classifier on a middle layer of the same encoder pass."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from harness.console import show_progress
from harness.data.items import Item, Option
from harness.models.bem import AllLabelsBem, sum_groups
from harness.models.encoder import Encoder
from harness.models.neighbors import NeighborClassifier
from harness.models.network import EncoderLoader
from harness.models.recipes import Recipe
from harness.models.tokens import Tokens

_ENCODING_BATCH_SIZE = 256
_INPUT_NORM = 20.0  # of each half of the classifier's input


class Ensemble(AllLabelsBem):
    """Each vector is the BEM's followed by the classifier's. Calibration fits the members' weights."""

    base_system = "bem-all"
    member_count = 2

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.neighbors = NeighborClassifier(2 * self.encoder.width)

    def prepare_training(self, train: Sequence[Item], extra: Sequence[Item]) -> None:
        self.neighbors.fit_items(train, extra, self._embed_examples)

    def save_inference_data(self, directory: Path) -> None:
        super().save_inference_data(directory)
        self.neighbors.save_examples(directory)

    def load_inference_data(self, directory: Path) -> None:
        super().load_inference_data(directory)
        self.neighbors.load_examples(directory)

    def _get_vector_source(self) -> tuple[nn.Module, int]:
        return self, self.encoder.width + self.neighbors.projection.out_features

    def _embed_inputs(
        self, encoder: Encoder, inputs: list[Tokens], target_counts: Sequence[int] = ()
    ) -> Tensor:
        target_counts = target_counts or [1] * len(inputs)
        regrouped = list(map(self._pair_with_contexts, inputs, target_counts, strict=True))
        middle, top = encoder.pool_layers({encoder.middle_depth: regrouped, encoder.depth: inputs})
        projected = self.neighbors.project_vectors(_join_pairs(middle))
        return torch.cat([sum_groups(top, inputs, target_counts), projected], 1)

    def _compare_vectors(self, items: Sequence[Item], targets: Tensor, senses: Tensor) -> Tensor:
        width = self.encoder.width
        bem_logits = super()._compare_vectors(items, targets[:, :width], senses[:, :width])
        neighbor_logits = self.neighbors.score_options(items, targets[:, width:], senses[:, width:])
        return torch.column_stack([bem_logits, neighbor_logits])

    @torch.no_grad()
    def _embed_examples(self, items: Sequence[Item], senses: Sequence[tuple[str, Option]]) -> Tensor:
        """Return the classifier's input for each item and then each sense."""
        self.eval()
        sources = [
            (self.encoder, map(self._tokenize_context, items)),
            (self.gloss_encoder or self.encoder, (self._tokenize_gloss(*sense) for sense in senses)),
        ]
        vectors: list[Tensor] = []
        with show_progress("Encoding examples", len(items) + len(senses)) as progress:
            for encoder, inputs in sources:
                for batch in batched(inputs, _ENCODING_BATCH_SIZE, strict=False):
                    regrouped = [self._pair_with_contexts(tokens, 1) for tokens in batch]
                    vectors += map(_join_pairs, encoder.pool_layers({encoder.middle_depth: regrouped}))
                    progress.advance(len(batch))
        return torch.cat(vectors)

    def _pair_with_contexts(self, tokens: Tokens, target_count: int) -> Tokens:
        """Return two groups for each target: itself, and the pooled definition or else its window."""
        end, width = len(tokens.ids) - 1, self.recipe.window
        groups: list[tuple[int, ...]] = []
        for target in tokens.groups[:target_count]:
            start = max(min(target[0] - width // 2, end - width), 1)
            window = tuple(range(start, min(start + width, end))) or target
            groups += target, tokens.groups[-1] if len(tokens.groups) > target_count else window
        return replace(tokens, groups=tuple(groups))


def _join_pairs(rows: Tensor) -> Tensor:
    return _INPUT_NORM * normalize(rows).view(-1, 2 * rows.shape[1])
