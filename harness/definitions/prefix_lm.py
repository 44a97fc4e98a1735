"""A BERT encoder as a character-level prefix language model that can copy from its source.

A sequence is the source, the target, and one [MASK] for each character to predict. The source attends to
itself. A target character and its [MASK] share a position, and each attends to itself, the source and the
earlier target characters. So every prediction is the masked prediction that BERT was pretrained on.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, scaled_dot_product_attention

TOP_K = 32  # sampling considers this many tokens at each step
_COPY_WIDTH = 64
_CONTINUATION_SCALE = 4.0  # so that one weight can move as far as a logit must
# Not cuDNN's kernel, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# Takes a layer's index, its padded queries, keys and values stacked, and the dropout.
type _Attend = Callable[[int, Tensor, float], Tensor]


class _Batch(NamedTuple):
    """Padded sequences, with a row for each."""

    ids: Tensor
    previous_ids: Tensor  # of the character before each position
    positions: Tensor
    is_source: Tensor


class _DecodingCache:
    """Each layer's keys and values while sampling. A source's are stored once, for all its rows."""

    def __init__(self, sources: list[Tensor], is_source: Tensor) -> None:
        self._sources, self._is_source = sources, is_source
        self._targets = [states[:, :, :, :0] for states in sources]

    def select_rows(self, parents: Tensor, row_sources: Tensor) -> None:
        """Continue the rows `parents`, whose sources are `row_sources`, in ascending order."""
        self._targets = [states.index_select(1, parents) for states in self._targets]
        first_rows = torch.searchsorted(row_sources, row_sources)
        ranks = torch.arange(len(row_sources), device=row_sources.device) - first_rows
        self._slots, self._slot_count = (row_sources, ranks), int(ranks.max()) + 1

    def attend(self, layer_index: int, heads: Tensor, _: float) -> Tensor:
        """Attend from each row's new character and [MASK], and store the character's key and value."""
        query = heads[0] / heads.shape[-1] ** 0.5
        key, value = states = torch.cat([self._targets[layer_index], heads[1:]], 3)
        self._targets[layer_index] = states[:, :, :, :-1]
        source_key, source_value = self._sources[layer_index]
        source_scores = self._multiply_by_source(query, source_key.mT)
        source_scores.masked_fill_(~self._is_source[self._slots[0], None, None], -torch.inf)
        scores = torch.cat([source_scores, query @ key.mT], 3)
        scores[:, :, 0, -1] = -torch.inf  # the character does not attend to the [MASK]
        weights = scores.softmax(3, dtype=value.dtype)
        source_length = source_key.shape[2]
        attended: Tensor = weights[..., source_length:] @ value
        return attended + self._multiply_by_source(weights[..., :source_length], source_value)

    def _multiply_by_source(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiply each of `rows` by its source's matrices, in one product for each source and head."""
        sources, ranks = self._slots
        grouped = rows.new_zeros(*matrices.shape[:2], self._slot_count, *rows.shape[2:])
        grouped[sources, :, ranks] = rows
        products: Tensor = grouped.flatten(2, 3) @ matrices
        return products.view(*grouped.shape[:-1], -1)[sources, :, ranks]


