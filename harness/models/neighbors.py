"""A nearest-neighbor classifier whose metric is learned by neighborhood components analysis."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize
from transformers import get_cosine_schedule_with_warmup

from harness.console import show_progress
from harness.data.items import Item, Option
from harness.files import write_atomically
from harness.models.examples import ExampleIndex, Examples
from harness.models.network import compute_choice_loss

EXAMPLES_FILE = "examples.json"
VECTORS_FILE = "examples.safetensors"

# Chosen on the validation splits of in_text and in_word.
_EPOCHS = 4  # the last has the task's own items alone
_BATCH_SIZE = 256
_PROJECTION_LEARNING_RATE = 1e-3
_METRIC_LEARNING_RATE = 2e-2
_WEIGHT_DECAY = 0.1
_DROPOUT = 0.2
_GLOSS_LOSS_WEIGHT = 0.5  # of ranking by the glosses alone, which is all that a sense without examples has

type EmbeddingFunction = Callable[[Sequence[Item], Sequence[tuple[str, Option]]], Tensor]


class _TrainingGroup(NamedTuple):
    """A `Comparison` of training items, with the rows of their vectors and of their columns' vectors."""

    items: list[Item]
    item_rows: list[int]
    column_rows: list[int]
    option_one_hot: Tensor
    features: Tensor
    is_excluded: Tensor

    def truncate_items(self, count: int) -> _TrainingGroup:
        return self._replace(
            items=self.items[:count],
            item_rows=self.item_rows[:count],
            features=self.features[:count],
            is_excluded=self.is_excluded[:count],
        )


