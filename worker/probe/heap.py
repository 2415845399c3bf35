"""This process's memory: how glibc hands it out, and how much of it is resident."""

from __future__ import annotations

import ctypes
import random
import re
import resource
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_PERTURB = -1, -3, -4, -6  # from <malloc.h>
HEADROOM_BYTES = 128 * 2**20  # the free pages that a profile needs to run without page faults
MAX_HELD_BYTES = 256 * 2**20  # new pages are slow to get, so this many stay for the next case


class _MallocInfo(ctypes.Structure):
    """The `struct mallinfo2` of <malloc.h>."""

    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")
if _HAS_MALLOC_INFO := hasattr(_libc, "mallinfo2"):  # from glibc 2.33
    _libc.mallinfo2.restype = _MallocInfo
_has_headroom = False
_bytes_before_hold: int | None = None  # None while the heap is not held
_padding: list[int] = []  # addresses from malloc


def hold() -> None:
    """Stop giving freed memory back to the system.

    By default the heap grows and shrinks with each call in some processes and not in others, and
    the page faults make one case several times slower, whatever the build.
    """
    global _bytes_before_hold
    _mallopt(M_MMAP_MAX, 0)
    _mallopt(M_TRIM_THRESHOLD, -1)
    if _bytes_before_hold is None and _IS_GLIBC:
        _bytes_before_hold = _status_bytes("VmRSS")


def shuffle(seed: int) -> None:
    """Allocate random padding, so that no placement of tensors favours one build in every set-up.

    Small pieces change their alignment. Large ones move them to other pages of a held heap, whose
    physical addresses decide which of them collide in the cache.
    """
    rng = random.Random(seed)
    powers = [rng.uniform(9, 16) for _ in range(16)]
    if _bytes_before_hold is not None:
        powers += [rng.uniform(16, 20) for _ in range(rng.randrange(64))]
    _padding.extend(_libc.malloc(int(2**power)) for power in powers)


def release() -> None:
    """Free the padding, and trim the heap unless it is held and still small."""
    while _padding:
        _libc.free(ctypes.c_void_p(_padding.pop()))
    if _bytes_before_hold is None or _status_bytes("VmRSS") - _bytes_before_hold > MAX_HELD_BYTES:
        trim()


def trim() -> None:
    """Give all free pages back to the system."""
    global _has_headroom, _bytes_before_hold
    _has_headroom, _bytes_before_hold = False, None
    if _IS_GLIBC:
        _libc.malloc_trim(0)


def unmap_on_free() -> None:
    """Give each freed tensor of 64 KiB or more back at once, so resident memory is that in use."""
    _mallopt(M_MMAP_THRESHOLD, 64 * 2**10)


def poison_allocations(enabled: bool) -> None:
    """Fill new allocations with a pattern, so that uninitialised memory shows in a result."""
    _mallopt(M_PERTURB, 0xB5 if enabled else 0)


def prefault(size_bytes: int) -> None:
    """Write to this much of the heap and free it, so that its next use takes no page faults."""
    piece_bytes = 16 * 2**10  # small pieces reach the heap's holes as well as its end
    [b"\1" * piece_bytes for _ in range(size_bytes // piece_bytes)]


def prefault_for_profiler() -> None:
    """Make headroom, since profiled tensors land in ever new places and an op pays the faults."""
    global _has_headroom
    if not _has_headroom:
        prefault(HEADROOM_BYTES)
        _has_headroom = True


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def reset_peak() -> int | None:
    """Reset the peak to the bytes now resident, and return them. None if the system cannot."""
    trim()
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _status_bytes("VmRSS")


def peak_above(resident_bytes: int | None) -> int | None:
    return None if resident_bytes is None else max(0, _status_bytes("VmHWM") - resident_bytes)


def peak_without_files() -> int:
    """Return the peak of resident bytes less the mapped files, which are mostly torch's code."""
    return _status_bytes("VmHWM") - _status_bytes("RssFile")


def anonymous_bytes() -> int:
    return _status_bytes("RssAnon")


def allocated_bytes() -> int:
    """Return what malloc has handed out, without a held heap's holes. Else the resident bytes."""
    if not _HAS_MALLOC_INFO:
        return anonymous_bytes()
    info = _libc.mallinfo2()
    return int(info.uordblks + info.hblkhd)


def _status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(match.group(1)) * 1024 if match else 0


def _mallopt(parameter: int, value: int) -> None:
    if _IS_GLIBC:
        _libc.mallopt(parameter, value)
