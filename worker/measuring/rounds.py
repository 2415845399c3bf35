"""A job's measuring from start to end: the first pass, then rounds while cases are undecided."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.stats import schedule
from torchtrend.stats.verdicts import MAX_ROUNDS, ROUNDS_FOR_A_CHANGE, SCREENING_ROUNDS
from torchtrend.worker.measuring import first_pass, lanes, profiling, unheld
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.interleave import time_setup
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import held_bytes
from torchtrend.worker.measuring.probes import Probes

# Importing torch takes seconds and forking does not, but forks of one import share their addresses.
# Two keep the error rates (docs/method.md). Where the heap is not held, addresses decide too much.
ROUNDS_AN_IMPORT = 2

Setup = list[Case]  # the variants that come from one call of a workload


class Rounds:
    """Each lane does a round of its own, so two lanes do two rounds at a time."""

    def __init__(
        self, bench: Bench, budget_seconds: float | None, most_rounds: int | None = None
    ) -> None:
        self._bench, self._most_rounds = bench, most_rounds or MAX_ROUNDS
        self._budget_seconds = budget_seconds
        self._started = bench.clock()
        self._deadline = self._started + (budget_seconds or math.inf)
        self._startups: list[float] = []  # for each round
        self._rounds_of_import = 0
        self._round = 0
        self._costs: dict[str, float] = {}  # what each set-up added to its last round
        self._settled: set[str] = set()  # set-ups that ask for no more rounds

    def begin(self, in_lanes: Sequence[Probes], results: JobResults) -> None:
        """The first pass, in cold probes."""
        startup = self._bench.clock() - self._started
        self._startups.append(startup / len(in_lanes))
        self._deadline += startup  # from a cold disk, it can outlast a whole budget
        with self._bench.off_the_clock():
            first_pass.run(in_lanes, results, self._budget_seconds)

    def finish(self, results: JobResults, between_rounds: Callable[[JobResults], None]) -> None:
        self._go_on(results)  # from the first pass's import, before the second look ends it
        if suspects := first_pass.suspects(results):
            self._import_again()
            with self._bench.off_the_clock():
                first_pass.look_again(self._bench, results, suspects)
        results.end_first_pass()
        if results.kept and results.unexplained():  # there was no round in which to profile them
            with self._bench.off_the_clock(), lanes.open_lanes(self._bench, results.builds) as own:
                profiling.explain(own, results)
        between_rounds(results)
        while self._go_on(results):
            between_rounds(results)
        if results.explained:
            unheld.look(self._bench, results)
            profiling.look_for_hidden_losses(self._bench, results)

    def _go_on(self, results: JobResults) -> bool:
        """A round in each lane, if any case asks for one and there is time."""
        setups, before = self._next_setups(results), self._bench.clock()
        starting = self._startup_seconds if self._must_import else 0
        if not setups or before + starting >= self._deadline:
            return False
        self._bench.progress(f"Round {self._round + 1}: starting probes")
        if self._must_import:
            self._import_again()
        needed = {b for cases in setups for case in cases for b in results.working(case)}
        builds, count = random.sample(sorted(needed), len(needed)), self._lanes_for(results, setups)
        with lanes.open_lanes(self._bench, builds, count) as in_lanes:
            if self._round:  # the first has had its import
                self._startups.append((self._bench.clock() - before) / count)
            self._run_rounds(in_lanes, results, setups)
            with self._bench.off_the_clock():
                profiling.explain(in_lanes, results)
        return True

    @property
    def _startup_seconds(self) -> float:
        return fmean(self._startups[-ROUNDS_AN_IMPORT:])

    @property
    def _must_import(self) -> bool:
        return self._rounds_of_import >= (ROUNDS_AN_IMPORT if self._bench.options.hold_heap else 1)

    def _import_again(self) -> None:
        self._bench.end_fork_servers()
        self._rounds_of_import = 0

    def _lanes_for(self, results: JobResults, setups: Sequence[Setup]) -> int:
        largest, _ = held_bytes(results, [case for cases in setups for case in cases])
        return lanes.how_many(self._bench, len(setups), largest)

    def _run_rounds(
        self, in_lanes: Sequence[Probes], results: JobResults, setups: Sequence[Setup]
    ) -> None:
        clock, count, undecided = self._bench.clock, len(in_lanes), sum(map(len, setups))
        turns, left = max(1, undecided * len(results.builds)), self._deadline - clock()
        seconds = schedule.turn_seconds(
            turns, self._startup_seconds * count, left * count, self._round
        )
        order, timed = random.sample(setups, len(setups)), set[str]()

        def run_round(probes: Probes) -> None:
            # From opposite ends, so that the first to reach a case may settle it for the other.
            lane = in_lanes.index(probes)
            for cases in order[:: -1 if lane else 1]:
                self._bench.check()
                if clock() >= self._deadline:
                    break
                if cases[0].setup in timed and not results.needs(cases):
                    continue
                self._bench.progress(
                    f"Round {self._round + 1}, {formatting.count(undecided, 'case')} undecided: "
                    f"{cases[0].setup}"
                )
                before = clock()
                screening = cases[0].screen and self._round < SCREENING_ROUNDS
                turn = min(seconds, schedule.SCREENING_TURN_SECONDS) if screening else seconds
                time_setup(probes, results, cases, self._round + lane, turn)
                self._costs[cases[0].setup] = max(0.0, clock() - before) / count
                timed.add(cases[0].setup)

        lanes.in_each(in_lanes, run_round)
        if (
            self._round < ROUNDS_FOR_A_CHANGE <= self._round + count
            and self._budget_seconds is None
        ):
            self._deadline = clock() + schedule.refining_seconds(clock() - self._started)
        self._round += count
        self._rounds_of_import += 1

    def _next_setups(self, results: JobResults) -> list[Setup]:
        """The undecided cases that there is time for."""
        if self._round >= self._most_rounds:
            return []
        open_cases, needs = {}, {}
        for setup, cases in results.grouped(lambda case: case.setup).items():
            if setup in self._settled or not (asked := results.needs(cases)):
                self._settled.add(setup)
                continue
            open_cases[setup] = [case for case in cases if case.name in asked]
            needs[setup] = schedule.Need(
                rounds=min(need.rounds for need in asked.values()),
                round_seconds=self._costs.get(setup, 0.0),
                moved=any(need.moved for need in asked.values()),
            )
        if self._round:
            self._bench.expect(self._seconds_left(needs.values()))
        if self._round < SCREENING_ROUNDS:
            return list(open_cases.values())
        starting = self._startup_seconds * max(1, ROUNDS_FOR_A_CHANGE - self._round)
        chosen = schedule.choose(needs, self._deadline - self._bench.clock() - starting)
        return [open_cases[setup] for setup in chosen]

    def _seconds_left(self, needs: Collection[schedule.Need]) -> float:
        spent, allowed = self._bench.clock() - self._started, self._deadline - self._bench.clock()
        early = self._round < ROUNDS_FOR_A_CHANGE
        return max(
            0.0, min(allowed, schedule.seconds_left(needs, self._startup_seconds, spent, early))
        )
