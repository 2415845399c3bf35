"""A command as a case: finding its steps, timing it in a round, and profiling it."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from torchtrend.diagnosis.causes import may_hide_a_loss
from torchtrend.diagnosis.programs import of_a_step, slower_part
from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.model.causes import OpCall, OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Failure, Sample, Survey
from torchtrend.model.metrics import Metric, Trial
from torchtrend.model.programs import ProgramRun
from torchtrend.stats import metrics, programs
from torchtrend.stats.decision import leaves_doubt
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.trial import PEAK_ERROR_BYTES, SAMPLED_PEAK_ERROR
from torchtrend.worker.programs import profiling, steps
from torchtrend.worker.programs.blame import Blame, Suspect, sandbox_doubt
from torchtrend.worker.programs.launcher import Lane, Launcher
from torchtrend.worker.programs.needs import Needs, without_torch
from torchtrend.worker.programs.running import Running
from torchtrend.worker.programs.turns import Pace, in_groups, take_turns

# Beside another build it may hang, on a lock for one. It then has so many times its first run.
PATIENCE, PATIENT_SECONDS = 5, 30.0
KEPT_CHARACTERS = 2000  # of what a run prints
NEVER_RAN = (
    "It ran under no build. A program gets only some of your variables, the device of --device and "
    "the time of --timeout. Pass a variable on with --env NAME."
)
NO_VERDICT = "It has no verdict, for a reason that the run's error gives."
FLAKY = "It failed once under {}, though not every time. {}"


class Command:
    def __init__(self, launcher: Launcher, results: JobResults) -> None:
        self.needs = Needs()
        self._launcher, self._results, self._bench = launcher, results, launcher.bench
        self._case, self._command = launcher.case, launcher.program.command
        self._run = ProgramRun(self._bench.secrets.mask_command(self._command))
        self._pace, self._first_seconds = Pace(), 0.0
        self._doubts: dict[str, str] = {}  # by build
        self._beside: dict[str, str] = {}  # the same, unless builds are in each other's way
        self._blame = Blame(launcher.has_network)
        self._lock = threading.Lock()  # each round's trials stand at one index in all builds

    def first_runs(self, lane: Lane) -> None:
        """Each build alone. They also warm the disk, and fill caches of downloads and bytecode."""
        firsts, failed = {}, []
        for build in self._results.builds:
            self._bench.progress(f"First run under {build}: {self._case.description}")
            self._results.change(self._case, build).program = self._run
            firsts[build] = self._first_run(lane, build)
            if failure := firsts[build].failure:
                failed.append((build, firsts[build]))
                self._doubts[build] = FLAKY.format(build, failure.reason)
                firsts[build] = self._first_run(lane, build)
        self._check_blame([*failed, *firsts.items()])
        self._bench.notes += [*self._blame.notes(), *self._launcher.kept.notes()]
        tallies = {}
        for build, first in firsts.items():
            measurement = self._results.change(self._case, build)
            measurement.failure = first.failure
            if not first.failure:
                measurement.survey, tallies[build] = Survey(first.seconds), steps.tally(first)
                self._first_seconds = max(self._first_seconds, first.seconds)
                if doubt := without_torch(build, first):
                    self._doubts[build] = doubt
        if not tallies:
            self._bench.notes.append(NEVER_RAN)
            return
        self._doubts |= steps.cut_short(tallies)
        if found := steps.choose(list(tallies.values()), self._bench.options.device_type):
            self._run = replace(
                self._run, steps_of=found.kind, steps=found.count, stopped=found.stopped
            )
            self._pace = found.pace

    def _first_run(self, lane: Lane, build: str) -> Running:
        """Run it alone. After downloads it runs again, which shows that it can start from them."""
        kept, before = self._launcher.kept, len(self._launcher.kept.downloads)
        first = self._run_alone(lane, build)
        if len(kept.downloads) == before:
            return first
        if not (again := self._run_alone(lane, build)).failure:
            return again
        kept.give_up_downloads()
        return first

    def _run_alone(self, lane: Lane, build: str) -> Running:
        limit = self._bench.options.timeout_seconds
        with self._launcher.start(lane, build, self._command, limit, steps="all") as first:
            first.run(until=lambda: not self._launcher.program.whole and steps.go_on_and_on(first))
            self._results.add_printed(self._case, build, first.output()[-KEPT_CHARACTERS:])
        self.needs.note(self._bench, build, first)
        if not first.failure:
            self._blame.note_pass(self._case.name, first.sandbox.take_refusals())
        return first

    def _check_blame(self, runs: Iterable[tuple[str, Running]]) -> None:
        """End the job if the sandbox may be why the run of one of the builds failed."""
        for build, run in runs:
            if run.failure is None:
                continue
            suspect = Suspect(self._case.name, build, run.failure, run.sandbox.take_refusals())
            if why := self._blame.on_sandbox(suspect):
                self._results.change(self._case, build).program = replace(
                    self._run, doubt=NO_VERDICT
                )
                raise TorchtrendError(f"{why}\n{run.failure.traceback[-KEPT_CHARACTERS:]}")

    def undecided(self) -> bool:
        pairs = self._results.pairs + self._results.extra_pairs
        found = self._results.compared(self._case, pairs)
        return any(self._wants_rounds(one) for one in found if not one.error)

    def _wants_rounds(self, found: Comparison) -> bool:
        """Rounds are dear, so once harm is shown only a check goes on to decide all the rest."""
        unsure: set[str] = {one.metric for one in found.metrics if one.verdict == "unsure"}
        unsure |= {"time"} if found.verdict == "unsure" else set()
        if found.program and found.program.doubt:  # which no round can lift
            return found.rounds < ROUNDS_FOR_A_CHANGE
        if found.rounds < ROUNDS_FOR_A_CHANGE or self._bench.options.strict_same:
            return bool(unsure)
        if "step" in unsure or found.regressed:
            return "step" in unsure
        return (
            "time" in unsure
            or leaves_doubt(found)
            or any(metrics.wants_trials(one) for one in found.metrics)
        )

    def run_round(self, lane: Lane, number: int) -> None:
        builds = self._results.working(self._case)
        together = self.needs.together(len(builds))
        runs: dict[str, Running] = {}
        gates: dict[str, list[float]] = {}
        for some in in_groups(builds, together, number):
            limit, kind = self._limit_seconds(len(some)), self._run.steps_of
            with self._launcher.start_each(lane, some, self._command, limit, steps=kind) as started:
                gates |= take_turns(started, self._pace)
                for run in started.values():
                    run.group.weigh()
            runs |= started
        with self._lock:
            if failed := {build: run.failure for build, run in runs.items() if run.failure}:
                if not together:  # side by side, one may be refused the other's server
                    self._check_blame(runs.items())
                self._failed(failed, together)
            else:
                self._add(number, runs, gates, together)
            doubts = self._doubts if self.needs.alone else self._beside | self._doubts
            for build in self._results.working(self._case):
                run_of = replace(self._run, doubt=doubts.get(build))
                self._results.change(self._case, build).program = run_of

    def _limit_seconds(self, builds: int) -> float:
        limit = self._bench.options.timeout_seconds
        beside = max(PATIENT_SECONDS, PATIENCE * self._first_seconds)
        return min(limit, beside) if builds > 1 else limit

    def _failed(self, failures: Mapping[str, Failure], together: bool) -> None:
        for build, failure in failures.items():
            if not together:
                self._results.change(self._case, build).failure = failure
                continue
            self._results.add_printed(self._case, build, failure.traceback[-KEPT_CHARACTERS:])
            self.needs.failures += 1
            self._beside[build] = FLAKY.format(build, failure.reason)
            if self.needs.alone:
                self._bench.notes.append(
                    "Side by side the builds failed, so they ran one after the other. "
                    + failure.reason
                )

    def _add(
        self,
        number: int,
        runs: Mapping[str, Running],
        gates: Mapping[str, Sequence[float]],
        together: bool,
    ) -> None:
        turns = {build: [b - a for a, b in pairwise(times)] for build, times in gates.items()}
        a_turn = programs.turn_seconds(turns) if all(turns.values()) else {}
        if self._run.stopped and not a_turn:
            return
        for group, (build, run) in enumerate(runs.items()):
            if doubt := sandbox_doubt(run.seconds, run.group.supervisor_seconds):
                self._doubts.setdefault(build, doubt)
            trials = _start_up(run, gates[build]) | _peaks(run)
            if a_turn:
                trials["step"] = Trial(a_turn[build] / self._pace.steps, 0.0)
            measurement = self._results.change(self._case, build)
            for metric, trial in trials.items():
                if metric != "first_step" or a_turn:
                    measurement.trials.setdefault(metric, []).append(trial)
            assert measurement.survey is not None
            measurement.survey = replace(measurement.survey, **_imports(run, gates[build]))
            seconds = trials["step"].value if self._run.stopped else run.seconds
            sample = Sample(
                number, 1, [seconds], group=0 if together else group, alone=not together
            )
            self._results.add_sample(self._case, build, sample)

    def explain(self, lane: Lane) -> None:
        """Steps that are not slower are profiled too, for their ops and for a hidden loss."""
        for found in self._results.compared(self._case, self._results.pairs):
            profiler = profiling.Profiler(self._launcher, lane, found, self.needs.together(2))
            if (part := slower_part(found)) == "whole":
                self._bench.progress(f"Looking for the cause in {found.candidate}")
                self._results.add_profiles(found, profiler.whole())
            elif found.metric("step"):
                self._bench.progress(f"Profiling steps in {found.baseline} and {found.candidate}")
                take = partial(profiler.of_steps, self._run, self._pace, brief=part != "steps")
                profiles = take()
                if part is None and may_hide_a_loss(of_a_step(found), profiles.pairs):
                    profiles = profiles.with_repeat(take())
                self._results.add_profiles(found, profiles)

    def op_calls(self, lane: Lane, case: Case, build: str, op: OpChange) -> list[OpCall]:
        found = next(one for one in self._results.comparisons(case) if one.candidate == build)
        profiler = profiling.Profiler(self._launcher, lane, found, together=False)
        whole = slower_part(found) == "whole"
        return profiler.op_calls(op, None if whole else self._run.steps_of)


def _start_up(run: Running, gates: Sequence[float]) -> dict[Metric, Trial]:
    """Up to the end of the first step, the time is either imports or the rest."""
    until = gates[0] if gates else run.seconds
    importing = programs.covered(((one["start"], one["at"]) for one in run.events["import"]), until)
    return {"import": Trial(importing, 0.0), "first_step": Trial(until - importing, 0.0)}


def _imports(run: Running, gates: Sequence[float]) -> dict[str, Any]:
    """By module. Processes import side by side, so their memory adds up and their time does not."""
    early = [one for one in run.events["import"] if not gates or one["at"] <= gates[0]]
    seconds, sizes = defaultdict[str, float](float), defaultdict[str, int](int)
    for one in early:
        seconds[one["name"]] = max(seconds[one["name"]], one["at"] - one["start"])
        sizes[one["name"]] += one["bytes"]
    return {"imports": dict(seconds), "import_bytes": dict(sizes)}


def _peaks(run: Running) -> dict[Metric, Trial]:
    told = run.events["peak"] + run.events["gate"]
    peak = max([run.group.peak_bytes, *(one.get("bytes", 0) for one in told)])
    error = PEAK_ERROR_BYTES + SAMPLED_PEAK_ERROR * peak * run.group.several
    peaks: dict[Metric, Trial] = {"peak_memory": Trial(peak, error)} if peak else {}
    if on_device := max((one["device_bytes"] for one in told), default=0):
        peaks["device_memory"] = Trial(on_device, PEAK_ERROR_BYTES)
    return peaks