class PrefixLanguageModel(nn.Module):
    """The added layers. Each method takes the encoder's `model`, which the checkpoint stores apart."""

    def __init__(self, config: Any, tokenizer: Any) -> None:
        super().__init__()
        width = config.hidden_size
        self.previous_projection = nn.Parameter(torch.zeros(width, width))
        self.transform = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.copy_query = nn.Linear(width, _COPY_WIDTH)
        self.copy_key = nn.Linear(width, _COPY_WIDTH)
        self.continuation_weight = nn.Parameter(torch.tensor(0.5))  # for copying on from the last character
        self._ids = {token: index for token, index in tokenizer.get_vocab().items() if len(token) == 1}
        self._characters = {index: token for token, index in self._ids.items()}
        self._start_id, self._end_id = tokenizer.cls_token_id, tokenizer.sep_token_id
        self._mask_id, self._unknown_id = tokenizer.mask_token_id, tokenizer.unk_token_id

    def copy_pretrained_head(self, predictions: Any) -> None:
        """Start the output layers from `predictions`, the head of a BERT masked language model."""
        self.transform[0].load_state_dict(predictions.transform.dense.state_dict())
        self.transform[2].load_state_dict(predictions.transform.LayerNorm.state_dict())
        self.output_bias.data.copy_(predictions.bias)

    def compute_losses(
        self, model: Any, sources: Sequence[str], targets: Sequence[str], max_length: int
    ) -> Tensor:
        """Return the negative log-likelihood of each character and each end of `targets`."""
        labels = [[*self._encode_text(target), self._end_id][:max_length] for target in targets]
        hidden, batch, masks = self._run_sequences(model, sources, [row[:-1] for row in labels])
        copy_scores = (self.copy_query(hidden) @ self.copy_key(hidden).mT)[masks]
        probabilities = self._compute_probabilities(
            model, hidden[masks], copy_scores, batch, masks[0], batch.previous_ids[masks]
        )
        expected = torch.tensor([label for row in labels for label in row]).to(
            hidden.device, non_blocking=True
        )
        return -probabilities.gather(1, expected[:, None])[:, 0].clamp_min(1e-12).log()

    @torch.no_grad()
    def sample_texts(
        self, model: Any, sources: Sequence[str], draws: Tensor, temperature: float
    ) -> list[list[str]]:
        """Return a text for each source and each row of `draws`, which holds a uniform number for each step.

        Samples with the same prefix share one row of the batch, and finished ones leave it.
        """
        sample_count, max_length = draws.shape
        source_states: list[Tensor] = []
        hidden, batch, masks = self._run_sequences(model, sources, [[] for _ in sources], source_states)
        cache, source_lengths = _DecodingCache(source_states, batch.is_source), batch.is_source.sum(1)
        copy_keys, hidden, last_ids = self.copy_key(hidden), hidden[masks], batch.previous_ids[masks]
        is_writable = torch.zeros_like(self.output_bias)
        is_writable[[*self._characters, self._end_id]] = 1
        tokens = last_ids.new_full((len(sources) * sample_count, max_length), self._end_id)
        samples = torch.arange(len(tokens), device=tokens.device)  # the unfinished ones
        sample_rows, row_sources = samples // sample_count, masks[0]
        for step in range(max_length):
            copy_scores = (copy_keys[row_sources] @ self.copy_query(hidden)[:, :, None])[:, :, 0]
            probabilities = self._compute_probabilities(
                model, hidden, copy_scores, batch, row_sources, last_ids
            )
            top = (probabilities * is_writable).topk(min(TOP_K, len(self._characters)))
            cumulative = (top.values.log() / temperature).softmax(1).cumsum(1)[sample_rows]
            ranks = (cumulative < draws[samples % sample_count, step, None] * cumulative[:, -1:]).sum(1)
            tokens[samples, step] = drawn = top.indices[sample_rows, ranks]
            unfinished = (drawn != self._end_id).nonzero()[:, 0]
            if not len(unfinished) or step + 1 == max_length:
                break
            samples, prefixes = samples[unfinished], (sample_rows * len(is_writable) + drawn)[unfinished]
            prefixes, sample_rows = prefixes.unique(return_inverse=True)
            parents = prefixes // len(is_writable)
            last_pairs = torch.stack([last_ids[parents], prefixes % len(is_writable)], 1)
            row_sources, last_ids = row_sources[parents], last_pairs[:, 1]
            cache.select_rows(parents, row_sources)
            hidden = self._run_step(model, last_pairs, source_lengths[row_sources] + step, cache)
        texts = ["".join(self._characters.get(token, "") for token in row) for row in tokens.tolist()]
        return [texts[start : start + sample_count] for start in range(0, len(texts), sample_count)]

    def _encode_text(self, text: str) -> list[int]:
        return [self._ids.get(character, self._unknown_id) for character in text]

    def _run_sequences(
        self,
        model: Any,
        sources: Sequence[str],
        targets: Sequence[list[int]],
        states: list[Tensor] | None = None,
    ) -> tuple[Tensor, _Batch, tuple[Tensor, Tensor]]:
        """Return the padded top states, the batch, and the rows and columns of its [MASK] tokens.

        `states` gains each layer's keys and values.
        """
        prefixes = [[self._start_id, *self._encode_text(source), self._end_id] for source in sources]
        lengths = [
            len(prefix) + 2 * len(target) + 1 for prefix, target in zip(prefixes, targets, strict=True)
        ]
        # A step is 0 in the source, counts from 1 in the target and again in the masks, and is -1 in padding.
        ids, steps = (
            np.zeros((len(sources), max(lengths)), np.int64),
            np.full((len(sources), max(lengths)), -1),
        )
        for row, (prefix, target, length) in enumerate(zip(prefixes, targets, lengths, strict=True)):
            ids[row, :length] = prefix + target + [self._mask_id] * (len(target) + 1)
            steps[row, :length] = [0] * len(prefix) + [*range(1, len(target) + 1), *range(1, len(target) + 2)]
        positions = np.where(
            steps > 0, (steps == 0).sum(1, keepdims=True) + steps - 1, np.arange(ids.shape[1])
        )
        previous_ids = np.take_along_axis(ids, (positions - 1).clip(0), 1)
        arrays = (
            ids,
            previous_ids,
            positions,
            steps,
            np.flatnonzero(steps >= 0),
            *np.nonzero(ids == self._mask_id),
        )
        *fields, step, indexes, rows, columns = (
            torch.from_numpy(array).to(self.output_bias.device, non_blocking=True) for array in arrays
        )
        batch = _Batch._make([*fields, step == 0])
        is_key = (step >= 0) & (batch.ids != self._mask_id)
        mask = is_key[:, None] & (step[:, None] < step.clamp_min(1)[:, :, None])
        mask |= torch.eye(ids.shape[1], dtype=torch.bool, device=mask.device)

        def attend(_: int, heads: Tensor, dropout: float) -> Tensor:
            if states is not None:
                states.append(heads[1:].contiguous())
            query, key, value = heads.unbind()
            with sdpa_kernel(_ATTENTION_KERNELS):
                return scaled_dot_product_attention(query, key, value, mask[:, None], dropout)

        return self._run_layers(model, batch, indexes, attend), batch, (rows, columns)

    def _run_step(self, model: Any, last_pairs: Tensor, position: Tensor, cache: _DecodingCache) -> Tensor:
        """Append the last id of each of `last_pairs` at `position`; return the next [MASK]'s state."""
        ids = torch.stack([last_pairs[:, 1], torch.full_like(last_pairs[:, 1], self._mask_id)], 1)
        positions = torch.stack([position, position + 1], 1)
        batch = _Batch(ids, last_pairs, positions, torch.zeros_like(ids, dtype=torch.bool))
        return self._run_layers(model, batch, torch.arange(ids.numel(), device=ids.device), cache.attend)[
            :, 1
        ]

    def _run_layers(self, model: Any, batch: _Batch, indexes: Tensor, attend: _Attend) -> Tensor:
        """Return the padded top states. All but attention runs on the unpadded tokens `indexes`."""
        shape = batch.ids.shape

        def pad_rows(rows: Tensor) -> Tensor:
            return rows.new_zeros(shape.numel(), rows.shape[1]).index_copy_(0, indexes, rows).view(*shape, -1)

        ids, previous_ids, positions, is_source = (field.flatten()[indexes][None] for field in batch)
        own, previous = model.get_input_embeddings()(torch.stack([ids, previous_ids]))
        hidden = model.embeddings(
            inputs_embeds=own + previous @ self.previous_projection,
            token_type_ids=(~is_source).long(),
            position_ids=positions,
        )[0]
        for index, layer in enumerate(model.encoder.layer):
            attention = layer.attention.self
            projections = torch.cat(
                [part(hidden) for part in (attention.query, attention.key, attention.value)], 1
            )
            heads = (
                pad_rows(projections)
                .view(*shape, 3, attention.num_attention_heads, -1)
                .permute(2, 0, 3, 1, 4)
            )
            # With dropout, a CPU has no fused kernel.
            dropout = attention.dropout.p if attention.training and not hidden.is_cpu else 0.0
            attended = attend(index, heads, dropout).transpose(1, 2)
            attended = attended.reshape(shape.numel(), -1).index_select(0, indexes)
            hidden = layer.attention.output(attended, hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return pad_rows(hidden)

    def _compute_probabilities(
        self, model: Any, hidden: Tensor, copy_scores: Tensor, batch: _Batch, rows: Tensor, last_ids: Tensor
    ) -> Tensor:
        """Return one softmax over the vocabulary and the sources at `rows` of `batch`, summed by token."""
        logits = linear(self.transform(hidden), model.get_input_embeddings().weight, self.output_bias).float()
        is_continuation = batch.previous_ids[rows] == last_ids[:, None]
        copy_logits = (
            copy_scores / _COPY_WIDTH**0.5 + is_continuation * self.continuation_weight * _CONTINUATION_SCALE
        )
        joint = torch.cat([logits, copy_logits.masked_fill(~batch.is_source[rows], -torch.inf)], 1).softmax(1)
        generated, copied = torch.split(joint, [logits.shape[1], copy_logits.shape[1]], 1)
        return generated.scatter_add(1, batch.ids[rows], copied)
