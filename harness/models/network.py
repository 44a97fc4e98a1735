"""The base classes of trained systems: a logit for each option, a loss, and the recipes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from harness.data.items import Item, Option
from harness.data.settings import CONTEXT, apply_setting
from harness.data.splits import count_senses
from harness.errors import HarnessError, InputError
from harness.models.encoder import Encoder, move_to_device
from harness.models.packed import build_padding_mask
from harness.models.recipes import Recipe, RecipeName
from harness.models.tokens import Text, cut_window

SCORING_BATCH_SIZE = 64
_CALIBRATION_PENALTY = (
    2.0  # an L2 penalty toward no correction, which matters only on a tiny validation split
)

# The WSD paper's values. With the definition and the marks, the window makes 128 tokens.
WSD_PAPER_RECIPE = Recipe(
    name="paper",
    encoder="hfl/chinese-bert-wwm-ext",
    window=88,
    definition_length=30,
    dropout=0.1,
    epochs=20,
    patience=5,
    batch_size=32,
    group_by_target=False,
    learning_rate=5e-5,
    head_learning_rate=4e-4,
    two_encoders=True,
    cls_gloss=True,
)

type EncoderLoader = Callable[[str], Encoder]  # takes the name of the attribute that will hold the encoder


class NonFiniteError(HarnessError):
    """A loss, a weight or a logit is NaN or infinite."""


class Network(nn.Module):
    """A subclass adds its weights in `__init__` and defines `score_options`."""

    # `train` saves a record for each of these. The first is the one that the network is built for.
    settings: ClassVar[tuple[str, ...]] = (CONTEXT,)
    judges_pairs: ClassVar[bool] = False  # whether each logit is of an independent yes or no
    reads_morphology: ClassVar[bool] = False  # whether it reads `Option.formation` and `Option.morphemes`
    uses_all_labels: ClassVar[bool] = False  # whether it also learns from the other built-in tasks' files
    # If set, that system is trained first and its encoders are reused. `prepare_training` fits the rest.
    base_system: ClassVar[str | None] = None
    validation_metric: ClassVar[str] = "exact"  # the name of what `compute_validation_score` returns

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__()
        self.recipe = recipe
        self.labels = labels
        self._label_indexes: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
        self.encoder = load_encoder("encoder")

    @classmethod
    def get_recipe(cls, name: RecipeName, *, word_senses: bool, on_cpu: bool) -> Recipe:
        """Return the recipe `name` for a task on words, if `word_senses`, or else on characters."""
        if name == "paper":
            recipe = cls.get_paper_recipe(word_senses=word_senses)
        elif name == "quick":
            recipe = Recipe(name, frozen_layers=11, batch_size=16)
        else:
            recipe = cls.get_default_recipe(word_senses=word_senses, on_cpu=on_cpu)
        return replace(recipe, map_unknown=True)

    @classmethod
    def get_default_recipe(cls, *, word_senses: bool, on_cpu: bool) -> Recipe:
        return Recipe(frozen_layers=8) if on_cpu else Recipe(learning_rate=5e-5, window=64)

    @classmethod
    def get_paper_recipe(cls, *, word_senses: bool) -> Recipe:
        return WSD_PAPER_RECIPE

    @classmethod
    def collect_labels(cls, train: Sequence[Item]) -> list[str]:
        """Return the senses or formations that get weights of their own. The checkpoint stores the list."""
        return []

    def prepare_training(self, train: Sequence[Item], extra: Sequence[Item]) -> None:
        """Collect what the network reads from the task's own training items and the extra ones."""

    def score_options(self, items: Sequence[Item]) -> Tensor:
        """Return a logit for each option of each item, concatenated."""
        raise NotImplementedError

    def forward(self, items: Sequence[Item]) -> Tensor:
        """Return the mean loss: by default, cross-entropy over each item's options."""
        return compute_choice_loss(self.score_options(items), items)

    def compute_validation_score(self, items: Sequence[Item]) -> float:
        """Return the score from 0 to 100, on labelled `items`, by which the best epoch is selected."""
        logits = self.compute_logits(
            [item.without_labels() for item in apply_setting(items, self.settings[0])]
        )
        picks = (
            item.options[int(row.argmax())].id in item.gold for item, row in zip(items, logits, strict=True)
        )
        return 100 * sum(picks) / len(items)

    def finalize(self, train: Sequence[Item], validation: Sequence[Item]) -> None:
        """Prepare for inference. It is called once, with the best epoch's weights, before they are saved."""

    def store_senses(self, senses: Sequence[tuple[str, Option]], directory: Path) -> None:
        """Add to the checkpoint in `directory` whatever inference computes for a (target, option) alone."""

    def save_inference_data(self, directory: Path) -> None:
        """Write to a checkpoint directory whatever inference needs besides the weights."""

    def load_inference_data(self, directory: Path) -> None:
        """Read what `save_inference_data` wrote."""

    def cache_sense_vectors(self, directory: Path) -> None:
        """Store in `directory` whatever inference computes for a sense alone, for later processes."""

    def compute_metrics(self, items: Sequence[Item]) -> dict[str, float]:
        """Return the system's own metrics on labelled `items`, for the run record."""
        return {}

    def compute_logits(
        self, items: Sequence[Item], advance: Callable[[int], None] | None = None
    ) -> list[Tensor]:
        """Return each item's final logits, on the CPU. `advance` is called with the size of each batch."""
        return self.calibrate_scores(items, self._score_in_batches(items, advance)) if items else []

    def compute_passage_logits(self, passages: Sequence[Sequence[Item]]) -> list[Tensor]:
        """Return the logits of all items. A passage's items share a text, which may be encoded once."""
        return self.compute_logits([item for passage in passages for item in passage])

    def calibrate_scores(self, items: Sequence[Item], scores: Tensor) -> list[Tensor]:
        """Return each item's final logits, given the result of `score_options` on the CPU."""
        if not scores.isfinite().all():
            raise NonFiniteError("The network's logits are not finite. Train it with a lower learning_rate.")
        return _split_by_item(scores, items)

    def get_encoders(self) -> dict[str, Encoder]:
        return {name: child for name, child in self.named_children() if isinstance(child, Encoder)}

    def create_label_embedding(self, width: int) -> nn.Embedding:
        """Return a zero vector for each label, and a constant one for unknown labels."""
        weights = torch.zeros(len(self.labels) + 1, width)
        return nn.Embedding(len(weights), width, padding_idx=len(self.labels), _weight=weights)

    def get_label_indexes(self, labels: Iterable[str | None]) -> Tensor:
        """Return each label's index in `self.labels`; an unknown label gets `len(self.labels)`."""
        return move_to_device([self._label_indexes.get(label, len(self.labels)) for label in labels])

    def get_context(self, item: Item) -> tuple[Text, Text | None]:
        """Return the window that pools the target, and the word's definition if the item has one."""
        if not item.spans:
            raise InputError(
                f"A trained network needs a target in a text, and item {item.id} is a whole question."
            )
        definition = item.word_definition and item.word_definition[: self.recipe.definition_length]
        return cut_window(item.text, item.spans, self.recipe.window), Text(definition) if definition else None

    @torch.no_grad()
    def _score_in_batches(
        self, items: Sequence[Item], advance: Callable[[int], None] | None = None
    ) -> Tensor:
        self.eval()
        rows: dict[int, list[float]] = {}  # not tensors: small ones that stay would fragment the heap
        for indexes in _batch_by_target(items):
            batch = [items[index] for index in indexes]
            scores = _split_by_item(self.score_options(batch).cpu(), batch)
            rows.update(zip(indexes, [row.tolist() for row in scores], strict=True))
            if advance:
                advance(len(batch))
        return torch.tensor([score for index in range(len(items)) for score in rows[index]])


