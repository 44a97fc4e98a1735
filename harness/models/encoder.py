"""A pretrained encoder that turns groups of token positions into vectors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from transformers import AutoModel, AutoTokenizer

from harness.devices import silence_transformers
from harness.errors import InputError
from harness.models import packed
from harness.models.device import get_device, get_precision
from harness.models.tensor_cache import TensorCache
from harness.models.tokens import Tokenizer, Tokens


class Encoder(nn.Module):
    def __init__(self, source: str, *, frozen_layers: int, dropout: float, map_unknown: bool = False) -> None:
        super().__init__()
        self.tokenizer, self.model = load_pretrained(source)
        tokenizer = Tokenizer(self.tokenizer, map_unknown=map_unknown)
        self.tokenize = tokenizer.tokenize
        self.max_length = tokenizer.max_length  # tokens in an input, besides the special ones
        config = self.model.config
        self.width: int = config.hidden_size
        self._dtype = get_precision()
        self._is_packed = config.model_type in packed.MODEL_TYPES
        self._cache: TensorCache | None = None
        # Empty for a model that does not keep its layers in one list.
        stacks = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        self._layers = next((list(stack) for stack in stacks if len(stack) == config.num_hidden_layers), [])
        self._frozen_count = max(min(frozen_layers, len(self._layers) - 1), 0)  # the top layer always learns
        self.depth: int = config.num_hidden_layers
        self.middle_depth = max(self._frozen_count, 2 * self.depth // 3)
        embeddings = getattr(self.model, "embeddings", None) or self.model.get_input_embeddings()
        self._frozen_modules = [embeddings, *self._layers[: self._frozen_count]] if self._frozen_count else []
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = dropout
        self.freeze_module(nn.ModuleList(self._frozen_modules))

    def freeze_module(self, module: nn.Module) -> None:
        """Stop training `module`, and cast its matrices once instead of at every call."""
        module.requires_grad_(False)
        for child in module.modules():
            if isinstance(child, nn.Linear):
                child.to(self._dtype)

    def get_trainable_weights(self) -> list[tuple[Tensor, int]]:
        """Return each weight that learns, with the number of layers above it."""
        depths = {
            id(w): depth for depth, layer in enumerate(reversed(self._layers)) for w in layer.parameters()
        }
        return [(w, depths.get(id(w), len(self._layers))) for w in self.parameters() if w.requires_grad]

    def cache_frozen_layers(self, directory: Path) -> None:
        if self._is_packed and self._frozen_count and get_device().type == "cpu":
            weights = nn.ModuleList(self._frozen_modules).parameters()
            self._cache = TensorCache(directory, weights, self._dtype, self.width)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    def forward(self, inputs: Sequence[Tokens]) -> Tensor:
        """Return an fp32 row for each group of each input, in order."""
        return self.pool_layers({self.depth: inputs})[0]

    def pool_layers(self, inputs_by_depth: Mapping[int, Sequence[Tokens]]) -> list[Tensor]:
        """Return the rows of `forward` after each number of layers, from one pass.

        The depths ascend, from at least the frozen layers. Their inputs differ only in their groups.
        """
        first = next(iter(inputs_by_depth.values()))
        order = sorted(range(len(first)), key=lambda index: len(first[index].ids))
        ordered = [first[index] for index in order]
        starts = dict(zip(order, accumulate((len(t.ids) for t in ordered), initial=0), strict=False))
        rows_by_depth, poolings = {}, []
        for depth, inputs in inputs_by_depth.items():
            groups = [
                (starts[index], group) for index, tokens in enumerate(inputs) for group in tokens.groups
            ]
            rows, members = np.unique(
                [start + p for start, group in groups for p in group], return_inverse=True
            )
            rows_by_depth[depth] = move_to_device(rows)
            poolings.append((members, [len(group) for _, group in groups]))
        with torch.autocast(get_device().type, self._dtype, enabled=self._dtype != torch.float32):
            states = (self._run_packed if self._is_packed else self._run_padded)(ordered, rows_by_depth)
        return [
            _pool_rows(hidden.float(), *pooling) for hidden, pooling in zip(states, poolings, strict=True)
        ]

    def pool_input_embeddings(self, inputs: Sequence[Tokens]) -> Tensor:
        """Return the rows of `forward`, computed from the embedding table alone."""
        ids = [tokens.ids[position] for tokens in inputs for group in tokens.groups for position in group]
        sizes = [len(group) for tokens in inputs for group in tokens.groups]
        return _pool_rows(self.model.get_input_embeddings().weight, ids, sizes)

    def save_pretrained(self, directory: Path) -> None:
        with silence_transformers():
            self.model.save_pretrained(directory)
            self.tokenizer.save_pretrained(directory)

    def _run_padded(self, inputs: list[Tokens], rows_by_depth: dict[int, Tensor]) -> list[Tensor]:
        arguments, mask, indexes = self._pad_inputs(inputs)
        needs_middle = min(rows_by_depth) < self.depth
        output = self.model(**arguments, attention_mask=mask.long(), output_hidden_states=needs_middle)
        states = dict(enumerate(output.hidden_states or ())) | {self.depth: output.last_hidden_state}
        return [states[depth].flatten(0, 1)[indexes[rows]] for depth, rows in rows_by_depth.items()]

    def _run_packed(self, inputs: list[Tokens], rows_by_depth: dict[int, Tensor]) -> list[Tensor]:
        hidden = self._cache.load_rows(inputs, self._run_frozen) if self._cache else self._run_frozen(inputs)
        lengths, start, states = [len(tokens.ids) for tokens in inputs], self._frozen_count, []
        for depth, rows in rows_by_depth.items():
            if depth == self.depth:
                states.append(packed.run_layers(self._layers[start:], hidden, lengths, rows))
            else:
                hidden, start = packed.run_layers(self._layers[start:depth], hidden, lengths), depth
                states.append(hidden.index_select(0, rows))
        return states

    def _run_frozen(self, inputs: list[Tokens]) -> Tensor:
        arguments, _, indexes = self._pad_inputs(inputs)
        hidden = self.model.embeddings(**arguments).flatten(0, 1).index_select(0, indexes).to(self._dtype)
        return packed.run_layers(self._layers[: self._frozen_count], hidden, [len(t.ids) for t in inputs])

    def _pad_inputs(self, inputs: list[Tokens]) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the model's arguments, the mask of real tokens, and their indexes in the flattened batch."""
        mask, indexes = packed.build_padding_mask([len(tokens.ids) for tokens in inputs], get_device())

        def pad_values(values: list[int], padding_value: int) -> Tensor:
            padded = indexes.new_full((mask.numel(),), padding_value)
            return padded.index_copy_(0, indexes, move_to_device(values)).view_as(mask)

        ids = [token_id for tokens in inputs for token_id in tokens.ids]
        arguments = {"input_ids": pad_values(ids, self.tokenizer.pad_token_id or 0)}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            arguments["token_type_ids"] = pad_values([s for tokens in inputs for s in tokens.segments], 0)
        return arguments, mask, indexes


