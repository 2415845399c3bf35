"""How much memory processes use, without the files that they map. The worker reads it too."""

from __future__ import annotations

import os
import re
import resource
from contextlib import suppress
from pathlib import Path


def in_use(pid: int, fork_server: int) -> int | None:
    """Of a probe and all that it has started. None where the system does not say."""
    if children := descendants(pid):
        return together([fork_server, pid, *children])
    return own(pid) or None


def own(pid: int) -> int:
    sizes = _sizes(pid)
    return sizes.get("Anonymous", 0) + sizes.get("Pss_Shmem", 0)


def together(pids: list[int]) -> int:
    """A page that they share counts once, so a probe's fork server must be among them."""
    every = (_sizes(pid) for pid in pids)
    return sum(one.get("Pss_Anon", one.get("Pss", 0)) + one.get("Pss_Shmem", 0) for one in every)


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):  # it has just ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (thread / "children").read_text().split())
    return [one for child in children for one in (child, *descendants(child))]


def children_so_far() -> tuple[int, list[int]]:
    """It differs from an earlier answer if this process has started another since."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt, descendants(os.getpid())


def _sizes(pid: int) -> dict[str, int]:
    try:
        text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return {}
    return {name: int(size) * 1024 for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
