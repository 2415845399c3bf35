"""Ordering turns from the pytest of each build: at one test, or at a batch of quick ones."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure
from torchtrend.stats import schedule
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import FailurePolicy, Incident, checked_failure
from torchtrend.worker.subjects.programs.run import Run

BLOCK_SECONDS, LEAD_IN_BELOW_SECONDS = 0.002, 0.01
TURN_SECONDS, MAX_BLOCKS = 0.3, 24  # of a test in a round, with its fixtures
# Each build has two turns at a batch, in the order A B B A, so that a drift cancels. In each turn
# a test has a lead-in and two blocks, and the median of the four ignores one that was interrupted.
BATCH_LEAD_INS = 1, 0

Reply = dict[str, Any]
Blocks = dict[str, list[Reply]]  # by build


class PytestTurns:
    def __init__(self, context: Context, failures: FailurePolicy) -> None:
        self._context, self._failures = context, failures
        self.test_ids: dict[str, str] = {}  # by the case's name, which holds no secret

    def ask(self, run: Run, case: Case, build: str, **order: object) -> Reply | Incident:
        """Have pytest run a test once. By default it makes one call of what the test benchmarks."""
        replies = self._order(run, [self._turn(case, **order)])
        reply, refusals = replies[0] if replies else {}, run.sandbox.take_refusals()
        if "seconds" not in reply or "failure" in reply:
            return Incident(case, build, self._failure(run, reply), refusals)
        self._failures.refusals.note_pass(case.name, refusals)
        return reply

    def take_blocks(
        self, runs: Mapping[str, Run], case: Case, call_seconds: float, block_seconds: float
    ) -> Blocks:
        """Return each build's blocks of a test, or none at all if a build fails at it."""
        calls = math.ceil(BLOCK_SECONDS / call_seconds)
        lead_in = call_seconds < LEAD_IN_BELOW_SECONDS
        count = schedule.block_count(TURN_SECONDS, block_seconds, MAX_BLOCKS)
        blocks: Blocks = {build: [] for build in runs}
        for _ in range(1 + count):  # the first block warms up
            for build in random.sample(list(runs), len(runs)):
                if runs[build].ended:
                    return {}
                reply = self.ask(runs[build], case, build, calls=calls, lead_in=lead_in)
                if isinstance(reply, Incident):
                    self._failures.report_round(case, len(runs), [reply])
                    return {}
                blocks[build].append(reply)
        self._failures.report_round(case, len(runs), [])
        return {build: replies[1:] for build, replies in blocks.items()}

    def take_batch(self, runs: Mapping[str, Run], cases: Sequence[Case]) -> dict[str, Blocks]:
        """Return the blocks by test. If one fails, the others begin again without it."""
        while cases and not any(run.ended for run in runs.values()):
            outcome = self._try_batch(runs, cases)
            if not isinstance(outcome, Incident):
                for case in cases:
                    self._failures.report_round(case, len(runs), [])
                return outcome
            self._failures.report_round(outcome.case, len(runs), [outcome])
            cases = [case for case in cases if case is not outcome.case]
        return {}

    def _try_batch(
        self, runs: Mapping[str, Run], cases: Sequence[Case]
    ) -> dict[str, Blocks] | Incident:
        blocks: dict[str, Blocks] = {case.name: {build: [] for build in runs} for case in cases}
        turns = [self._turn(case, lead_in=lead_in) for case in cases for lead_in in BATCH_LEAD_INS]
        owners = [case for case in cases for _ in BATCH_LEAD_INS]
        builds = random.sample(list(runs), len(runs))
        for build in [*builds, *reversed(builds)]:
            replies = self._order(run := runs[build], turns)
            run.sandbox.take_refusals()  # they may be any test's. A retry shows a failed one's own
            last = replies[-1] if replies else {}
            if "seconds" not in last or "failure" in last:
                return Incident(owners[run.turn_index], build, self._failure(run, last))
            for case, reply in zip(owners, replies, strict=True):
                blocks[case.name][build].append(reply)
        return blocks

    def end(self, run: Run) -> None:
        """Let pytest exit by itself, since its fixtures may have things to clear away."""
        self._order(run, [{"test": None}])

    def _turn(self, case: Case, **order: object) -> dict[str, object]:
        return {"test": self.test_ids.get(case.name, case.name), "calls": 1, "lead_in": 0} | order

    def _order(self, run: Run, turns: Sequence[Mapping[str, object]]) -> list[Reply]:
        """Return the replies up to that of the first turn that fails, or none if pytest ended."""
        started = run.seconds
        if not run.ended:
            run.set_time_limit(self._context.options.timeout_seconds)
            run.turn_index = 0
            run.order(turns=turns)
            run.advance()
        replies = [] if run.ended or not run.gate else run.gate["replies"]
        was_throttled = run.was_throttled(since=started)
        return [reply | {"disturbed": was_throttled} for reply in replies]

    def _failure(self, run: Run, reply: Reply) -> Failure:
        if "failure" in reply:
            return checked_failure(Failure(**reply["failure"]), self._context.secrets)
        reason = "It ended pytest." if run.ended else "It never calls its `benchmark` fixture."
        return run.failure or Failure("error", reason)
