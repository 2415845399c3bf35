"""Profiles of a command: of its steps, of a loop outside them, or of whole runs."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from itertools import islice

from torchtrend.diagnosis.causes import change_to_profile, has_lost_time
from torchtrend.diagnosis.parts import losing_part
from torchtrend.diagnosis.profiles import FEWEST_PAIRS
from torchtrend.model.cases import Case
from torchtrend.model.causes import UnknownCause
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Profile
from torchtrend.model.op_calls import OpCall
from torchtrend.worker.measuring.profiling import without_warm_up
from torchtrend.worker.measuring.subject import (
    CallsRequest,
    NoProfile,
    Pairs,
    ProfilePlan,
    read_op_calls,
)
from torchtrend.worker.subjects.programs import plans, turns
from torchtrend.worker.subjects.programs.first_runs import FirstRuns
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.program import MAX_PROFILE_PAIRS, ProgramSubject, read_ops
from torchtrend.worker.subjects.programs.run import Run

# Under the profiler a program runs slowly. It gets so many times its usual time, or this long.
TIME_LIMIT_FACTOR, MIN_PROFILED_SECONDS = 5, 60.0
PROFILE_PATIENCE_SECONDS = 10.0


class Profiler:
    def __init__(self, subject: ProgramSubject, first_runs: FirstRuns) -> None:
        self._subject, self._first_runs, self._launcher = subject, first_runs, subject.launcher

    def plan(self, case: Case, comparison: Comparison) -> ProfilePlan[Lane] | None:
        """Plan for the slower part, or else for the steps, whose ops may hide a loss."""
        surveys = [
            each.survey for each in self._subject.results.measurements(case, comparison.pair)
        ]
        change = change_to_profile(comparison, *surveys)
        if change is None and has_lost_time(comparison):
            return None
        if change and (plan := self._plan_for(case, comparison, change)):
            seeks_cause = has_lost_time(comparison)
            pairs = partial(self._profile_passes, comparison.pair, plan, seeks_cause)
            limits = MAX_PROFILE_PAIRS, PROFILE_PATIENCE_SECONDS
            return ProfilePlan(comparison, change, pairs, seeks_cause, *limits)
        if change and change.is_worse:
            pairs = partial(self._profile_whole_runs, comparison)
            return ProfilePlan(comparison, change, pairs, True, FEWEST_PAIRS, math.inf)
        return None

    def record_op_calls(
        self, lane: Lane, case: Case, comparison: Comparison, request: CallsRequest
    ) -> list[OpCall]:
        """Record the calls of one pass, or of the whole run if that is what was profiled."""
        plan = self._plan_for(case, comparison, comparison.changes[comparison.profiled_metric])
        op = asdict(request)
        hooks = plan.for_hooks() if plan else self._whole_run() | {"calls_of": op}
        with self._launcher.start(lane, comparison.candidate, **hooks) as run:
            turns.start([run], plan or Plan())
            if run.is_between_steps:
                run.order(steps=request.steps, calls_of=op)
                run.advance()
        events = [*run.events["gate"], *run.events["profile"]]
        return read_op_calls(next((event["ops"] for event in events if event["ops"]), []))

    def _plan_for(self, case: Case, comparison: Comparison, change: Change) -> Plan | None:
        """Return the plan whose steps are the passes that hold the change, if any do."""
        first = self._first_runs
        if change.metric == "step":
            return plans.for_profiles(first.plan, first.outlines, first.steps)
        before, after = (
            each.survey for each in self._subject.results.measurements(case, comparison.pair)
        )
        if before and after and (key := losing_part(comparison, change, before, after)):
            return plans.for_profiles(first.plan, first.outlines, first.steps, key)
        return None

    def _whole_run(self) -> dict[str, object]:
        plan = replace(self._first_runs.plan, main=(), marks=None, start_gate=())
        return plan.for_hooks()

    def _profile_whole_runs(self, comparison: Comparison, lane: Lane) -> Pairs:
        def profile(build: str, plain_seconds: float) -> Profile:
            with self._launcher.start(lane, build, **self._whole_run(), profile=True) as run:
                usual_seconds = self._first_runs.outlines[build].seconds
                run.set_time_limit(max(MIN_PROFILED_SECONDS, TIME_LIMIT_FACTOR * usual_seconds))
                run.advance()
            if not (by_process := [read_ops(event["ops"]) for event in run.events["profile"]]):
                raise _no_profile({build: run})
            busiest = max(by_process, key=lambda ops: sum(op.host_seconds for op in ops))
            return Profile(busiest, plain_seconds)

        self._subject.require_profiler(comparison.pair)
        while True:
            before = profile(comparison.baseline, comparison.changes["time"].baseline)
            yield before, profile(comparison.candidate, comparison.changes["time"].candidate)

    def _profile_passes(
        self, builds: Sequence[str], plan: Plan, restarts: bool, lane: Lane
    ) -> Pairs:
        """Yield profiles of the plan's steps. With `restarts`, a program that ends starts again."""
        self._subject.require_profiler(builds)
        while True:
            if len(self._subject.group_builds(builds)) == 1:
                with closing(self._profile_one_start(lane, builds, plan)) as rows:
                    yield from without_warm_up((before, after) for before, after in rows)
            else:
                profiles = []
                for build in builds:
                    with closing(self._profile_one_start(lane, [build], plan)) as rows:
                        profiles.append([row[0] for row in islice(rows, 1 + FEWEST_PAIRS)])
                yield from without_warm_up(zip(profiles[0], profiles[1], strict=False))
            if not restarts:
                return

    def _profile_one_start(
        self, lane: Lane, builds: Sequence[str], plan: Plan
    ) -> Generator[list[Profile]]:
        """Yield a profile of each build until one ends. An op's time must hold no other's slice."""
        with self._launcher.start_each(lane, builds, **plan.for_hooks(), seed=0) as runs:
            turns.start(runs.values(), plan)
            has_profile = False
            while all(run.is_between_steps for run in runs.values()):
                row = [_profile_next_steps(run, plan.turn_steps) for run in runs.values()]
                if not all(row):
                    break
                has_profile = True
                yield list(filter(None, row))
        if not has_profile:
            raise _no_profile(runs)


def _profile_next_steps(run: Run, count: int) -> Profile | None:
    """Run some steps as they are, and as many under the profiler. Return None if it ends."""
    started, plain_seconds = run.seconds, 0.0
    for profile in (False, True):
        run.order(steps=count, profile=profile, step_seconds=plain_seconds)
        run.advance()
        plain_seconds = plain_seconds or (run.seconds - started) / count
        if not run.is_between_steps:
            return None
    assert run.gate is not None
    return None if run.gate["ops"] is None else Profile(read_ops(run.gate["ops"]), plain_seconds)


def _no_profile(runs: Mapping[str, Run]) -> NoProfile:
    for build, run in runs.items():
        if run.failure:
            return NoProfile(UnknownCause("profiling_failed", [build], run.failure.reason))
    return NoProfile(UnknownCause("few_profiles"))