def move_to_device(values: Any) -> Tensor:
    """Return integers as a tensor on the device, without waiting for the device's queued work."""
    return torch.from_numpy(np.asarray(values, np.int64)).to(get_device(), non_blocking=True)


def _pool_rows(table: Tensor, members: Any, sizes: list[int]) -> Tensor:
    """Return the mean row of `table` for each run of `members`, whose lengths are `sizes`."""
    offsets = move_to_device([0, *accumulate(sizes[:-1])])
    return embedding_bag(move_to_device(members), table, offsets, mode="mean")


def load_pretrained(source: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. A complete download needs no network; a partial one resumes."""
    if snapshot := _find_snapshot(source):
        with suppress(InputError):
            return _load_and_validate(source, str(snapshot))
    return _load_and_validate(source, source)


def _find_snapshot(source: str) -> Path | None:
    """Return the directory of `source` in the hub's cache. A `.bin` model loaded by name contacts the hub."""
    if Path(source).is_dir():
        return None
    with suppress(ValueError):  # not a repository's name
        config_path = try_to_load_from_cache(source, "config.json")
        # None means never requested. A tokenizer loads without this file, but with other settings.
        if isinstance(config_path, str) and try_to_load_from_cache(source, "tokenizer_config.json"):
            return Path(config_path).parent
    return None


def _load_and_validate(source: str, location: str) -> tuple[Any, Any]:
    try:
        with silence_transformers():
            model, report = AutoModel.from_pretrained(
                location, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
            tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
    except Exception as error:  # the hub, the tokenizer and safetensors each have their own exception types
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"Cannot load the encoder {source}: {reason}") from None
    if model.config.is_encoder_decoder:
        raise InputError(f"{source} has a decoder. Name an encoder-only model, such as a BERT.")
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{source} has no tokenizer that gives offsets. Save one as its tokenizer.json.")
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise InputError(f"The encoder {source} lacks weights such as {missing[0]}.")
    if getattr(model, "pooler", None) is not None:
        model.pooler.requires_grad_(False)  # never used
    position_count = getattr(model.config, "max_position_embeddings", tokenizer.model_max_length)
    tokenizer.model_max_length = min(tokenizer.model_max_length, position_count - 2)  # RoBERTa reserves two
    return tokenizer, model