class NeighborClassifier(nn.Module):
    """An option's logit is the log-sum-exp of an item's similarities to the option's examples and gloss.

    A similarity is the scaled cosine of two projected vectors, plus a weighted sum of `Comparison.features`.
    """

    def __init__(self, input_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(input_width, input_width // 4, bias=False)
        self.scale = nn.Parameter(torch.tensor(12.0))
        self.feature_weights = nn.Parameter(torch.tensor([1.0, 1.0, 1.0, 0.0, 2.0]))
        self._index = ExampleIndex(Examples([], [], {}, []))
        self._vectors = torch.empty(0, self.projection.out_features)  # of the examples, on the CPU

    def project_vectors(self, vectors: Tensor) -> Tensor:
        return normalize(self.projection(vectors))

    def score_options(self, items: Sequence[Item], targets: Tensor, glosses: Tensor) -> Tensor:
        """Return all options' logits, given a projected vector for each item and for each of its options."""
        item_glosses = glosses.split([len(item.options) for item in items])
        logits: dict[int, Tensor] = {}
        for indexes, examples, option_one_hot, features, *_ in self._index.compare_items(items):
            columns = torch.cat([self._vectors[examples].to(glosses), item_glosses[indexes[0]]])
            similarities = self._compute_similarities(targets[indexes], columns, features)
            logits.update(zip(indexes, _sum_by_option(similarities, option_one_hot), strict=True))
        return torch.cat([logits[index] for index in range(len(items))])

    def fit_items(self, train: Sequence[Item], extra: Sequence[Item], embed: EmbeddingFunction) -> None:
        """Store the items as examples and learn the metric. `embed` returns a row for each item and sense."""
        items = [*train, *extra]
        senses = dict.fromkeys((item.target, option) for item in items for option in item.options)
        sense_rows = {sense: row for row, sense in enumerate(senses, len(items))}
        inputs = embed(items, list(senses))
        self._index, example_rows = ExampleIndex.from_items(items)
        groups = []
        for comparison in self._index.compare_items(items):
            indexes, examples, option_one_hot, features, is_same_text, shares_character = comparison
            queries = [items[index] for index in indexes]
            rows = [example_rows[index] for index in examples]
            rows += [sense_rows[queries[0].target, option] for option in queries[0].options]
            # Like held-out items, only the task's sentences are compared with examples of the same word.
            is_task_sentence = [[i < len(train) and items[i].word_definition is None] for i in indexes]
            is_excluded = is_same_text | (shares_character & ~torch.tensor(is_task_sentence))
            groups.append(_TrainingGroup(queries, indexes, rows, option_one_hot, features, is_excluded))
        task_groups = [g.truncate_items(n) for g in groups if (n := bisect_left(g.item_rows, len(train)))]
        epochs = [*[groups] * (_EPOCHS - 1), task_groups]
        self._fit_metric([batch for epoch in epochs for batch in _batch_groups(epoch)], inputs)
        with torch.no_grad():
            self._vectors = self.project_vectors(inputs)[example_rows].half().cpu()

    def save_examples(self, directory: Path) -> None:
        write_atomically(directory / EXAMPLES_FILE, msgspec.json.encode(self._index.examples))
        save_file({"vectors": self._vectors}, directory / VECTORS_FILE)

    def load_examples(self, directory: Path) -> None:
        examples = msgspec.json.decode((directory / EXAMPLES_FILE).read_bytes(), type=Examples)
        self._index, self._vectors = ExampleIndex(examples), load_file(directory / VECTORS_FILE)["vectors"]
        if not len(self._vectors) == len(examples.senses) == len(examples.contexts):
            raise ValueError(f"{EXAMPLES_FILE} and {VECTORS_FILE} differ in their number of examples")

    def _compute_similarities(self, targets: Tensor, columns: Tensor, features: Tensor) -> Tensor:
        return self.scale * (targets @ columns.T) + features.to(targets) @ self.feature_weights

    def _fit_metric(self, batches: list[list[_TrainingGroup]], inputs: Tensor) -> None:
        optimizer = torch.optim.AdamW(
            [
                {"params": self.projection.parameters(), "weight_decay": _WEIGHT_DECAY},
                {
                    "params": [self.scale, self.feature_weights],
                    "weight_decay": 0.0,
                    "lr": _METRIC_LEARNING_RATE,
                },
            ],
            _PROJECTION_LEARNING_RATE,
            fused=True,
        )
        schedule = get_cosine_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
        with show_progress("Fitting the nearest-neighbor classifier", len(batches)) as progress:
            for batch in batches:
                self._compute_loss(batch, inputs).backward()
                nn.utils.clip_grad_norm_(self.projection.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                progress.advance()

    def _compute_loss(self, batch: list[_TrainingGroup], inputs: Tensor) -> Tensor:
        parts = [rows for group in batch for rows in (group.item_rows, group.column_rows)]
        unique_rows, indexes = torch.tensor([row for rows in parts for row in rows]).unique(
            return_inverse=True
        )
        # One dropout mask for the batch, so that both sides of a cosine keep the same dimensions.
        vectors = self.project_vectors(inputs[unique_rows] * dropout(torch.ones_like(inputs[0]), _DROPOUT))
        split = vectors.index_select(0, indexes.to(vectors.device)).split(list(map(len, parts)))
        logits, gloss_logits = [], []
        for group, targets, columns in zip(batch, split[::2], split[1::2], strict=True):
            similarities = self._compute_similarities(targets, columns, group.features)
            allowed = similarities.masked_fill(group.is_excluded.to(targets.device), -torch.inf)
            logits.append(_sum_by_option(allowed, group.option_one_hot).flatten())
            gloss_logits.append(similarities[:, -group.option_one_hot.shape[1] :].flatten())
        items = [item for group in batch for item in group.items]
        loss, gloss_loss = (
            compute_choice_loss(torch.cat(scores), items) for scores in (logits, gloss_logits)
        )
        return loss + _GLOSS_LOSS_WEIGHT * gloss_loss


def _sum_by_option(similarities: Tensor, option_one_hot: Tensor) -> Tensor:
    """Return the log-sum-exp of each option's columns."""
    maximum = similarities.detach().amax(1, keepdim=True)
    sums = (similarities - maximum).exp() @ option_one_hot.to(similarities)
    return sums.clamp(torch.finfo(sums.dtype).tiny).log() + maximum


def _batch_groups(groups: list[_TrainingGroup]) -> Iterator[list[_TrainingGroup]]:
    """Yield the groups in random order, in batches of at least `_BATCH_SIZE` items except for the last."""
    batch: list[_TrainingGroup] = []
    for index in torch.randperm(len(groups)).tolist():
        batch.append(groups[index])
        if sum(len(group.items) for group in batch) >= _BATCH_SIZE:
            yield batch
            batch = []
    if batch:
        yield batch
