"""A program's job from start to end: a first run in each build, rounds, and then the causes."""

import math
from collections.abc import Callable
from functools import partial

from torchtrend.model.cases import Case
from torchtrend.model.causes import OpCall, OpChange
from torchtrend.stats import schedule
from torchtrend.stats.verdicts import MAX_ROUNDS, ROUNDS_FOR_A_CHANGE
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.programs.command import Command
from torchtrend.worker.programs.launcher import Lane, Launcher
from torchtrend.worker.programs.tests import Tests


def measure(
    launcher: Launcher,
    results: JobResults,
    budget_seconds: float | None,
    between_rounds: Callable[[JobResults], None],
    most_rounds: int = MAX_ROUNDS,
) -> Callable[[Case, str, OpChange], list[OpCall]]:
    """Gives a function that runs a case again in one build, and records the calls of an op."""
    bench = launcher.bench
    subject = (Tests if launcher.program.tests else Command)(launcher, results)
    with bench.off_the_clock(), lanes.host_turn(bench):
        subject.first_runs(Lane(bench, first=True))
    between_rounds(results)
    started, rounds, cost = bench.clock(), 0, 0.0
    deadline = started + (budget_seconds or math.inf)
    while rounds < most_rounds and subject.undecided():
        timed = any(results.record(c, b).samples for c in results.cases for b in results.builds)
        if timed and bench.clock() + cost > deadline:
            break
        before, count = bench.clock(), subject.needs.lanes(bench)
        bench.progress(f"Round {rounds + 1}: {launcher.case.description}")

        def run_round(lane: Lane, first: int = rounds) -> None:
            with on_cores(lane.cores):  # as for probes, this thread keeps their core from idling
                subject.run_round(lane, first + lane.number)

        with lanes.host_turn(bench):
            lanes.in_each([subject.needs.lane(bench, at) for at in range(count)], run_round)
        if rounds < ROUNDS_FOR_A_CHANGE <= rounds + count and budget_seconds is None:
            deadline = bench.clock() + schedule.refining_seconds(bench.clock() - started)
        rounds, cost = rounds + count, bench.clock() - before
        to_come = max(ROUNDS_FOR_A_CHANGE - rounds, count) / count * cost
        bench.expect(max(0.0, min(deadline - bench.clock(), to_come)))
        between_rounds(results)
    lane = subject.needs.lane(bench, 0)
    if results.explained:
        with lanes.host_turn(bench):
            subject.explain(lane)
    return partial(subject.op_calls, lane)
