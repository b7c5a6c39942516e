"""Random access to the files of one split."""

import contextlib
import functools
import os
import pathlib
import threading
import weakref
from typing import Any

import numpy as np

from ruda_jax.data import layout, records
from ruda_jax.errors import UserError

# Systems commonly allow a process 1,024 open files. Threads can share one only through `pread`,
# which Windows lacks.
_MOST_OPEN_SHARDS = 240 if hasattr(os, "pread") else 0
_ADVICE = "Restore it, or prepare the dataset again."


def shard_names(split: str, entry: dict[str, Any]) -> list[str]:
    count = len(entry["shard_lengths"])
    return [layout.shard_name(split, index, count) for index in range(count)]


def _holds_labels(dtype: np.dtype) -> bool:
    names = [(name, f"S{dtype[name].itemsize}") for name in ("id", "subject")]
    pairs = [(name, "<f4", (2,)) for name in layout.LABELS]
    return dtype in (np.dtype([*names, *pairs[:2]]), np.dtype([*names, *pairs]))


class SplitReader:
    """Reads verified records from a local folder. Thread-safe; a pickled one reopens its files.

    Args:
      entry: the split's part of the manifest.
    """

    def __init__(self, folder: pathlib.Path, split: str, entry: dict[str, Any]) -> None:
        self.folder, self.split, self.entry = folder, split, entry
        self._shards = [str(folder / name) for name in shard_names(split, entry)]
        if len(self._shards) != len(entry["shard_bytes"]):
            raise UserError(f"{folder / layout.MANIFEST} is damaged. {_ADVICE}")
        for shard, size in zip(self._shards, entry["shard_bytes"], strict=True):
            if not os.path.exists(shard):
                raise UserError(f"{shard} is missing. {_ADVICE}")
            if (actual := os.path.getsize(shard)) != size:
                raise UserError(f"{shard} has {actual:,} bytes instead of {size:,}. {_ADVICE}")
        self._offsets = self._map(layout.offsets_name(split))
        self._descriptors: dict[int, int] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitReader, (self.folder, self.split, self.entry)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each record's id, subject, gaze and head_pose, as a structured array."""
        return self._map(layout.labels_name(self.split), self.entry["labels_digest"])

    def features(self, row: int) -> Any:
        """A record's map from names to `Feature` messages."""
        shard, length, offset = self._offsets.item(row)
        if shard >= len(self._shards) or offset + length > self.entry["shard_bytes"][shard]:
            raise UserError(
                f"{self.folder / layout.offsets_name(self.split)} is damaged. {_ADVICE}"
            )
        features = records.decode(self._read(shard, length, offset))
        if features is None:
            position = row - sum(self.entry["shard_lengths"][:shard])
            raise UserError(
                f"record {position} of {self._shards[shard]}, at byte {offset}, is damaged. "
                + _ADVICE
            )
        return features

    def _read(self, shard: int, length: int, offset: int) -> bytes:
        if shard not in self._descriptors:
            with self._lock:
                if shard not in self._descriptors and len(self._descriptors) < _MOST_OPEN_SHARDS:
                    self._descriptors[shard] = os.open(self._shards[shard], os.O_RDONLY)
                    weakref.finalize(self, os.close, self._descriptors[shard])
        if shard in self._descriptors:
            return os.pread(self._descriptors[shard], length, offset)
        with open(self._shards[shard], "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(length)

    def _map(self, name: str, digest: str | None = None) -> np.ndarray:
        path = self.folder / name
        with contextlib.suppress(Exception):  # NumPy parses a header as Python, with any error.
            table = np.asarray(np.load(path, mmap_mode="r"))
            intact = table.dtype == layout.OFFSETS
            if digest:  # It covers the bytes, but not the header that says what they are.
                intact = digest == layout.digest(table) and _holds_labels(table.dtype)
            if intact and table.shape == (self.entry["count"],):
                return table
        raise UserError(f"{path} is missing or damaged. {_ADVICE}")
