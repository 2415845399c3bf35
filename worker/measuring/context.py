"""The machine, builds and clock that all measuring of one job shares."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchtrend.errors import Stopped
from torchtrend.model.options import Options, Plain, card_numbers
from torchtrend.model.programs import ProgramRun
from torchtrend.secrets import Secrets
from torchtrend.settings import Settings
from torchtrend.worker import awake, gpu
from torchtrend.worker.environments import Environment
from torchtrend.worker.machine import Machine, plain_threads
from torchtrend.worker.measuring.compile_caches import CompileCaches
from torchtrend.worker.measuring.fork_server import ForkServer
from torchtrend.worker.processes import THREAD_VARIABLES, child_variables, own_variables
from torchtrend.worker.sides import Side


@dataclass
class Context:
    settings: Settings
    machine: Machine
    options: Options  # its `plain` is set only in a program's job
    environments: dict[str, Environment]  # by build
    build_errors: dict[str, str]  # why a build cannot be used
    sides: dict[str, Side]  # by build
    probe_script: Path  # in the job's scratch folder
    driver: Path | None  # a folder with the card's driver, if the system's path lacks it
    secrets: Secrets  # masked in all output of measured code
    progress: Callable[[str], None]  # raises if the job must stop
    raise_if_cancelled: Callable[[], None]
    expect_seconds: Callable[[float], None]  # receives estimates of the time left
    notes: list[str]
    run_id: int | None = None
    subject: str = ""  # for those who wait for the host, who may be other users
    reserved_cores: list[int] = field(default_factory=list)  # during a turn on a card
    off_budget_seconds: float = 0.0  # spent on waiting, first runs, profiles and failures
    fork_servers: dict[tuple[int, str], ForkServer] = field(default_factory=dict)  # by lane, build
    late_imports: dict[str, list[str]] = field(default_factory=dict)  # by build
    # One thread serves the whole job, because a fork server dies with the thread that started it.
    second_lane: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "lane"))
    lane_failed: threading.Event = field(default_factory=threading.Event)

    def now(self) -> float:
        return awake.monotonic()

    def budget_clock(self) -> float:
        return self.now() - self.off_budget_seconds

    @contextmanager
    def off_budget(self) -> Iterator[None]:
        """Stop the budget's clock for the duration of the block."""
        reading = self.budget_clock()
        yield
        self.off_budget_seconds = self.now() - reading

    def raise_if_stopped(self) -> None:
        self.raise_if_cancelled()
        if self.lane_failed.is_set():
            raise Stopped

    def variables_of(self, lane: int, build: str, cold: bool) -> dict[str, str]:
        """Return the environment of a measured process. The build's own settings win."""
        plain = self.options.plain
        threads = dict.fromkeys(THREAD_VARIABLES, str(self.threads_of(build)))
        variables = {
            **child_variables(self.settings),
            **(own_variables(THREAD_VARIABLES) if plain.threads else threads),
            **({} if plain.cards else gpu.visibility(self.machine.cards)),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of compilers would disturb the timing
            "PYTHONIOENCODING": "utf-8:replace",
            **self.caches(lane, build).variables(cold),
            **self.environments[build].variables,
        }
        if self.driver:
            path = filter(None, [variables.get("LD_LIBRARY_PATH"), str(self.driver)])
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(path)
        return variables

    def threads_of(self, build: str) -> int:
        setting = self.environments[build].variables.get("OMP_NUM_THREADS", "")
        if setting.isdecimal() and int(setting):
            return int(setting)
        return plain_threads() if self.options.plain.threads else self.options.threads

    @property
    def threads(self) -> int:
        """The largest thread count of any build. Every build is timed on that many cores."""
        return max(map(self.threads_of, self.environments), default=self.options.threads)

    def as_run_by(self, programs: Mapping[str, ProgramRun | None]) -> "Context":
        """Return a context whose probes have the threads and device of each build's program."""
        environments, options = dict(self.environments), self.options
        for build, program in programs.items():
            threads = (program and program.threads) or self.threads_of(build)
            variables = environments[build].variables | {"OMP_NUM_THREADS": str(threads)}
            environments[build] = replace(environments[build], variables=variables)
            if options.device == self.options.device:
                options = self.options.as_run_by(program)
        if not set(card_numbers(options.device)) <= {card.number for card in self.machine.cards}:
            options = replace(options, device=self.options.device)  # NVML does not know its card
        options = replace(options, plain=Plain())
        machine = self.machine.for_workloads(options)
        return replace(self, environments=environments, options=options, machine=machine)

    def run_the_same_code(self, *builds: str) -> bool:
        """True unless the builds have the project's code as different commits have it."""
        checkouts = [self.sides[build].checkout for build in builds]
        return len({c.folder if c and c.has_other_code else None for c in checkouts}) == 1

    def cores_of(self, lane: int) -> list[int]:
        if self.options.plain.threads:
            return sorted(self.machine.cores)
        cores = self.reserved_cores or self.machine.cores
        return sorted(cores[lane * self.threads :][: self.threads])

    def caches(self, lane: int, build: str) -> CompileCaches:
        number = list(self.environments).index(build)
        return CompileCaches(self.probe_script.parent / "compiled" / str(number), lane)

    def end_fork_servers(self) -> None:
        """Make the next probes import torch again, and so get new addresses and hash seeds."""
        for server in self.fork_servers.values():
            server.kill()
        for server in self.fork_servers.values():
            server.close()

    def close(self) -> None:
        self.end_fork_servers()
        self.second_lane.shutdown()
