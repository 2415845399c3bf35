"""The loop of rounds: first runs, and then rounds for as long as cases are undecided."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.stats import schedule
from torchtrend.stats.verdicts import MAX_ROUNDS, SCREENING_ROUNDS
from torchtrend.worker.measuring import profiling
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.lanes import run_in_lanes
from torchtrend.worker.measuring.results import group_cases
from torchtrend.worker.measuring.subject import Lane, Subject

Setup = list[Case]  # cases that take their turns together


class Rounds(Generic[Lane]):
    """Each lane runs a round of its own, so two lanes run two rounds at a time."""

    def __init__(
        self,
        subject: Subject[Lane],
        budget_seconds: float | None = None,
        max_rounds: int | None = None,
        seeks_causes: bool = False,
    ) -> None:
        self._subject, self._context, self._results = subject, subject.context, subject.results
        self._budget = Budget(subject.context.budget_clock, budget_seconds)
        self._max_rounds, self._seeks_causes = max_rounds or MAX_ROUNDS, seeks_causes
        self._setup_seconds: dict[str, float] = {}  # what each set-up added to its last round
        self._decided: set[str] = set()  # set-ups

    def measure(
        self,
        on_start: Callable[[], None] = lambda: None,
        between_rounds: Callable[[], None] = lambda: None,
    ) -> None:
        """Do the first runs and all rounds. `on_start` is called once the builds have started."""
        subject, context = self._subject, self._context
        count = subject.count_lanes(group_cases(self._results.cases))
        with subject.open_lanes(self._results.builds, count, first=True) as lanes:
            self._budget.add_first_startup(len(lanes))
            with context.off_budget():
                on_start()
                subject.run_first(lanes, self._budget)
        self.run_next()  # before checking results, which may end the import of the first runs
        with context.off_budget():
            subject.check_results(self._seeks_causes)
        between_rounds()
        while self.run_next():
            between_rounds()

    def run_next(self) -> bool:
        """Run a round in each lane. Return False if no case needs one, or there is no time."""
        subject, context, budget = self._subject, self._context, self._budget
        setups, started = self._choose_setups(), context.budget_clock()
        if not setups or not subject.has_time(budget):
            return False
        context.progress(f"Round {budget.rounds_done + 1}: starting processes")
        cases = [case for setup in setups for case in setup]
        builds = self._results.working_builds(*cases)
        count = 1 if subject.failures.conflicts else subject.count_lanes(setups)
        with subject.open_round(random.sample(builds, len(builds)), count) as lanes:
            budget.add_startup(context.budget_clock() - started, count)
            self._take_turns(lanes, setups)
            budget.add_round(context.budget_clock() - started, count)
            with context.off_budget():
                subject.failures.settle(partial(subject.retry, lanes[0]))
                if self._seeks_causes and subject.runs_in_probes:  # profile while they are open
                    profiling.profile_slowdowns(subject, lanes, cases)
        return True

    def _take_turns(self, lanes: Sequence[Lane], setups: Sequence[Setup]) -> None:
        subject, context, budget = self._subject, self._context, self._budget
        round, case_count = budget.rounds_done, sum(map(len, setups))
        seconds = budget.turn_seconds(case_count * len(self._results.builds), len(lanes))
        title = f"Round {round + 1}, {formatting.count(case_count, 'case')} undecided"
        order, timed = random.sample(setups, len(setups)), set[str]()

        def run_lane(lane: Lane) -> None:
            # Lanes start at opposite ends, so that one may decide a case before the other is there.
            number = lanes.index(lane)
            for cases in reversed(order) if number else order:
                context.raise_if_stopped()
                if not subject.has_time(budget):
                    break
                if (name := cases[0].setup) in timed and not subject.needs(cases):
                    continue
                context.progress(f"{title}: {name}")
                screening = cases[0].screen and round < SCREENING_ROUNDS
                turn = min(seconds, schedule.SCREENING_TURN_SECONDS) if screening else seconds
                started = context.budget_clock()
                subject.take_turns(lane, cases, round + number, turn)
                self._setup_seconds[name] = max(0.0, context.budget_clock() - started) / len(lanes)
                timed.add(name)

        run_in_lanes(context, lanes, run_lane)

    def _choose_setups(self) -> list[Setup]:
        """Return the undecided cases that there is time for."""
        budget, undecided, needs = self._budget, {}, {}
        if budget.rounds_done >= self._max_rounds:
            return []
        for cases in group_cases(self._results.cases):
            name = cases[0].setup
            if name in self._decided or not (by_case := self._subject.needs(cases)):
                self._decided.add(name)
                continue
            undecided[name] = [case for case in cases if case.name in by_case]
            needs[name] = schedule.Need(
                rounds=min(need.rounds for need in by_case.values()),
                round_seconds=self._setup_seconds.get(name, 0.0),
                moved=any(need.moved for need in by_case.values()),
                is_harmless=all(need.is_harmless for need in by_case.values()),
            )
        may_stay = self._results.options.unsure_share * len(self._results.cases)
        if sum(map(len, undecided.values())) <= may_stay:
            needs = {name: need for name, need in needs.items() if not need.is_harmless}
        if budget.rounds_done:
            self._context.expect_seconds(budget.estimate_seconds_left(needs.values()))
        if budget.rounds_done < SCREENING_ROUNDS:
            return list(undecided.values())
        return [undecided[name] for name in schedule.choose(needs, budget.seconds_for_timing())]
