"""The output of constant weights for each input, on disk, so that all runs compute it once."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from diskcache import Cache, Timeout
from torch import Tensor

from harness.console import print_status
from harness.models.tokens import Tokens

FORMAT = 1
SIZE_LIMIT = 8 * 2**30  # beyond this, the oldest entries are evicted


class TensorCache:
    """Keys hash `weights` and an input, whose value is a matrix of `count_rows(input)` rows."""

    def __init__(
        self,
        directory: Path,
        weights: Iterable[Tensor],
        dtype: torch.dtype,
        width: int,
        count_rows: Callable[[Tokens], int] = lambda tokens: len(tokens.ids),
    ) -> None:
        self._directory = directory
        self._weights = list(weights)
        self._dtype = dtype
        self._width = width
        self._count_rows = count_rows
        self._is_enabled = True

    def load_rows(self, inputs: Sequence[Tokens], compute: Callable[[list[Tokens]], Tensor]) -> Tensor:
        """Return the rows of all `inputs`, calling `compute` for those that are not stored."""
        if self._is_enabled:
            try:
                return self._load_or_compute(inputs, compute)
            except (OSError, sqlite3.Error, Timeout) as error:
                self._is_enabled = False
                print_status(f"Cannot use the cache in {self._directory} ({error}); continuing without it.")
        return compute(list(inputs))

    def _load_or_compute(self, inputs: Sequence[Tokens], compute: Callable[[list[Tokens]], Tensor]) -> Tensor:
        keys = [hashlib.sha256(f"{self._key_prefix}{t.ids}{t.segments}".encode()).hexdigest() for t in inputs]
        values = {key: self._store.get(key) for key in keys}
        missing = {key: tokens for key, tokens in zip(keys, inputs, strict=True) if values[key] is None}
        if missing:
            computed = compute(list(missing.values())).split(list(map(self._count_rows, missing.values())))
            with self._store.transact():
                for key, rows in zip(missing, computed, strict=True):
                    self._store[key] = values[key] = _convert_to_bytes(rows)
        joined = bytearray().join(values[key] for key in keys)
        return torch.frombuffer(joined, dtype=self._dtype).view(-1, self._width)

    @cached_property
    def _key_prefix(self) -> str:
        fingerprint = hashlib.sha256(f"{FORMAT} {self._dtype}".encode())
        for weight in self._weights:
            fingerprint.update(_convert_to_bytes(weight))
        return fingerprint.hexdigest()

    @cached_property
    def _store(self) -> Cache:
        # Values are stored in SQLite itself, whose transactions survive a kill.
        return Cache(str(self._directory), size_limit=SIZE_LIMIT, disk_min_file_size=2**30)


def _convert_to_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
