"""The probes of one round: one for each build, forked afresh, and replaced when one dies."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.model.options import Options
from torchtrend.worker.environments import Environment
from torchtrend.worker.machine import Machine, on_cores
from torchtrend.worker.measuring.fork_server import ForkServer
from torchtrend.worker.measuring.host_lock import host_lock
from torchtrend.worker.measuring.process import KILLED, ProbeFailed, ProbeProcess

START_SECONDS = 600  # an import from a network disk, with no bytecode yet
CLEAR_SECONDS = 60
SET_UP = object()


@dataclass
class Bench:
    """All that it takes to start a job's probes."""

    machine: Machine
    options: Options
    environments: dict[str, Environment]
    script: Path
    turns: Path  # the folder of the locks by which the processes of a host take turns
    variables: Mapping[str, str]
    progress: Callable[[str], None]  # may raise, which ends the job
    pulse: Callable[[], None]  # the same, with nothing to say
    notes: list[str] = field(default_factory=list)
    lost_seconds: float = 0.0  # to waiting, explaining and failed cases: outside the budget
    late_imports: dict[str, list[str]] = field(default_factory=dict)  # by build
    expect: Callable[[float], None] = lambda seconds: None  # hears how long the job has to go
    _fork_servers: dict[str, ForkServer] = field(default_factory=dict)

    def clock(self) -> float:
        return time.monotonic() - self.lost_seconds

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        before = self.clock()
        yield
        self.lost_seconds = time.monotonic() - before

    @contextmanager
    def probes(self, builds: Sequence[str], cache: str = "rounds") -> Iterator["Probes"]:
        """Probes of one `cache` share what torch.compile has compiled for their build."""
        card, asked = self.machine.card, time.monotonic()
        waiting = "Waiting for another measurement on this host"
        with host_lock(self.turns, card.uuid if card else None, lambda: self.progress(waiting)):
            self.lost_seconds += time.monotonic() - asked
            if card and card.users():
                self.notes.append(f"Another process was using the {card.name}: expect noise.")
            probes = Probes(self, cache)
            try:
                probes.start(builds)
                yield probes
            finally:
                probes.close()

    def fork(self, build: str) -> ProbeProcess:
        if build not in self._fork_servers or not self._fork_servers[build].alive:
            environment, threads = self.environments[build], str(self.options.threads)
            variables = {
                **self.variables,
                **environment.variables,
                **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], threads),
                "OPENBLAS_NUM_THREADS": threads,
                "CUDA_VISIBLE_DEVICES": self.machine.card.uuid if self.machine.card else "",
                "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of processes beside the timing
                "PYTHONIOENCODING": "utf-8:replace",
                **self.cache_variables(build, "rounds"),
            }
            command = [str(environment.python), str(self.script)]
            self._fork_servers[build] = ForkServer(command, variables)
        return ProbeProcess(self._fork_servers[build], self.late_imports.get(build, []), self.pulse)

    def cache_variables(self, build: str, cache: str) -> dict[str, str]:
        compiled = self.script.parent / cache / str(list(self.environments).index(build))
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(compiled / "inductor"),
            "TRITON_CACHE_DIR": str(compiled / "triton"),
        }

    def end_fork_servers(self) -> None:
        """The next probes come from new imports, with addresses and hash seeds of their own."""
        for fork_server in self._fork_servers.values():
            fork_server.kill()
        for fork_server in self._fork_servers.values():
            fork_server.close()


class Probes:
    def __init__(self, bench: Bench, cache: str) -> None:
        self.bench = bench
        self.unusable: dict[str, str] = {}  # builds whose probe does not start, with the reason
        self._cache = cache
        self._processes: dict[str, ProbeProcess] = {}
        self._spent: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
        self._timed = bench.machine.cores[: bench.options.threads]
        self._roaming = sorted({*self._timed, *bench.machine.near(self._timed[0])})

    def start(self, builds: Sequence[str]) -> None:
        """All at once: nothing is being timed. One that is killed meanwhile gets a second try."""
        self._start(builds)
        if killed := [build for build in builds if KILLED in self.unusable.get(build, "")]:
            self.unusable = {b: why for b, why in self.unusable.items() if b not in killed}
            self._start(killed)

    def _start(self, builds: Sequence[str]) -> None:
        options = self.bench.options
        for build in builds:
            self._processes[build] = self.bench.fork(build)
        for build in self._answering(builds):
            variables = self.bench.cache_variables(build, self._cache)
            self.send(
                build,
                "start",
                device=options.device_type,
                threads=options.threads,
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
            with self.bench.off_the_clock():
                self.start([build])
        if build in self.unusable:
            raise TorchtrendError(f"{build}: {self.unusable[build]}")

    def alive(self, build: str) -> bool:
        return self._processes[build].alive

    def send(self, build: str, command: str, **arguments: object) -> None:
        self._processes[build].send(command, **arguments)

    def receive(self, build: str, case: Case | None = None) -> Any:
        """The time counts against the case's limit; with no case, against all of the set-up's."""
        spent, key = self._spent[build], SET_UP if case is None else case.name
        limit = self.bench.options.timeout_seconds
        left = limit - sum(spent[one] for one in {key, SET_UP})
        started = time.monotonic()
        try:
            return self._processes[build].receive(left, f"the timeout of {limit:g} s")
        except ProbeFailed:
            self.bench.lost_seconds += time.monotonic() - started
            raise
        finally:
            spent[key] += time.monotonic() - started

    def ask(self, build: str, case: Case, command: str, /, **arguments: object) -> Any:
        self.send(build, command, variant=case.variant, **arguments)
        return self.receive(build, case)

    @contextmanager
    def pinned(self, builds: Sequence[str]) -> Iterator[None]:
        """All builds are timed on the same cores. They set up side by side, on any nearby.

        This thread joins them. It sleeps during a block, and between blocks it keeps the core
        from going idle, after which a block would start slowly by a varying amount.
        """
        self.tell(builds, "pin", cores=self._timed)
        with on_cores(self._timed):
            yield
        self.tell(builds, "pin", cores=self._roaming)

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
        for process in self._processes.values():
            process.close()


def setup_of(case: Case) -> dict[str, object]:
    return {"source": case.source, "workload": case.workload, "params": case.params}
