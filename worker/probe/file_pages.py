"""Maps pages of libraries ahead of their use, so that no time depends on which ones are there.

Some of torch's kernels are slow while a page of constants is missing that they never fault in,
perhaps because the processor reads it ahead. On Zen 5, `cosh` then takes 13 times as long, and
`exp2` 60 times. A plain process has such a page or not, as the state of the page cache has it, and
a fork starts without it.
"""

from __future__ import annotations

import ctypes
import re
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path

MADV_POPULATE_READ = 22  # from <sys/mman.h>, since Linux 5.14
READ_ONLY_FILE = re.compile(rb"(?m)^(\w+)-(\w+) r-.p \S+ \S+ \d+ +/(?!dev/)")
# Of the library's read-only parts, the one at offset 0 holds only its symbols.
TORCH_CONSTANTS = re.compile(rb"(?m)^(\w+)-(\w+) r--p (?!0+ ).*/libtorch_cpu\.so$")
ENTRY_BYTES = 8  # of a page in the pagemap. Its highest bit says that the page is mapped


def mapped() -> list[range]:
    """Return the addresses at which this process has mapped pages of read-only files."""
    ranges: list[range] = []
    with suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for ends in READ_ONLY_FILE.findall(Path("/proc/self/maps").read_bytes()):
            start, end = (int(address, 16) for address in ends)
            pagemap.seek(start // PAGESIZE * ENTRY_BYTES)
            entries = pagemap.read((end - start) // PAGESIZE * ENTRY_BYTES)
            for pages in re.finditer(rb"[\x80-\xff]+", entries[ENTRY_BYTES - 1 :: ENTRY_BYTES]):
                first, last = (start + page * PAGESIZE for page in pages.span())
                ranges.append(range(first, last))
    return ranges


def map_torch_constants() -> None:
    with suppress(OSError):
        parts = TORCH_CONSTANTS.findall(Path("/proc/self/maps").read_bytes())
        map_again([range(int(start, 16), int(end, 16)) for start, end in parts])


def map_again(ranges: list[range]) -> None:
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for addresses in ranges:
        madvise(addresses.start, len(addresses), MADV_POPULATE_READ)
