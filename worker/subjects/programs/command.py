"""A command as a subject: finding its steps, timing it in a round, and profiling it."""

import math
import threading
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

from torchtrend.diagnosis.causes import change_to_profile, has_lost_time
from torchtrend.diagnosis.profiles import FEWEST_PAIRS
from torchtrend.model.cases import Case
from torchtrend.model.causes import OpCall, UnknownCause
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Profile, Sample, Survey
from torchtrend.model.metrics import Trial
from torchtrend.model.programs import ProgramRun
from torchtrend.stats import needs, programs
from torchtrend.stats.schedule import Need
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import OUTPUT_TAIL_CHARACTERS, Incident
from torchtrend.worker.measuring.profiling import without_warm_up
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.subject import NoProfile, Pairs, ProfilePlan, read_op_calls
from torchtrend.worker.subjects.programs import figures, steps
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.program import (
    MAX_PROFILE_PAIRS,
    ProgramSubject,
    missing_torch_doubt,
    read_ops,
)
from torchtrend.worker.subjects.programs.run import Run

# Beside another build a program may hang on a lock, and under the profiler it runs slowly.
# It then gets this multiple of its usual time, but at least these seconds.
TIME_LIMIT_FACTOR, MIN_SIDE_BY_SIDE_SECONDS, MIN_PROFILED_SECONDS = 5, 30.0, 60.0
MAX_PROFILED_STEPS, PROFILE_PATIENCE_SECONDS = 10, 30.0
NEVER_RAN = (
    "It ran under no build. A program gets only some of your variables, the device of --device and "
    "the time of --timeout. Pass a variable on with --env NAME."
)


