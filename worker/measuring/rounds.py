"""A job's measuring from start to end: the first pass, then rounds while cases are undecided."""

import math
import random
from collections.abc import Callable, Collection
from statistics import fmean

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.stats import schedule, verdicts
from torchtrend.stats.comparisons import paired_estimate
from torchtrend.stats.verdicts import MAX_ROUNDS, ROUNDS_FOR_A_CHANGE
from torchtrend.worker.measuring import first_pass, profiling
from torchtrend.worker.measuring.interleave import time_setup
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Bench, Probes

SCREENING_ROUNDS = 2  # every case gets these before any gets more
FEWEST_ROUNDS = 3  # also for a case that has no other build to be compared with
# Importing torch takes seconds and forking does not, but forks of one import share their addresses.
# Two keep the error rates (docs/method.md). Where the heap is not held, addresses decide too much.
ROUNDS_AN_IMPORT = 2


class Rounds:
    def __init__(self, bench: Bench, budget_seconds: float | None) -> None:
        self._bench = bench
        self._budgeted = budget_seconds is not None
        self._started = bench.clock()
        self._deadline = self._started + (budget_seconds or math.inf)
        self._startups: list[float] = []
        self._rounds_of_import = 0
        self._round = 0
        self._costs: dict[str, float] = {}  # of each set-up, in its last round
        self._settled: set[str] = set()  # cases that ask for no more rounds

    def begin(self, probes: Probes, results: JobResults) -> None:
        """The first pass, and the first round where the first pass's probes are fit for it."""
        self._startups.append(self._bench.clock() - self._started)
        self._deadline += self._startups[0]  # from a cold disk, it can outlast a whole budget
        first_pass.run(probes, results, self._out_of_time)
        self._bench.late_imports = probes.tell(results.builds, "late_imports")
        # The first pass leaves glibc with settings that only holding the heap overrides, and on
        # CUDA its profiler leaves kernel launches slower.
        if results.options.hold_heap and self._bench.machine.card is None:
            self._run_round(probes, results, self._next_setups(results))

    def finish(self, results: JobResults, between_rounds: Callable[[JobResults], None]) -> None:
        if suspects := first_pass.suspects(results):
            self._import_again()
            first_pass.look_again(self._bench, results, suspects)
        between_rounds(results)
        while setups := self._next_setups(results):
            before = self._bench.clock()
            if before + (self._startup_seconds if self._must_import else 0) >= self._deadline:
                break
            self._bench.progress(f"Round {self._round + 1}: starting probes")
            if self._must_import:
                self._import_again()
            needed = {
                build for cases in setups for case in cases for build in results.working(case)
            }
            with self._bench.probes(random.sample(sorted(needed), len(needed))) as probes:
                self._startups.append(self._bench.clock() - before)
                self._run_round(probes, results, setups)
                with self._bench.off_the_clock():
                    profiling.explain(probes, results)
            between_rounds(results)

    @property
    def _startup_seconds(self) -> float:
        return fmean(self._startups[-ROUNDS_AN_IMPORT:])

    @property
    def _must_import(self) -> bool:
        return self._rounds_of_import >= (ROUNDS_AN_IMPORT if self._bench.options.hold_heap else 1)

    def _import_again(self) -> None:
        self._bench.end_fork_servers()
        self._rounds_of_import = 0

    def _run_round(self, probes: Probes, results: JobResults, setups: list[list[Case]]) -> None:
        clock, undecided = self._bench.clock, sum(map(len, setups))
        turns = max(1, undecided * len(results.builds))
        left = self._deadline - clock()
        seconds = schedule.turn_seconds(turns, self._startup_seconds, left, self._round)
        for cases in random.sample(setups, len(setups)):
            if self._out_of_time():
                break
            self._bench.progress(
                f"Round {self._round + 1}, {formatting.count(undecided, 'case')} undecided: "
                f"{cases[0].setup}"
            )
            before = clock()
            time_setup(probes, results, cases, self._round, seconds)
            self._costs[cases[0].setup] = clock() - before
        self._round += 1
        self._rounds_of_import += 1
        if self._round == ROUNDS_FOR_A_CHANGE and not self._budgeted:
            self._deadline = clock() + schedule.refining_seconds(clock() - self._started)

    def _next_setups(self, results: JobResults) -> list[list[Case]]:
        """The undecided cases that there is time for, as the variants of each set-up."""
        if self._round >= MAX_ROUNDS:
            return []
        open_cases, needs = {}, {}
        for setup, cases in results.grouped(lambda case: case.setup).items():
            unsettled = [case for case in cases if case.name not in self._settled]
            wanted = {case.name: _need(results, case, len(cases) > 1) for case in unsettled}
            self._settled.update(name for name, need in wanted.items() if need is None)
            if asked := [need for need in wanted.values() if need]:
                open_cases[setup] = [case for case in unsettled if wanted[case.name]]
                needs[setup] = schedule.Need(
                    rounds=min(need.rounds for need in asked),
                    round_seconds=self._costs.get(setup, 0.0),
                    moved=any(need.moved for need in asked),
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

    def _out_of_time(self) -> bool:
        return self._bench.clock() >= self._deadline


def _need(results: JobResults, case: Case, has_variants: bool) -> schedule.Need | None:
    """For its nearest verdict. None where it is decided, or more rounds would not help."""
    working, threshold = results.working(case), results.options.threshold_of(case.name)
    if not working:
        return None
    done = min(len(results.record(case, build).samples) for build in working)
    wanted, moved = [(ROUNDS_FOR_A_CHANGE if has_variants else FEWEST_ROUNDS) - done], False
    for baseline, candidate in results.pairs:
        if baseline in working and candidate in working:
            found = paired_estimate(results.record(case, baseline), results.record(case, candidate))
            if found is None:
                wanted.append(ROUNDS_FOR_A_CHANGE - done)
            elif verdicts.decide(found, threshold) == "unsure":
                wanted.append(verdicts.rounds_to_decide(found, threshold) or 0)
                moved |= verdicts.seems_moved(found, threshold)
    nearest = min((rounds for rounds in wanted if rounds > 0), default=0)
    if moved:  # or the others would be given the time that its verdict takes
        nearest = max(nearest, ROUNDS_FOR_A_CHANGE - done)
    return schedule.Need(nearest, 0.0, moved) if nearest else None
