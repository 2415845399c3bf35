"""The profiles and further evidence of a job, and its comparisons with their causes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.diagnosis.causes import Profiles
from torchtrend.model.cases import Case
from torchtrend.model.causes import Attempt, Minimal, NativeChange, OpCall, Remedy
from torchtrend.model.report import Comparison
from torchtrend.worker.measuring.results import Results

Key = tuple[str, str, str]  # a case's name, the baseline and the candidate


@dataclass(frozen=True)
class Details:
    """The fields of a comparison that are filled in once its op is known."""

    native: list[NativeChange] = field(default_factory=list)
    native_op: str | None = None
    native_missing: str | None = None
    commits: str | None = None
    minimal: Minimal | None = None
    minimal_missing: str | None = None
    remedies: list[Remedy] = field(default_factory=list)
    tried: list[Attempt] = field(default_factory=list)


class Causes:
    def __init__(
        self, results: Results, explain: Callable[[Comparison, Profiles | None], Comparison]
    ) -> None:
        self._results, self._explain = results, explain
        self.profiles: dict[Key, Profiles] = {}
        self.op_calls: dict[Key, list[OpCall]] = {}  # recorded calls of the blamed op
        self._details: dict[Key, Details] = defaultdict(Details)

    def add_profiles(self, comparison: Comparison, profiles: Profiles) -> None:
        self.profiles[comparison.key] = profiles
        self._results.unsaved_cases.add(comparison.case)

    def add_details(self, comparison: Comparison, details: Details) -> None:
        self._details[comparison.key] = details
        self._results.unsaved_cases.add(comparison.case)

    def details(self, comparison: Comparison) -> Details:
        return self._details[comparison.key]

    def comparisons(self, case: Case) -> list[Comparison]:
        """Return the case's comparisons with all that is known of their causes."""
        return [
            replace(self._explain(plain, self.profiles.get(plain.key)), **vars(self.details(plain)))
            for plain in self._results.compare(case, self._results.pairs)
        ]

    def worst_first(self) -> list[tuple[Case, Comparison]]:
        rows = [(case, row) for case in self._results.cases for row in self.comparisons(case)]
        return sorted(rows, key=lambda row: row[1].rank)

    def used_ops(self) -> dict[Case, set[str]]:
        """Return the ops in the profiles of the team's own cases."""
        own = {c.name: c for c in self._results.cases if not c.built_in and c.workload != SNIPPET}
        ops: dict[Case, set[str]] = defaultdict(set)
        for (name, *_), profiles in self.profiles.items():
            for profile in profiles.pairs[0] if profiles.pairs and name in own else ():
                ops[own[name]] |= {op.op for op in profile.ops if op.op.startswith("aten::")}
        return ops
