"""The probes of one lane: one for each build, forked afresh, and replaced when one dies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.fork_server import ForkServer
from torchtrend.worker.measuring.lanes import host_turn, run_in_lanes
from torchtrend.worker.subjects.workloads.probe_process import ProbeFailed, ProbeProcess

START_SECONDS = 600  # an import from a network disk, with no bytecode yet
# From 2.15, torch allocates cuBLAS's workspace for each matmul and no longer once (pytorch#194311).
# It would count as memory that a call has added. torch reads this at the first matmul.
ONE_WORKSPACE = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}


class Probes:
    def __init__(self, context: Context, lane: int, lane_count: int, cold: bool) -> None:
        self.context, self._lane, self._lane_count, self._cold = context, lane, lane_count, cold
        self.preloads = not cold  # its new probes start with the modules that cases have imported
        self.wear: dict[str, tuple[str, float]] = {}  # by build: the file that it ran, and how much
        self._start_failures: dict[str, Failure] = {}
        self.processes: dict[str, ProbeProcess] = {}
        # By build and then by case, with None for the set-up.
        self._spent_seconds = defaultdict[str, dict[str | None, float]](lambda: defaultdict(float))
        self._timing_cores = context.cores_of(lane)
        nearby = context.machine.near(self._timing_cores[0]) if lane_count == 1 else []
        self._setup_cores = sorted({*self._timing_cores, *nearby})

    @property
    def start_errors(self) -> dict[str, str]:
        """The reasons of the builds whose probe does not start."""
        errors = {}
        for build, failure in self._start_failures.items():
            last_line = failure.traceback.strip().rpartition("\n")[2]
            detail = "" if last_line in failure.reason else f" {last_line}"
            errors[build] = f"Its probe does not start. {failure.reason}{detail}"
        return errors

    def start(self, builds: Sequence[str]) -> None:
        """Start the builds' probes at once. One that is killed meanwhile gets a second try."""
        self._start(builds)
        failures = self._start_failures
        if killed := [b for b in builds if b in failures and failures[b].kind == "killed"]:
            self._start(killed)

    def _start(self, builds: Sequence[str]) -> None:
        context = self.context
        for build in builds:
            self.processes[build] = self._fork(build)
            self._start_failures.pop(build, None)
            self.wear.pop(build, None)
        for build in self._await_start(builds):
            variables = context.caches(self._lane, build).variables(self._cold)
            if self._cold and context.machine.card:  # these measure memory, and time no rounds
                variables |= ONE_WORKSPACE
            device, threads = context.options.device_type, context.threads_of(build)
            self.send(build, "start", device=device, threads=threads, variables=variables)
        self.broadcast(self._await_start(builds), "pin", cores=self._setup_cores)

    def _fork(self, build: str) -> ProbeProcess:
        context, key = self.context, (self._lane, build)
        context.caches(*key).empty(self._cold)
        if key not in context.fork_servers or not context.fork_servers[key].alive:
            command = [str(context.environments[build].python), str(context.probe_script)]
            context.fork_servers[key] = ForkServer(command, context.variables_of(*key, cold=False))
        # The fork server keeps these, so all probes without them come first.
        imports = context.late_imports.get(build, []) if self.preloads else []
        return ProbeProcess(context, context.fork_servers[key], imports)

    def _await_start(self, builds: Sequence[str]) -> list[str]:
        """Wait for one step of the probes' start, and return the builds that got through it."""
        for build in filter(self.is_alive, builds):
            try:
                self.processes[build].receive(START_SECONDS, f"{START_SECONDS} s")
                self.processes[build].take_output()
            except ProbeFailed as error:
                self.processes[build].close()
                self._start_failures[build] = error.failure
        return list(filter(self.is_alive, builds))

    def revive(self, build: str) -> None:
        if not self.is_alive(build) and build not in self._start_failures:
            started = self.context.now()
            self.start([build])
            self._refund_budget(started)
        if build in self._start_failures:
            raise TorchtrendError(f"{build}: {self.start_errors[build]}")

    def retire(self, builds: Iterable[str]) -> None:
        """End the builds' probes, so that the next case gets fresh ones."""
        for build in builds:
            self._spent_seconds.pop(build, None)
            self.processes[build].close()

    def is_alive(self, build: str) -> bool:
        return self.processes[build].alive

    def send(self, build: str, command: str, **arguments: object) -> None:
        self.processes[build].send(command, **arguments)

    def receive(self, build: str, case: Case | None = None) -> Any:
        """Return the next reply. The wait counts against the timeout of the case or its set-up."""
        limit, started = self.context.options.timeout_seconds, self.context.now()
        seconds_left = self.seconds_left(build, case)
        try:
            return self.processes[build].receive(seconds_left, f"the timeout of {limit:g} s")
        except ProbeFailed:
            self._refund_budget(started)
            if not self.is_alive(build):
                self.context.caches(self._lane, build).discard()
            raise
        finally:
            self._spent_seconds[build][case.name if case else None] += self.context.now() - started

    def seconds_left(self, build: str, case: Case | None) -> float:
        spent = sum(self._spent_seconds[build][key] for key in {None, case.name if case else None})
        return self.context.options.timeout_seconds - spent

    def _refund_budget(self, since: float) -> None:
        self.context.off_budget_seconds += (self.context.now() - since) / self._lane_count

    def ask(self, build: str, case: Case, command: str, /, **arguments: object) -> Any:
        self.send(build, command, variant=case.variant, **arguments)
        return self.receive(build, case)

    @contextmanager
    def pinned(self, builds: Sequence[str]) -> Iterator[None]:
        """Keep the builds on the same cores for the block. They set up on any cores nearby.

        This thread joins them. It sleeps during a block, and between blocks it keeps the core
        from going idle, after which a block would start slowly by a varying amount.
        """
        movable = builds if self._setup_cores != self._timing_cores else []
        self.broadcast(movable, "pin", cores=self._timing_cores)
        with on_cores(self._timing_cores):
            yield
        self.broadcast(movable, "pin", cores=self._setup_cores)

    def note_late_imports(self, build: str) -> None:
        for name in self.broadcast([build], "late_imports").get(build, ()):
            if name not in self.context.late_imports.setdefault(build, []):
                self.context.late_imports[build].append(name)

    def clear(self, builds: Sequence[str]) -> None:
        """End the set-up. A probe that cannot be made as good as new is ended too."""
        is_clean = self.broadcast(builds, "clear")
        self.retire([build for build in builds if not is_clean.get(build)])
        for build in builds:
            self._spent_seconds.pop(build, None)

    def broadcast(self, builds: Sequence[str], command: str, **arguments: object) -> dict[str, Any]:
        """Return the replies to a housekeeping command. A failure at it is no case's fault."""
        builds, replies = list(filter(self.is_alive, builds)), {}
        for build in builds:
            self.send(build, command, **arguments)
        for build in builds:
            with suppress(ProbeFailed):
                replies[build] = self.processes[build].receive(60, "a minute")
        return replies

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for build, process in self.processes.items():
            process.close()
            self.context.caches(self._lane, build).empty(cold=True)  # hands on its libraries


@contextmanager
def open_probes(
    context: Context, builds: Sequence[str], count: int = 1, *, cold: bool = False
) -> Iterator[list[Probes]]:
    """Start probes in `count` lanes. Cold ones have only torch imported, and nothing compiled."""
    with host_turn(context):
        lanes = [Probes(context, lane, count, cold) for lane in range(count)]
        try:
            run_in_lanes(context, lanes, lambda probes: probes.start(builds))
            yield lanes
        finally:
            for probes in lanes:
                probes.close()


def setup_of(case: Case) -> dict[str, object]:
    return {"source": case.source, "workload": case.workload, "params": case.params}
