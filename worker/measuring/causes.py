"""The profiles and further evidence of a job, and its comparisons with their causes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.diagnosis.causes import explain
from torchtrend.diagnosis.profiles import Profiles
from torchtrend.model.cases import Case
from torchtrend.model.causes import Diagnosis, OpCall
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.measuring.results import BuildPair, Results

Key = tuple[str, str, str]  # a case's name, the baseline and the candidate


class Causes:
    def __init__(self, results: Results) -> None:
        self._results = results
        self.profiles: dict[Key, Profiles] = {}
        self.op_calls: dict[Key, list[OpCall]] = {}  # recorded calls of the blamed op
        self._diagnoses: dict[Key, Diagnosis] = defaultdict(Diagnosis)

    def add_profiles(self, comparison: Comparison, profiles: Profiles) -> None:
        self.profiles[comparison.key] = profiles
        self._results.unsaved_cases.add(comparison.case)

    def add_diagnosis(self, comparison: Comparison, diagnosis: Diagnosis) -> None:
        self._diagnoses[comparison.key] = diagnosis
        self._results.unsaved_cases.add(comparison.case)

    def comparisons(self, case: Case, pairs: Sequence[BuildPair]) -> list[Comparison]:
        """Return the case's comparisons with all that is known of their causes."""
        return [
            explain(
                replace(plain, diagnosis=self._diagnoses[plain.key]),
                self._results.measurement(case, plain.baseline).survey,
                self._results.measurement(case, plain.candidate).survey,
                self.profiles.get(plain.key),
            )
            for plain in self._results.compare(case, pairs)
        ]

    def worst_first(self) -> list[tuple[Case, Comparison]]:
        cases, pairs = self._results.cases, self._results.pairs
        rows = [(case, row) for case in cases for row in self.comparisons(case, pairs)]
        return sorted(rows, key=lambda row: row[1].rank)

    def used_ops(self) -> dict[Case, set[str]]:
        """Return the ops in the profiles of the team's own cases."""
        own = {c.name: c for c in self._results.cases if not c.built_in and c.workload != SNIPPET}
        ops: dict[Case, set[str]] = defaultdict(set)
        for (name, *_), profiles in self.profiles.items():
            for profile in profiles.pairs[0] if profiles.pairs and name in own else ():
                ops[own[name]] |= {op.op for op in profile.ops if op.op.startswith("aten::")}
        return ops
