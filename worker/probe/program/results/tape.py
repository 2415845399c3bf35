"""The values of one process of the reference run, on disk, for the other runs to read.

A tape is two files. The index has a line of JSON for each observation, and the other file has the
bytes of its tensors. Both are written as the program runs, since a server is killed in the end.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
from pathlib import Path
from typing import Any, Iterable

import torch

# The tape may take a share of the free disk, up to a limit. After that it holds only samples.
DISK_SHARE, MAX_BYTES = 0.25, 8 * 2**30
SAMPLED_ELEMENTS = 1024


def open_log(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def append(log: int, entry: object) -> None:
    os.write(log, json.dumps(entry).encode() + b"\n")


def sample(tensor: Any, stride: int) -> Any:
    return tensor if stride == 1 else tensor.reshape(-1)[::stride]


class Writer:
    def __init__(self, stem: Path) -> None:
        self.size = 0
        self._max_bytes = min(MAX_BYTES, DISK_SHARE * shutil.disk_usage(stem.parent).free)
        self._index = open_log(stem.with_suffix(".index"))
        self._bytes = stem.with_suffix(".bytes").open("ab")

    @property
    def is_full(self) -> bool:
        return self.size >= self._max_bytes

    def write(self, entry: dict[str, Any], leaves: Iterable[tuple[str, Any]]) -> None:
        places = {path: self._write_tensor(tensor) for path, tensor in leaves}
        if places:  # or it would pass for something that was compared
            self._bytes.flush()
            append(self._index, {**entry, "leaves": places})

    def _write_tensor(self, tensor: Any) -> list[Any]:
        """Return the tensor's offset, dtype, shape, and the stride at which it is sampled."""
        stride = max(1, tensor.numel() // SAMPLED_ELEMENTS) | 1 if self.is_full else 1
        place = [self.size, str(tensor.dtype), list(tensor.shape), stride]
        dense = sample(tensor, stride).cpu().resolve_conj().resolve_neg().contiguous()
        self.size += self._bytes.write(_memory_of(dense))
        return place


class Reader:
    def __init__(self, stem: Path) -> None:
        self.entries: dict[str, dict[str, Any]] = {}  # by key
        if (index := stem.with_suffix(".index")).exists():
            lines = index.read_text().split("\n")[:-1]  # the last is empty, or was cut off
            self.entries = {entry["key"]: entry for entry in map(json.loads, lines)}
            self._bytes = stem.with_suffix(".bytes").open("rb")

    def read(self, place: list[Any]) -> Any:
        offset, dtype, shape, stride = place
        shape = shape if stride == 1 else [-(-torch.Size(shape).numel() // stride)]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype[len("torch.") :]), device="cpu")
        self._bytes.seek(offset)
        self._bytes.readinto(_memory_of(tensor))
        return tensor


def _memory_of(tensor: Any) -> Any:
    """Return the bytes of a contiguous tensor, with no copy and no need for NumPy."""
    size = tensor.numel() * tensor.element_size()
    return (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else bytearray()