class CalibratedNetwork(Network):
    """A ranker whose logits are corrected by a linear model fitted on validation.

    A sense with no training example is only ever a negative, so it is scored too low, and a few epochs make
    every score overconfident. The features are each member's logit, having no training example,
    log(1 + example count), and log(1 + the option's index).
    """

    # Above 1, `score_options` returns a column for each member of an ensemble.
    member_count: ClassVar[int] = 1
    examples: Tensor
    correction: Tensor

    def __init__(self, recipe: Recipe, load_encoder: EncoderLoader, labels: list[str]) -> None:
        super().__init__(recipe, load_encoder, labels)
        self.register_buffer("examples", torch.zeros(len(labels) + 1))
        self.register_buffer(
            "correction", torch.tensor([1 / self.member_count] * self.member_count + [0.0] * 3)
        )

    @classmethod
    def collect_labels(cls, train: Sequence[Item]) -> list[str]:
        return sorted(count_senses(train))

    def calibrate_scores(self, items: Sequence[Item], scores: Tensor) -> list[Tensor]:
        return super().calibrate_scores(
            items, (self._build_features(items, scores) * self.correction.cpu()).sum(1)
        )

    def finalize(self, train: Sequence[Item], validation: Sequence[Item]) -> None:
        if self.recipe.is_published:
            return
        counts = count_senses(train)
        self.examples[:-1] = torch.tensor([counts[label] for label in self.labels])
        features = self._build_features(validation, self._score_in_batches(validation)).double()
        initial_weights = self.correction.cpu().double()
        weights = initial_weights.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

        def compute_loss() -> Tensor:
            optimizer.zero_grad()
            penalty = _CALIBRATION_PENALTY * (weights - initial_weights).square().sum() / len(validation)
            loss = compute_choice_loss(features @ weights, validation) + penalty
            loss.backward()
            return loss

        optimizer.step(compute_loss)
        self.correction.copy_(weights.detach())

    def _build_features(self, items: Sequence[Item], scores: Tensor) -> Tensor:
        counts = self.examples[self.get_label_indexes(o.id for item in items for o in item.options)].cpu()
        indexes = torch.tensor([float(index) for item in items for index in range(len(item.options))])
        return torch.column_stack([scores, (counts == 0).float(), counts.log1p(), indexes.log1p()])


