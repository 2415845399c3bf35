"""Sizes on disk, with a file that has several hard links counted once."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ByteSize

from torchtrend.worker.environments.layout import Layout

_BLOCK_BYTES = 512  # the unit of st_blocks


def file_sizes(folder: Path) -> dict[int, int]:
    """Bytes by inode. Files may come and go meanwhile."""
    sizes = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                sizes[status.st_ino] = status.st_blocks * _BLOCK_BYTES
    return sizes


def total_bytes(folders: Iterable[Path], tick: Callable[[], None] = lambda: None) -> int:
    sizes: dict[int, int] = {}
    for folder in folders:
        tick()
        sizes |= file_sizes(folder)
    return sum(sizes.values())


def used_bytes(layout: Layout, tick: Callable[[], None] = lambda: None) -> int:
    """What counts against the cap."""
    return total_bytes([*layout.environments.glob("*"), layout.uv_cache, layout.bytecode], tick)


def format_bytes(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
