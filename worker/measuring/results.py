"""The measurements and samples of a job."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.digests import Digest
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Measurement, Record, Sample
from torchtrend.model.options import Options
from torchtrend.stats import needs, pairing
from torchtrend.stats.comparisons import compare
from torchtrend.stats.schedule import Need

MAX_PRINTED_CHARACTERS = 4096  # stored for each case and build

Key = tuple[str, str]  # a case's name and a build
BuildPair = tuple[str, str]  # the baseline and the candidate


class Results:
    def __init__(
        self,
        cases: Sequence[Case],
        builds: Sequence[str],
        options: Options,
        decision_pairs: Sequence[BuildPair] = (),
    ) -> None:
        self.cases, self.options, self._decision_pairs = list(cases), options, decision_pairs
        self.use_builds(builds)
        self.records: dict[Key, Record] = {}
        self.digests: dict[Key, Digest] = {}  # of the results of calls, once they are confirmed
        self.findings: list[Finding] = []  # those that cannot be derived from the records
        self.suspended: set[Key] = set()  # what the failure policy keeps from running
        self.resumed: set[str] = set()  # cases that an earlier attempt at the job has decided
        self.unsaved_cases = {case.name for case in cases}
        self.unsaved_samples: list[tuple[Measurement, Sample]] = []
        self._lock = threading.Lock()  # two lanes may write at once

    def use_builds(self, builds: Sequence[str]) -> None:
        self.builds = list(builds)
        self.pairs = self.options.pairs(self.builds)
        # With more than two builds, the decision compares pairs that the report does not list.
        unlisted = (pair for pair in self._decision_pairs if pair not in self.pairs)
        self.extra_pairs = [pair for pair in unlisted if set(pair) <= set(builds)]

    def record(self, case: Case, build: str) -> Record:
        if (case.name, build) not in self.records:
            self.records[case.name, build] = Record(Measurement(case.name, build))
        return self.records[case.name, build]

    def measurement(self, case: Case, build: str) -> Measurement:
        return self.record(case, build).measurement

    def edit(self, case: Case, build: str) -> Measurement:
        """Return the measurement, and mark its case for the next save."""
        self.unsaved_cases.add(case.name)
        return self.measurement(case, build)

    def working_builds(self, case: Case) -> list[str]:
        """Return the builds in which the case has passed its first run and may run again."""
        return [
            build
            for build in self.builds
            if (measurement := self.measurement(case, build)).survey and not measurement.failure
            if (case.name, build) not in self.suspended
        ]

    def add_sample(self, case: Case, build: str, sample: Sample) -> None:
        measurement, samples = self.edit(case, build), self.record(case, build).samples
        with self._lock:
            samples.append(sample)
            measurement.timing = pairing.overall(samples)
            measurement.phases = pairing.overall_phases(samples)
            self.unsaved_samples.append((measurement, sample))

    def add_printed(self, case: Case, build: str, text: str) -> None:
        if text and text not in (measurement := self.edit(case, build)).printed:
            measurement.printed = (measurement.printed + text)[:MAX_PRINTED_CHARACTERS]

    def replace_case(self, case: Case, replacements: Sequence[Case]) -> None:
        with self._lock:
            index = self.cases.index(case)
            self.cases[index : index + 1] = replacements

    def compare(self, case: Case, pairs: Sequence[BuildPair]) -> list[Comparison]:
        """Return a comparison for each pair of builds, without causes."""
        rule = self.options.threshold_of(case.name), self.options.strict_same
        return [
            compare(case, self.record(case, baseline), self.record(case, candidate), *rule)
            for baseline, candidate in pairs
        ]


def group_cases(
    cases: Iterable[Case], key: Callable[[Case], str] = lambda case: case.setup
) -> list[list[Case]]:
    """Group cases by their set-up, or by another key."""
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return list(groups.values())


def rounds_needed(results: Results, variants: Sequence[Case]) -> dict[str, Need]:
    """Return, by case, the further rounds that the undecided variants of one set-up need."""
    by_case: dict[str, Need] = {}
    for build in results.builds if len(variants) > 1 else ():
        working = (case for case in variants if build in results.working_builds(case))
        by_case.update(needs.of_variants({c.name: results.record(c, build) for c in working}))
    for case in variants:
        records = {build: results.record(case, build) for build in results.working_builds(case)}
        unlisted = results.compare(case, results.extra_pairs)
        pairs = results.pairs + [c.pair for c in unlisted if c.time in c.doubtful_changes]
        if need := needs.of_case(case, records, pairs, results.options, len(variants) > 1):
            by_case.setdefault(case.name, need)
    return by_case
