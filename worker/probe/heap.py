"""The process's memory: how glibc hands it out, and how much of it is resident."""

from __future__ import annotations

import ctypes
import random
import re
import resource
from pathlib import Path

# From <malloc.h>.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_PERTURB = -1, -3, -4, -6
OWN_MAPPING_BYTES = 64 * 2**10
HEADROOM_BYTES, PIECE_BYTES = 128 * 2**20, 16 * 2**10
KEPT_BYTES = 256 * 2**20  # of a held heap, from one case to the next

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_GLIBC = hasattr(_libc, "gnu_get_libc_version")
_grown = False
_held_from: int | None = None  # the resident bytes at which holding began
_ballast: list[int] = []


def hold() -> None:
    """Never give freed memory back to the system.

    By default the heap grows and shrinks with each call in some processes and not in others, and
    the page faults make one case several times slower, whatever the build.
    """
    global _held_from
    _mallopt(M_MMAP_MAX, 0)
    _mallopt(M_TRIM_THRESHOLD, -1)
    if _held_from is None and _GLIBC:
        _held_from = _status("VmRSS")


def shift(seed: int) -> None:
    """Move where tensors will lie, so that no placement favours one build in every set-up.

    Small pieces change their alignment. Large ones move them to other pages of a held heap, whose
    physical addresses decide which of them collide in the cache.
    """
    dice = random.Random(seed)
    powers = [dice.uniform(9, 16) for _ in range(16)]
    if _held_from is not None:
        powers += [dice.uniform(16, 20) for _ in range(dice.randrange(64))]
    _ballast.extend(_libc.malloc(int(2**power)) for power in powers)


def release() -> None:
    """After a set-up. A held heap keeps its pages while they are few: new ones are slow to get."""
    while _ballast:
        _libc.free(ctypes.c_void_p(_ballast.pop()))
    if _held_from is None or _status("VmRSS") - _held_from > KEPT_BYTES:
        give_back()


def follow_use() -> None:
    """Give every freed tensor back at once, so that resident memory is memory in use."""
    _mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_BYTES)


def scribble(on: bool) -> None:
    """Fill new allocations, so that a result which holds uninitialised memory shows it."""
    _mallopt(M_PERTURB, 0xB5 if on else 0)


def grow() -> None:
    """Touch and free much of the heap, unless it still has those pages.

    Under the profiler tensors keep landing in new places, and the page faults would be charged to
    whichever op happens to allocate. Small pieces reach the heap's holes as well as its end.
    """
    global _grown
    if not _grown:
        _grown = touch(HEADROOM_BYTES)


def touch(count: int) -> bool:
    """So many bytes of the heap, which are then free again."""
    return bool([b"\1" * PIECE_BYTES for _ in range(count // PIECE_BYTES)])


def give_back() -> None:
    global _grown, _held_from
    _grown, _held_from = False, None
    if _GLIBC:
        _libc.malloc_trim(0)


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def restart_peak() -> int | None:
    """Make the present the peak, and return it in bytes; None where the system cannot."""
    give_back()
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _status("VmRSS")


def peak_since(resident_bytes: int | None) -> int | None:
    return None if resident_bytes is None else max(0, _status("VmHWM") - resident_bytes)


def anonymous() -> int:
    return _status("RssAnon")


def own_peak() -> int:
    """Without the files that are mapped, which are mostly torch's code."""
    return _status("VmHWM") - _status("RssFile")


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found.group(1)) * 1024 if found else 0


def _mallopt(parameter: int, value: int) -> None:
    if _GLIBC:
        _libc.mallopt(parameter, value)
