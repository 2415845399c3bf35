"""What commands and tests share: their launcher, their lanes and the checks of their first runs."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from torchtrend.errors import TorchtrendError
from torchtrend.formatting import printable
from torchtrend.model.builds import version_key
from torchtrend.model.cases import Case
from torchtrend.model.causes import UnknownCause
from torchtrend.model.compilations import Compilation
from torchtrend.model.measurements import Failure, OpSample
from torchtrend.model.warnings import ProgramWarning
from torchtrend.settings import PREFIX
from torchtrend.worker.machine import USABLE_MEMORY_SHARE, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.lanes import THROTTLED, host_turn, lanes_that_fit, note_other_users
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.subject import NoProfile, Subject, read_compilation
from torchtrend.worker.sides import Requirements
from torchtrend.worker.subjects.programs.advice import advise
from torchtrend.worker.subjects.programs.launcher import Lane, Launcher
from torchtrend.worker.subjects.programs.run import Run

SPARE_CORES = 0.15  # a program that keeps more than this busy beside its threads is not pinned
MAX_PROFILE_PAIRS = 7  # reading an event costs far more than a small op does

read_ops = TypeAdapter(list[OpSample]).validate_python


class ProgramSubject(Subject[Lane]):
    def __init__(self, context: Context, results: Results, command: Sequence[str]) -> None:
        super().__init__(context, results)
        self.launcher = Launcher(context, results.cases[0], command)
        self.failures.refusals.offline = not self.launcher.has_network
        self.card_use = self.launcher.card_use
        self.can_be_paused = True  # so that another build may run meanwhile
        self._peak_bytes = 0
        self._needs_all_cores = False  # as ranks, loaders' workers and a card's threads do

    @staticmethod
    def requirements(case: Case) -> Requirements:
        assert case.program
        return Requirements(True, case.program.variables, test_packages=bool(case.program.tests))

    @property
    def has_all_cores(self) -> bool:
        return self._needs_all_cores or self.context.options.plain.threads

    def count_lanes(self, setups: Sequence[Sequence[Case]]) -> int:
        return 1 if self._needs_all_cores else lanes_that_fit(self.context, self._peak_bytes)

    @contextmanager
    def open_lanes(
        self, builds: Sequence[str], count: int = 1, *, first: bool = False
    ) -> Iterator[list[Lane]]:
        context, is_pinned = self.context, not (first or self._needs_all_cores)
        numbers = range(1 if first else count)
        with host_turn(context):
            for card in self.card_use.cards:
                note_other_users(context, card)
            cores = [context.cores_of(n) if is_pinned else context.machine.cores for n in numbers]
            yield [Lane(number, cores[number], first) for number in numbers]
        if first:
            context.notes += [*self.failures.refusals.notes(), *self.launcher.kept_files.notes()]
            if any(record.measurement.survey for record in self.results.records.values()):
                context.notes += self.card_use.notes()
            self._advise_on_what_never_ran()

    def advised(self, failure: Failure, build: str) -> Failure:
        """Return the failure with its likeliest cause, unless it is a skip or the sandbox's."""
        if failure.verdict != "error" or failure.kind == "sandbox":
            return failure
        project, notebook = Path(self.launcher.case.project or ""), self.launcher.program.notebook
        given = self.launcher.variable_names(build)
        dropped = {name for name in os.environ.keys() - given if not name.startswith(PREFIX)}
        start = (project / notebook).parent if notebook else project
        return replace(failure, advice=advise(failure, project, start, dropped))

    def _advise_on_what_never_ran(self) -> None:
        for case in self.results.cases:
            if not any(measurement.survey for measurement in self.results.measurements(case)):
                for build in self.results.builds:
                    if failure := self.results.measurement(case, build).failure:
                        self.results.edit(case, build).failure = self.advised(failure, build)

    def group_builds(self, builds: Sequence[str], round: int = 0) -> list[Sequence[str]]:
        """Return all builds as one group, or else each alone, in an order that alternates."""
        fit = len(builds) * self._peak_bytes < USABLE_MEMORY_SHARE * available_bytes()
        fit = fit and self.card_use.fit(len(builds))
        if fit and self.can_be_paused and not self.failures.conflicts:
            return [builds]
        return [[build] for build in builds[:: -1 if round % 2 else 1]]

    def note_first_run(self, build: str, run: Run) -> None:
        """Check that the run loaded the build's torch, and note what it needs of the machine."""
        environment, group = self.context.environments[build], run.group
        home = environment.python.parent.parent
        is_venv = environment.python.is_symlink() and (home / "pyvenv.cfg").exists()
        for torch in run.events["torch"]:
            is_elsewhere = is_venv and Path(torch["prefix"]).resolve() != home.resolve()
            if is_elsewhere or torch["version"] != environment.facts.version:
                raise TorchtrendError(
                    f"Under {build} the command loaded torch {torch['version']} from "
                    f"{torch['file']}. Start the program with plain `python`, so that each build "
                    "runs it with its own torch."
                )
        self._peak_bytes = max(self._peak_bytes, group.peak_bytes)
        own_cpu_seconds = (self.context.threads + SPARE_CORES) * run.seconds
        self._needs_all_cores |= group.busy_processes > 1 or group.cpu_seconds > own_cpu_seconds
        self._needs_all_cores |= bool(run.cards)
        self.card_use.add(build, run)

    def note_switches(self, build: str, run: Run) -> None:
        """Give the build's facts the switches that the first process to end has left behind."""
        environments = self.context.environments
        for event in run.events["switches"][:1]:
            facts = replace(environments[build].facts, defaults=event["values"])
            environments[build] = replace(environments[build], facts=facts)

    def compilation_of(self, run: Run, until: float = math.inf) -> Compilation | None:
        """Return what the process that has compiled most has compiled."""
        latest = {
            event["pid"]: event["fields"]
            for event in run.events["compiled"]
            if event["at"] <= until
        }
        found = (read_compilation(each, self.context.secrets) for each in latest.values() if each)
        return max(found, key=lambda each: each.graphs, default=None)

    def note_throttling(self) -> None:
        self.context.notes.append(THROTTLED.format(self.card_use.cards[0].name))

    def warnings_of(self, run: Run) -> list[ProgramWarning]:
        mask = self.context.secrets.mask_output
        return [
            ProgramWarning(event["category"], printable(mask(event["message"])), event["source"])
            for event in run.events["warning"]
        ]

    def require_profiler(self, builds: Sequence[str]) -> None:
        versions = {build: self.context.environments[build].facts.version for build in builds}
        if too_old := [b for b in builds if version_key(versions[b])[1].release < (1, 13)]:
            raise NoProfile(UnknownCause("old_torch", too_old))


def missing_torch_doubt(build: str, run: Run) -> str | None:
    """Return why a run says nothing of a build's torch, or None if it imported that."""
    if not run.events["python"]:
        return (
            f"The command never ran the Python of {build}, as far as can be seen. Let it call "
            "plain `python`, without -I or -E, and activate no environment."
        )
    return None if run.events["torch"] else f"It never imported the torch of {build}."