def _split_by_item(scores: Tensor, items: Sequence[Item]) -> list[Tensor]:
    return list(scores.split([len(item.options) for item in items]))


def get_item_indexes(items: Sequence[Item]) -> Tensor:
    """Return, for each option of each item, the item's index."""
    return move_to_device([index for index, item in enumerate(items) for _ in item.options])


def build_gold_mask(items: Sequence[Item], device: torch.device) -> Tensor:
    mask = torch.tensor([option.id in item.gold for item in items for option in item.options])
    return mask.to(device, non_blocking=True)


def compute_choice_loss(scores: Tensor, items: Sequence[Item]) -> Tensor:
    """Return the mean cross-entropy over each item's options. Where several are gold, any of them counts."""
    mask, indexes = build_padding_mask([len(item.options) for item in items], scores.device)

    def sum_options(logits: Tensor) -> Tensor:
        padded = logits.new_full((mask.numel(),), -torch.inf).index_copy(0, indexes, logits)
        return padded.view_as(mask).logsumexp(1)

    gold_scores = scores.masked_fill(~build_gold_mask(items, scores.device), -torch.inf)
    return (sum_options(scores) - sum_options(gold_scores)).mean()


def _batch_by_target(items: Sequence[Item]) -> Iterator[list[int]]:
    """Yield indexes into `items`. A target's items stay together, so its definitions are encoded once."""
    batch: list[int] = []
    order = sorted(range(len(items)), key=lambda index: items[index].target)
    for _, indexes in groupby(order, key=lambda index: items[index].target):
        for index in indexes:
            batch.append(index)
            if len(batch) == 4 * SCORING_BATCH_SIZE:
                yield batch
                batch = []
        if len(batch) >= SCORING_BATCH_SIZE:
            yield batch
            batch = []
    if batch:
        yield batch