class Command(ProgramSubject):
    hidden_loss_seconds = math.inf  # it is one case, whose ops the report needs in any event

    def __init__(self, context: Context, results: Results) -> None:
        self._case = results.cases[0]
        assert self._case.program
        super().__init__(context, results, self._case.program.command)
        self._program = ProgramRun(context.secrets.mask_command(self.launcher.command))
        self._pace, self._first_seconds = steps.Pace(), 0.0
        self._lock = threading.Lock()  # each round's trials must have one index in all builds

    def run_first(self, lanes: Sequence[Lane], budget: Budget) -> None:
        """Find the steps. These runs also fill the caches of files, downloads and bytecode."""
        tallies: dict[str, steps.Tally] = {}

        def run_in(build: str, cases: object = ()) -> None:
            self.context.progress(f"First run under {build}: {self._case.description}")
            measurement = self.results.edit(self._case, build)
            measurement.program = self._program
            if (run := self._run_with_downloads(lanes[0], build)).failure:
                self.failures.report(self._incident(build, run))
                return
            measurement.survey, tallies[build] = Survey(run.seconds), steps.tally(run)
            measurement.doubt = missing_torch_doubt(build, run)
            self._first_seconds = max(self._first_seconds, run.seconds)

        for build in self.results.builds:
            run_in(build)
        self.failures.settle(run_in)
        if not tallies:
            self.context.notes.append(NEVER_RAN)
            return
        for build, doubt in steps.early_end_doubts(tallies).items():
            self.results.edit(self._case, build).doubt = doubt
        if chosen := steps.choose(list(tallies.values()), self.context.options.device_type):
            self._pace, command = chosen.pace, self._program.command
            self._program = ProgramRun(command, chosen.kind, chosen.count, chosen.stopped)

    def _run_with_downloads(self, lane: Lane, build: str) -> Run:
        """Run it alone. After downloads it runs again, which shows that it can start from them."""
        kept_files = self.launcher.kept_files
        download_count, first = len(kept_files.downloads), self._run_and_count_steps(lane, build)
        if len(kept_files.downloads) == download_count:
            return first
        if not (second := self._run_and_count_steps(lane, build)).failure:
            return second
        kept_files.give_up_downloads()
        return first

    def _run_and_count_steps(self, lane: Lane, build: str) -> Run:
        with self.launcher.start(lane, build, steps="all") as run:
            run.advance(until=lambda: not self.launcher.program.whole and steps.is_long(run))
            self.results.add_printed(self._case, build, run.output()[-OUTPUT_TAIL_CHARACTERS:])
        self.note_first_run(build, run)
        if not run.failure:
            self.failures.refusals.note_pass(self._case.name, run.sandbox.take_refusals())
        return run

    def _incident(self, build: str, run: Run) -> Incident:
        assert run.failure
        return Incident(self._case, build, run.failure, run.sandbox.take_refusals())

    def needs(self, cases: Sequence[Case]) -> dict[str, Need]:
        results, case = self.results, self._case
        comparisons = results.compare(case, results.working_pairs(case, results.all_pairs))
        need = needs.of_command(comparisons, results.options.strict_same)
        return {case.name: need} if need else {}

    def take_turns(self, lane: Lane, cases: Sequence[Case], round: int, seconds: float) -> None:
        runs: dict[str, Run] = {}
        groups = self.group_builds(self.results.working_builds(self._case), round)
        for builds in groups:
            runs |= self._run_in_turns(lane, builds)
        if not any(run.failure for run in runs.values()) and len(runs) > 1:
            with self._lock:
                self._add_round(round, runs, alone=len(groups) > 1)

    def retry(self, lane: Lane, build: str, cases: Sequence[Case]) -> None:
        self._run_in_turns(lane, [build])

    def _run_in_turns(self, lane: Lane, builds: Sequence[str]) -> dict[str, Run]:
        launch = self.launcher.start_each(lane, builds, steps=self._program.steps_of)
        with on_cores(lane.cores), launch as runs:  # this thread keeps their core from idling
            for run in runs.values() if len(runs) > 1 else ():
                seconds = max(MIN_SIDE_BY_SIDE_SECONDS, TIME_LIMIT_FACTOR * self._first_seconds)
                run.set_time_limit(min(seconds, self.context.options.timeout_seconds))
            steps.take_turns(list(runs.values()), self._pace)
            for run in runs.values():
                run.group.sample_usage()
        incidents = [self._incident(build, run) for build, run in runs.items() if run.failure]
        self.failures.report_round(self._case, len(runs), incidents)
        return runs

    def _add_round(self, round: int, runs: Mapping[str, Run], alone: bool) -> None:
        by_turn = {build: run.turn_seconds for build, run in runs.items()}
        turn_seconds = programs.turn_seconds(by_turn) if all(by_turn.values()) else {}
        for build in runs:
            self.results.edit(self._case, build).program = self._program
        if self._program.stopped and not turn_seconds:
            return
        for group, (build, run) in enumerate(runs.items()):
            measurement, trials = self.results.edit(self._case, build), figures.trials_of(run)
            if turn_seconds:
                trials["step"] = Trial(turn_seconds[build] / self._pace.steps, 0.0)
            else:
                del trials["first_step"]
            for metric, trial in trials.items():
                measurement.trials.setdefault(metric, []).append(trial)
            assert measurement.survey is not None
            measurement.survey = replace(measurement.survey, **figures.imports_of(run))
            doubt = figures.sandbox_doubt(run.seconds, run.group.supervisor_seconds)
            measurement.doubt = measurement.doubt or doubt
            seconds = trials["step"].value if self._program.stopped else run.seconds
            sample = Sample(round, 1, [seconds], group=group if alone else 0, alone=alone)
            self.results.add_sample(self._case, build, sample)

    def plan_profiles(self, case: Case, comparison: Comparison) -> ProfilePlan[Lane] | None:
        """Plan for the slower part, or else for the steps, whose ops may hide a loss."""
        change, step = change_to_profile(comparison), comparison.changes.get("step")
        if change and change.metric == "time" and change.is_worse:
            pairs = partial(self._profile_whole_runs, comparison)
            return ProfilePlan(comparison, change, pairs, True, FEWEST_PAIRS, math.inf)
        if step is None:
            return None
        seeks_cause = change is step and has_lost_time(comparison)
        pairs = partial(self._profile_steps, comparison.pair, seeks_cause)
        limits = MAX_PROFILE_PAIRS, PROFILE_PATIENCE_SECONDS
        return ProfilePlan(comparison, step, pairs, seeks_cause, *limits)

    def _profile_whole_runs(self, comparison: Comparison, lane: Lane) -> Pairs:
        def profile(build: str, plain_seconds: float) -> Profile:
            with self.launcher.start(lane, build, profile=True) as run:
                run.set_time_limit(max(MIN_PROFILED_SECONDS, TIME_LIMIT_FACTOR * plain_seconds))
                run.advance()
            if not (by_process := [read_ops(event["ops"]) for event in run.events["profile"]]):
                raise _no_profile({build: run})
            busiest = max(by_process, key=lambda ops: sum(op.host_seconds for op in ops))
            return Profile(busiest, plain_seconds)

        self.require_profiler(comparison.pair)
        while True:
            before = profile(comparison.baseline, comparison.changes["time"].baseline)
            yield before, profile(comparison.candidate, comparison.changes["time"].candidate)

    def _profile_steps(self, builds: Sequence[str], restarts: bool, lane: Lane) -> Pairs:
        """Yield profiles of steps. With `restarts`, a program that ends is started again."""
        self.require_profiler(builds)
        while True:
            if len(self.group_builds(builds)) == 1:
                with closing(self._profile_one_start(lane, builds)) as rows:
                    yield from without_warm_up((before, after) for before, after in rows)
            else:
                profiles = []
                for build in builds:
                    with closing(self._profile_one_start(lane, [build])) as rows:
                        profiles.append([row[0] for row in islice(rows, 1 + FEWEST_PAIRS)])
                yield from without_warm_up(zip(profiles[0], profiles[1], strict=False))
            if not restarts:
                return

    def _profile_one_start(self, lane: Lane, builds: Sequence[str]) -> Generator[list[Profile]]:
        """Yield a profile of each build until one ends. An op's time must hold no other's slice."""
        with self.launcher.start_each(lane, builds, steps=self._program.steps_of) as runs:
            steps.advance_to_gates(runs.values())
            has_profile = False
            while all(run.gate for run in runs.values()):
                row = [_profile_next_steps(run, self._pace.steps) for run in runs.values()]
                if not all(row):
                    break
                has_profile = True
                yield list(filter(None, row))
        if not has_profile:
            raise _no_profile(runs)

    def record_op_calls(
        self, lane: Lane, case: Case, comparison: Comparison, op: dict[str, str]
    ) -> list[OpCall]:
        """Record the calls of one step, or of the whole run if that is what got slower."""
        kind = self._program.steps_of if comparison.profiled_metric == "step" else None
        plan = {"steps": kind} if kind else {"steps": None, "calls_of": op}
        with self.launcher.start(lane, comparison.candidate, **plan) as run:
            run.advance()
            if run.gate and not run.ended:
                run.order(steps=1, calls_of=op)
                run.advance()
        events = [*run.events["gate"][1:], *run.events["profile"]]
        return read_op_calls(next((event["ops"] for event in events if event["ops"]), []))


def _profile_next_steps(run: Run, count: int) -> Profile | None:
    """Run some steps as they are, and as many under the profiler. Return None if it ends."""
    count, started, plain_seconds = min(count, MAX_PROFILED_STEPS), run.seconds, 0.0
    for profile in (False, True):
        run.order(steps=count, profile=profile)
        run.advance()
        plain_seconds = plain_seconds or (run.seconds - started) / count
        if run.ended:
            return None
    assert run.gate is not None
    return Profile(read_ops(run.gate["ops"]), plain_seconds)


def _no_profile(runs: Mapping[str, Run]) -> NoProfile:
    for build, run in runs.items():
        if run.failure:
            return NoProfile(UnknownCause("profiling_failed", [build], run.failure.reason))
    return NoProfile(UnknownCause("few_profiles"))
