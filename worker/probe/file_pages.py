"""Gives a fork the pages of libraries that its parent has mapped, as a plain process has them.

Linux leaves them out of a fork's page tables until they are used. Some code is slow while a page
that it never faults in is missing, perhaps because the processor reads it ahead: `exp2` of torch
2.8.0 took 60 times as long in a fork on Zen 5, and `cosh` of 2.13.0 13 times.
"""

from __future__ import annotations

import ctypes
import re
from contextlib import suppress
from mmap import PAGESIZE
from pathlib import Path

MADV_POPULATE_READ = 22  # from <sys/mman.h>, since Linux 5.14
READ_ONLY_FILE = re.compile(rb"(?m)^(\w+)-(\w+) r-.p \S+ \S+ \d+ +/(?!dev/)")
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


def map_again(ranges: list[range]) -> None:
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for addresses in ranges:
        madvise(addresses.start, len(addresses), MADV_POPULATE_READ)
