"""The probes of one round: one for each build, forked afresh, and replaced when one dies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.process import KILLED, ProbeFailed, ProbeProcess

START_SECONDS = 600  # an import from a network disk, with no bytecode yet
CLEAR_SECONDS = 60
SET_UP = object()
# From 2.15, torch allocates cuBLAS's workspace for each matmul and no longer once (pytorch#194311).
# It would count as memory that a call has added. torch reads this at the first matmul.
ONE_WORKSPACE = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}


class Probes:
    def __init__(self, bench: Bench, lane: int, lanes: int, cold: bool) -> None:
        """Of the `lanes` that measure at the same time, each keeps to cores of its own."""
        self.bench, self.lanes, self._lane = bench, lanes, lane
        self.unusable: dict[str, str] = {}  # builds whose probe does not start, with the reason
        self.wear: dict[str, tuple[str, float]] = {}  # by build: the file that it ran, and how much
        self._cold = cold
        self._processes: dict[str, ProbeProcess] = {}
        self._spent: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
        self._timed = bench.cores_of(lane)
        nearby = bench.machine.near(self._timed[0]) if lanes == 1 else []
        self._roaming = sorted({*self._timed, *nearby})

    def start(self, builds: Sequence[str]) -> None:
        """All at once: nothing is being timed. One that is killed meanwhile gets a second try."""
        self._start(builds)
        if killed := [build for build in builds if KILLED in self.unusable.get(build, "")]:
            self.unusable = {b: why for b, why in self.unusable.items() if b not in killed}
            self._start(killed)

    def _start(self, builds: Sequence[str]) -> None:
        options = self.bench.options
        for build in builds:
            self._processes[build] = self.bench.fork(self._lane, build, self._cold)
            self.wear.pop(build, None)
        for build in self._answering(builds):
            variables = self.bench.caches(self._lane, build).variables(self._cold)
            if self._cold and self.bench.machine.card:  # they measure memory, and time no rounds
                variables |= ONE_WORKSPACE
            self.send(
                build,
                "start",
                device=options.device_type,
                threads=self.bench.threads_of(build),
                variables=variables,
            )
        self.tell(self._answering(builds), "pin", cores=self._roaming)

    def _answering(self, builds: Sequence[str]) -> list[str]:
        """Waits for one step of their start. A build that fails at it is unusable."""
        for build in filter(self.alive, builds):
            try:
                self._processes[build].receive(START_SECONDS, f"{START_SECONDS} s")
                self._processes[build].take_output()
            except ProbeFailed as failed:
                self._processes[build].close()
                last_words = failed.failure.traceback.strip().rpartition("\n")[2]
                said = "" if last_words in failed.failure.reason else f" {last_words}"
                self.unusable[build] = f"Its probe does not start. {failed}{said}"
        return list(filter(self.alive, builds))

    def revive(self, build: str) -> None:
        if not self._processes[build].alive and build not in self.unusable:
            started = self.bench.now()
            self.start([build])
            self._lose_time_since(started)
        if build in self.unusable:
            raise TorchtrendError(f"{build}: {self.unusable[build]}")

    def retire(self, builds: Sequence[str]) -> None:
        """The next case gets fresh ones."""
        for build in builds:
            self._spent.pop(build, None)
            self._processes[build].close()

    def pids(self, build: str) -> tuple[int, int]:
        """Its probe's, and that of the fork server."""
        return self._processes[build].pids

    def alive(self, build: str) -> bool:
        return self._processes[build].alive

    def send(self, build: str, command: str, **arguments: object) -> None:
        self._processes[build].send(command, **arguments)

    def receive(self, build: str, case: Case | None = None) -> Any:
        """The time counts against the case's limit; with no case, against all of the set-up's."""
        spent, key = self._spent[build], SET_UP if case is None else case.name
        limit = self.bench.options.timeout_seconds
        left, started = self.seconds_left(build, case), self.bench.now()
        try:
            return self._processes[build].receive(left, f"the timeout of {limit:g} s")
        except ProbeFailed:
            self._lose_time_since(started)
            if not self.alive(build):
                self.bench.caches(self._lane, build).discard()
            raise
        finally:
            spent[key] += self.bench.now() - started

    def seconds_left(self, build: str, case: Case | None) -> float:
        keys = {SET_UP, SET_UP if case is None else case.name}
        return self.bench.options.timeout_seconds - sum(self._spent[build][key] for key in keys)

    def _lose_time_since(self, started: float) -> None:
        self.bench.lost_seconds += (self.bench.now() - started) / self.lanes

    def ask(self, build: str, case: Case, command: str, /, **arguments: object) -> Any:
        self.send(build, command, variant=case.variant, **arguments)
        return self.receive(build, case)

    @contextmanager
    def pinned(self, builds: Sequence[str]) -> Iterator[None]:
        """All builds are timed on the same cores. They set up side by side, on any nearby.

        This thread joins them. It sleeps during a block, and between blocks it keeps the core
        from going idle, after which a block would start slowly by a varying amount.
        """
        roamers = builds if self._roaming != self._timed else []
        self.tell(roamers, "pin", cores=self._timed)
        with on_cores(self._timed):
            yield
        self.tell(roamers, "pin", cores=self._roaming)

    def note_late_imports(self, build: str) -> None:
        for name in self.tell([build], "late_imports").get(build, ()):
            if name not in self.bench.late_imports.setdefault(build, []):
                self.bench.late_imports[build].append(name)

    def printed(self, build: str) -> str:
        return self._processes[build].take_output()

    def clear(self, builds: Sequence[str]) -> None:
        """End the set-up. A probe that cannot be made as good as new is ended too."""
        fit = self.tell(builds, "clear")
        for build in builds:
            self._spent.pop(build, None)
            if not fit.get(build):
                self._processes[build].close()

    def tell(self, builds: Sequence[str], command: str, **arguments: object) -> dict[str, Any]:
        """Housekeeping, which is no case's fault. A probe that fails at it gives no answer."""
        living, answers = [build for build in builds if self.alive(build)], {}
        for build in living:
            self.send(build, command, **arguments)
        for build in living:
            with suppress(ProbeFailed):
                answers[build] = self._processes[build].receive(CLEAR_SECONDS, "a minute")
        return answers

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        for build, process in self._processes.items():
            process.close()
            self.bench.caches(self._lane, build).empty(cold=True)  # the other lane may want them


def setup_of(case: Case) -> dict[str, object]:
    return {"source": case.source, "workload": case.workload, "params": case.params}
