"""Sizes on disk, with a file that has several hard links counted once."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ByteSize

from torchtrend.worker.environments.commands import TICK_SECONDS
from torchtrend.worker.environments.layout import Layout


def file_sizes(folder: Path, tick: Callable[[], None] = lambda: None) -> dict[int, int]:
    """Return the bytes used by each inode under the folder. Files may come and go meanwhile."""
    sizes = {}
    next_tick = 0.0
    for parent, folders, files in os.walk(folder):
        if time.monotonic() >= next_tick:
            tick()
            next_tick = time.monotonic() + TICK_SECONDS
        for name in (*folders, *files):
            with suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                sizes[status.st_ino] = status.st_blocks * 512  # the unit of st_blocks
    return sizes


def total_bytes(folders: Iterable[Path], tick: Callable[[], None] = lambda: None) -> int:
    sizes: dict[int, int] = {}
    for folder in folders:
        sizes |= file_sizes(folder, tick)
    return sum(sizes.values())


def used_bytes(layout: Layout, tick: Callable[[], None] = lambda: None) -> int:
    """Return the size of the environments and caches, which TORCHTREND_ENVS_MAX_SIZE limits."""
    return total_bytes([*layout.environments.glob("*"), layout.uv_cache, layout.bytecode], tick)


def format_bytes(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
