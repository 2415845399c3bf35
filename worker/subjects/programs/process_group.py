"""All the processes of one program, which are stopped, resumed and sampled together."""

import mmap
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from torchtrend.worker.probe import memory
from torchtrend.worker.probe.program.startup import DUMP_STACK_SIGNAL

BUSY_SHARE = 0.05  # of the processor time; a process with less only waits for the others


class ProcessGroup:
    def __init__(self, supervisor: int) -> None:
        self.peak_bytes = 0
        self.peak_is_sampled = False  # it was that of several processes together
        self.supervisor_seconds = 0.0  # of processor time, as of the last sample
        self._supervisor, self._pids = supervisor, list[int]()
        self._groups: set[int] = set()  # torchrun gives each rank a group of its own
        self._cpu_seconds: dict[int, float] = {}

    def stop(self) -> None:
        self._signal(signal.SIGSTOP)
        known = set(self._groups)
        self.refresh()
        if self._groups != known:
            self._signal(signal.SIGSTOP)

    def dump_stacks(self) -> None:
        """Make each Python process print its stack."""
        self._signal(DUMP_STACK_SIGNAL)
        self.resume()

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def is_running(self) -> bool:
        """False while all its main threads wait, and those with names of their own, such as gloo's.

        OpenMP's threads have their process's name. They spin while it waits, and so say nothing.
        """
        for pid in [*self._pids, self._supervisor]:
            with suppress(OSError):
                name, is_running = _state(Path(f"/proc/{pid}"))
                threads = map(_state, Path(f"/proc/{pid}/task").iterdir())
                if is_running or any(runs and other != name for other, runs in threads):
                    return True
        return self.refresh() and self.is_running()

    def bytes_beside(self, pid: int) -> int:
        """Return the resident memory of the other processes, without the files that they map."""
        pages = 0
        for other in set(self._pids) - {pid}:
            with suppress(OSError):
                resident, shared = Path(f"/proc/{other}/statm").read_text().split()[1:3]
                pages += int(resident) - int(shared)
        return pages * mmap.PAGESIZE

    def sample_usage(self) -> None:
        """Update memory and processor time. The system keeps no peak for several processes."""
        self.refresh()
        sizes = list(map(_own_peak, self._pids))
        if len(self._pids) > 1 and (together := memory.together(self._pids)) > max(sizes):
            sizes, self.peak_is_sampled = [together], True
        self.peak_bytes = max([self.peak_bytes, *sizes])
        for pid in self._pids:
            with suppress(psutil.Error):
                self._cpu_seconds[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        self.sample_supervisor()

    def sample_supervisor(self) -> float:
        with suppress(psutil.Error):
            self.supervisor_seconds = sum(psutil.Process(self._supervisor).cpu_times()[:2])
        return self.supervisor_seconds

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu_seconds.values())

    @property
    def busy_processes(self) -> int:
        min_seconds = BUSY_SHARE * self.cpu_seconds
        return sum(seconds > min_seconds for seconds in self._cpu_seconds.values())

    def refresh(self) -> bool:
        """List the processes again. Return True if there are new ones."""
        before, self._pids = self._pids, memory.descendants(self._supervisor)
        new = set(self._pids) - set(before)
        for pid in self._pids:
            with suppress(ProcessLookupError):
                self._groups.add(os.getpgid(pid))
        return bool(new)

    def _signal(self, number: int) -> None:
        for group in list(self._groups):
            try:
                os.killpg(group, number)
            except (ProcessLookupError, PermissionError):
                self._groups.remove(group)


def _state(folder: Path) -> tuple[bytes, bool]:
    """Return a thread's name, and whether it is running or ready to."""
    head, _, fields = (folder / "stat").read_bytes().rpartition(b") ")
    return head.partition(b"(")[2], fields.startswith(b"R")


def _own_peak(pid: int) -> int:
    """Return a process's peak of memory, without the files that it maps."""
    with suppress(OSError, KeyError):
        sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
        return (int(sizes["VmHWM"]) - int(sizes["RssFile"])) * 1024
    return 0
