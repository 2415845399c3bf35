"""The quick tests of a large suite, which take their turns in batches and are screened."""

import json
import random
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import geometric_mean

from torchtrend.model.cases import Case
from torchtrend.stats import together
from torchtrend.stats.pairing import round_seconds
from torchtrend.stats.verdicts import SCREENING_ROUNDS
from torchtrend.worker.measuring.results import Results

QUICK_SECONDS = 0.025  # with its fixtures. A turn of its own would run it more than ten times
MANY_TESTS = 100  # fewer quick ones take under half a minute a round in turns of their own
FEW_IN_DOUBT = 30  # so many get turns of their own in about the time that pytest takes to start
SCREEN_RATIO = 1.5  # a quick test's rounds often differ by a tenth, so two cannot rule out less
SAMPLE_TESTS = 200  # their mean is then as exact as the differences between processes allow
BATCH_SECONDS = 0.02  # of one run of each test. The builds alternate before the noise changes
# An order must fit into its pipe, which holds 64 KiB, since pytest is stopped while it is written.
MAX_BATCH_TESTS, MAX_ID_BYTES = 20, 1000


@dataclass(frozen=True)
class RoundPlan:
    alone: list[Case]  # that get turns of their own
    batches: list[list[Case]]
    sample: list[Case]  # of the batches' tests, which stand for all that are screened


class QuickTests:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._seconds: dict[str, float] = {}  # by quick test, with its fixtures
        self._lock = threading.Lock()  # two lanes may end a round at once

    def choose(
        self, seconds: Mapping[str, float], test_ids: Mapping[str, str], named: Collection[str]
    ) -> None:
        """Find the quick tests, and screen those that were not `named` and pass in every build.

        `seconds` holds the tests that time their whole body, each in its slowest build.
        """
        results = self._results
        quick = {
            name: test_seconds
            for name, test_seconds in seconds.items()
            if test_seconds < QUICK_SECONDS and len(json.dumps(test_ids[name])) <= MAX_ID_BYTES
        }
        self._seconds = quick if len(quick) >= MANY_TESTS else {}
        builds = results.working_builds(*results.cases)
        screened = {
            case.name
            for case in results.cases
            if case.name in quick and case.name not in named
            if results.working_builds(case) == builds
        }
        if len(screened) >= MANY_TESTS:
            results.cases[:] = [
                replace(case, screen=SCREEN_RATIO) if case.name in screened else case
                for case in results.cases
            ]

    def undecided_together(self) -> list[Case]:
        """Return the screened tests if their mean needs another round, and otherwise none."""
        results = self._results
        screened = [case for case in results.cases if case.screen]
        builds = results.working_builds(*screened)
        working = [case for case in screened if results.working_builds(case) == builds]
        if len(working) <= len(screened) / 2:  # the few that are left cannot stand for all
            return []
        pairs = results.working_pairs(working[0], results.all_pairs)
        sides = (results.measurements(working[0], pair) for pair in pairs)
        changes = (together.change(old, new, results.options.threshold) for old, new in sides)
        return working if any(map(together.needs_rounds, changes)) else []

    def plan_round(self, cases: Sequence[Case], in_doubt: Collection[str], round: int) -> RoundPlan:
        """Plan turns for the cases that are `in_doubt` themselves, and for a sample of the rest."""
        sample = self.undecided_together()
        if round >= SCREENING_ROUNDS:
            # It is drawn afresh, so that its own error shows in the scatter of the rounds. Tests
            # in doubt are drawn like any other, or the mean would be that of the calm ones.
            sample = random.sample(sample, min(len(sample), SAMPLE_TESTS))
        quick = {name for name in in_doubt if name in self._seconds}
        batched = {case.name for case in sample} | (quick if len(quick) > FEW_IN_DOUBT else set())
        alone = [case for case in cases if case.name in in_doubt and case.name not in batched]
        in_order = [case for case in self._results.cases if case.name in batched]
        return RoundPlan(alone, list(self._batches(in_order)), sample)

    def _batches(self, cases: Sequence[Case]) -> Iterator[list[Case]]:
        """Yield batches within one class or file, whose fixtures then last for all their turns."""
        for _, siblings in groupby(cases, _parent):
            batch: list[Case] = []
            for case in siblings:
                is_long = sum(self._seconds[other.name] for other in batch) >= BATCH_SECONDS
                if is_long or len(batch) == MAX_BATCH_TESTS:
                    yield batch
                    batch = []
                batch.append(case)
            yield batch

    def add_mean(self, sample: Sequence[Case], round: int) -> None:
        """Give every screened test the sample's mean time in this round, in each build."""
        results = self._results
        builds = results.working_builds(*sample)
        rows = [[self._seconds_in(case, build, round) for build in builds] for case in sample]
        whole = [row for row in rows if all(row)]
        if len(whole) <= len(sample) / 2:  # pytest ended early, and the first files are no sample
            return
        with self._lock:
            for build, times in zip(builds, zip(*whole, strict=True), strict=True):
                mean = geometric_mean(times)
                for case in (case for case in results.cases if case.screen):
                    measurement = results.edit(case, build)
                    measurement.together = measurement.together | {round: mean}

    def _seconds_in(self, case: Case, build: str, round: int) -> float:
        """Return the test's time in that round, or zero if it has none."""
        samples = (s for s in self._results.record(case, build).samples if s.round == round)
        return next(map(round_seconds, samples), None) or 0.0


def _parent(case: Case) -> str:
    return case.name.partition("[")[0].rpartition("::")[0]
