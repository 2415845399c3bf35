"""Tells a run's downloads and compiled code from its results, by the order of its calls.

A file counts as a download if the run looked for it and missed it, then connected to a server, and
then began to write it with hardly any computing in between. If only a folder above it was missed,
the run must also have read from that folder, which rules out logs. Mistaking a result for a
download would spare later runs the work of making it, so a doubtful file does not count.
"""

import bisect
import os
import stat
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from torchtrend.sandbox import kernel
from torchtrend.sandbox.plan import ReusableFile
from torchtrend.sandbox.view import View, path_and_parents

# Parts of paths: where Python, CUDA and torch keep compiled code, and where hubs keep downloads.
COMPILE_CACHES = ("/__pycache__/", "/.nv/", "/torch_extensions/")
HUB_CACHES = ("/models--", "/datasets--", "/hub/checkpoints/")
MAX_HANDSHAKE_CPU_SECONDS = 0.1  # more work before the first write means a computed file


class Moment(NamedTuple):
    at: float  # on the monotonic clock
    process: int
    cpu_seconds: float  # used by the process so far


class Write(NamedTuple):
    moment: Moment
    last_connection: Moment | None  # of the same process, to a server


class Journal:
    def __init__(self, view: View, has_network: bool) -> None:
        self._view = view
        self.has_network = has_network  # without it nothing is a download, and no miss is noted
        self._first_misses: dict[str, Moment] = {}  # by path
        self._first_writes: dict[str, Write] = {}  # by path
        self._read_paths: set[str] = set()  # files, and the folders above them
        self._connection_times: list[float] = []
        self._last_connections: dict[int, Moment] = {}  # by process

    def note_miss(self, pid: int, path: str) -> None:
        if path not in self._first_misses:
            self._first_misses[path] = _now(pid)

    def note_write(self, pid: int, path: str, renamed_from: str = "") -> None:
        moment = _now(pid)
        write = Write(moment, self._last_connections.get(moment.process))
        self._first_writes.setdefault(path, self._first_writes.get(renamed_from, write))

    def note_read(self, path: str) -> None:
        self._read_paths.update(path_and_parents(path))

    def note_connection(self, pid: int) -> None:
        moment = _now(pid)
        self._connection_times.append(moment.at)
        self._last_connections[moment.process] = moment

    def reusable_files(self) -> Iterator[ReusableFile]:
        """Yield the compiled code and the downloads that the run has left in its scratch folder."""
        first_write_below: dict[str, Write] = {}  # all files below a missed path are judged by it
        for path, write in sorted(self._first_writes.items(), key=lambda item: item[1].moment):
            place, written_at = self._view.place_at(path), write.moment.at
            ordinary_types = stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR
            is_copy = place.host != path and self._view.is_private(place)
            if not is_copy or stat.S_IFMT(place.mode()) not in ordinary_types:
                continue
            was_online = self._connected_between(0, written_at)
            if any(part in path for part in COMPILE_CACHES):
                yield ReusableFile(path, place.host_path(), "compiled", written_at, written_at)
            elif was_online and any(part in path for part in HUB_CACHES):
                yield ReusableFile(path, place.host_path(), "from a hub", written_at, written_at)
            elif missed_path := self._missed_before(path, written_at):
                miss = self._first_misses[missed_path]
                first_write = first_write_below.setdefault(missed_path, write)
                if _cpu_seconds_before(first_write, miss) < MAX_HANDSHAKE_CPU_SECONDS:
                    yield ReusableFile(path, place.host_path(), "downloaded", miss.at, written_at)

    def _missed_before(self, file: str, written_at: float) -> str | None:
        """Return the file or the nearest folder that was missed before a server was reached."""
        for path in path_and_parents(file):
            miss = self._first_misses.get(path)
            is_relevant = path == file or path in self._read_paths
            if miss and is_relevant and self._connected_between(miss.at, written_at):
                return path
        return None

    def _connected_between(self, start: float, end: float) -> bool:
        times = self._connection_times
        return bisect.bisect(times, start) < bisect.bisect(times, end)


def _cpu_seconds_before(write: Write, miss: Moment) -> float:
    """Return how long the writer had computed since it missed the file or reached a server."""
    earlier = [moment for moment in (miss, write.last_connection) if moment]
    starts = [moment.cpu_seconds for moment in earlier if moment.process == write.moment.process]
    return write.moment.cpu_seconds - max(starts, default=0.0)


def _now(pid: int) -> Moment:
    with open(f"/proc/{pid}/stat", "rb") as file:
        ticks = sum(map(int, file.read().rpartition(b") ")[2].split()[11:13]))
    process = int(kernel.proc_fields(pid, "status")[b"Tgid"])
    return Moment(monotonic(), process, ticks / os.sysconf("SC_CLK_TCK"))
