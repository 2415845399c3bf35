"""How much memory processes use, without the files that they map. The worker reads it too."""

from __future__ import annotations

import os
import re
import resource
from contextlib import suppress
from pathlib import Path

# Walking torch's pages takes 5 ms. The kernel's counters are quick, but before Linux 6.16 they
# were off by some pages for each core, which is more than a leak's floor.
HAS_EXACT_COUNTERS = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 16)


def probe_bytes(pid: int, fork_server_pid: int) -> int | None:
    """Return the memory of a probe and its descendants, or None if the system does not say."""
    if children := descendants(pid):
        return together([fork_server_pid, pid, *children])
    return own(pid) or None


def own(pid: int) -> int:
    """Return the bytes that one process uses."""
    counters = _read_sizes(pid, "status") if HAS_EXACT_COUNTERS else {}
    if counters.get("RssShmem") == 0:
        return counters["RssAnon"]
    sizes = _read_sizes(pid)
    return sizes.get("Anonymous", 0) + sizes.get("Pss_Shmem", 0)


def together(pids: list[int]) -> int:
    """Return the bytes that processes use. Sharers split a page, so all must be in the list."""
    return sum(
        sizes.get("Pss_Anon", sizes.get("Pss", 0)) + sizes.get("Pss_Shmem", 0)
        for sizes in map(_read_sizes, pids)
    )


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):  # the process has just ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (thread / "children").read_text().split())
    return [process for child in children for process in (child, *descendants(child))]


def children_snapshot() -> tuple[int, list[int]]:
    """Return the page faults of ended children, and the live ones. Any new child changes this."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt, descendants(os.getpid())


def _read_sizes(pid: int, file: str = "smaps_rollup") -> dict[str, int]:
    try:
        text = Path(f"/proc/{pid}/{file}").read_text()
    except OSError:
        return {}
    return {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
