"""What a job has measured, and the comparisons that follow from it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product

from torchtrend.diagnosis.causes import explain
from torchtrend.diagnosis.compiled import Compilations
from torchtrend.diagnosis.profiles import Profiles
from torchtrend.model.cases import Case
from torchtrend.model.causes import Diagnosis
from torchtrend.model.comparisons import Comparison
from torchtrend.model.compilations import Compilation
from torchtrend.model.digests import Digest
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Measurement, Record, Sample
from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options
from torchtrend.stats import needs, pairing
from torchtrend.stats.comparisons import compare
from torchtrend.stats.estimates import typical_spread
from torchtrend.stats.schedule import Need

MAX_PRINTED_CHARACTERS = 4096  # stored for each case and build

Key = tuple[str, str]  # a case's name and a build
BuildPair = tuple[str, str]  # the baseline and the candidate
ComparisonKey = tuple[str, str, str]  # a case's name and a pair of builds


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
        self.profiles: dict[ComparisonKey, Profiles] = {}
        self.compilations: dict[Key, Compilation] = {}
        self.op_calls: dict[ComparisonKey, list[OpCall]] = {}  # recorded calls of the blamed op
        self._diagnoses: dict[ComparisonKey, Diagnosis] = defaultdict(Diagnosis)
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
        self.all_pairs = self.pairs + self.extra_pairs
        self.checked_pairs = self.all_pairs  # whose results a program's job compares

    def record(self, case: Case, build: str) -> Record:
        if (case.name, build) not in self.records:
            self.records[case.name, build] = Record(Measurement(case.name, build))
        return self.records[case.name, build]

    def measurement(self, case: Case, build: str) -> Measurement:
        return self.record(case, build).measurement

    def measurements(self, case: Case, builds: Iterable[str] | None = None) -> list[Measurement]:
        return [self.measurement(case, b) for b in (self.builds if builds is None else builds)]

    def edit(self, case: Case, build: str) -> Measurement:
        """Return the measurement, and mark its case for the next save."""
        self.unsaved_cases.add(case.name)
        return self.measurement(case, build)

    def works(self, case: Case, build: str) -> bool:
        """True if the case has passed its first run in that build, and may run again."""
        measurement = self.measurement(case, build)
        has_passed = measurement.survey is not None and not measurement.failure
        return has_passed and (case.name, build) not in self.suspended

    def working_builds(self, *cases: Case) -> list[str]:
        return [build for build in self.builds if any(self.works(case, build) for case in cases)]

    def working_pairs(self, case: Case, pairs: Sequence[BuildPair]) -> list[BuildPair]:
        return [pair for pair in pairs if all(self.works(case, build) for build in pair)]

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

    def add_profiles(self, comparison: Comparison, profiles: Profiles) -> None:
        self.profiles[comparison.key] = profiles
        self.unsaved_cases.add(comparison.case)

    def add_diagnosis(self, comparison: Comparison, diagnosis: Diagnosis) -> None:
        self._diagnoses[comparison.key] = diagnosis
        self.unsaved_cases.add(comparison.case)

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

    def compare_with_causes(self, case: Case, pairs: Sequence[BuildPair]) -> list[Comparison]:
        return [
            explain(
                replace(plain, diagnosis=self._diagnoses[plain.key]),
                self.measurement(case, plain.baseline).survey,
                self.measurement(case, plain.candidate).survey,
                self.profiles.get(plain.key),
                self.compilations_of(plain),
            )
            for plain in self.compare(case, pairs)
        ]

    def compilations_of(self, comparison: Comparison) -> Compilations | None:
        before, after = (self.compilations.get((comparison.case, b)) for b in comparison.pair)
        return (before, after) if before and after else None

    def worst_first(self) -> list[tuple[Case, Comparison]]:
        rows = [(c, row) for c in self.cases for row in self.compare_with_causes(c, self.pairs)]
        return sorted(rows, key=lambda row: row[1].rank)

    def lend_spread(self) -> None:
        """Give each new case the spread of the job's first two rounds, which it then keeps."""
        cases = [case for case in self.cases if case.name not in self.resumed]
        samples = ([self.record(c, b).samples for b in pair] for c in cases for pair in self.pairs)
        spread = typical_spread(list(pairing.round_values(*pair).values()) for pair in samples)
        for case, build in product(cases, self.builds):
            self.edit(case, build).lent_spread = spread

    def undecided_builds(self, variants: Sequence[Case]) -> list[str]:
        """Return the builds that need another round of a set-up. Of many, most soon need none."""
        working = self.working_builds(*variants)
        needs = self.rounds_needed(variants).values() if len(working) > 2 else ()
        wanted = {build for need in needs for build in need.builds or working}
        return [build for build in working if build in wanted] or working

    def rounds_needed(self, variants: Sequence[Case]) -> dict[str, Need]:
        """Return, by case, the further rounds that the undecided variants of one set-up need."""
        by_case: dict[str, Need] = {}
        for build in self.builds:
            working = {c.name: self.record(c, build) for c in variants if self.works(c, build)}
            by_case.update(needs.of_variants(working))
        for case in variants:
            records = {build: self.record(case, build) for build in self.working_builds(case)}
            unlisted = self.compare(case, self.extra_pairs)
            pairs = self.pairs + [c.pair for c in unlisted if c.time in c.doubtful_changes]
            if need := needs.of_case(case, records, pairs, self.options, len(variants) > 1):
                by_case.setdefault(case.name, need)
        return by_case


def group_cases(
    cases: Iterable[Case], key: Callable[[Case], str] = lambda case: case.setup
) -> list[list[Case]]:
    """Group cases by their set-up, or by another key."""
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return list(groups.values())
