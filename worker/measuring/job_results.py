"""What a job knows so far, and what follows from it."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, permutations

from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.diagnosis import causes, findings, outputs, programs
from torchtrend.diagnosis.cliffs import cliffs
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.model.cases import Case
from torchtrend.model.causes import Attempt, Minimal, NativeChange, OpCall, Remedy
from torchtrend.model.comparisons import Comparison
from torchtrend.model.digests import Digest
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Calls, Failure, Measurement, Outputs, Record, Sample
from torchtrend.model.options import Options
from torchtrend.stats import growth, needs, pairing
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import time_in_doubt
from torchtrend.stats.schedule import Need
from torchtrend.worker.measuring.process import KILLED
from torchtrend.worker.measuring.trial import Seen

KEPT_PRINT_CHARACTERS = 4096
# These rest on results or second looks that are not stored, so a kept case brings them along.
KEPT_FINDINGS = ("faster_variant", "variants_disagree", "slow_first_call")


@dataclass(frozen=True)
class Details:
    """The fields of a comparison that are learnt after its op."""

    native: list[NativeChange] = field(default_factory=list)
    native_op: str | None = None
    native_missing: str | None = None
    commits: str | None = None
    minimal: Minimal | None = None
    minimal_missing: str | None = None
    remedies: list[Remedy] = field(default_factory=list)
    tried: list[Attempt] = field(default_factory=list)


class JobResults:
    def __init__(
        self,
        cases: Sequence[Case],
        builds: Sequence[str],
        options: Options,
        decision_pairs: Sequence[tuple[str, str]],
        explained: bool = True,
    ) -> None:
        self.explained = explained  # whether causes are looked for
        self.cases = list(cases)
        self.builds = list(builds)
        self.options = options
        self.pairs = options.pairs(self.builds)
        # What the run's decision compares beside those, where it has more than two builds.
        self.extra_pairs = [
            pair for pair in decision_pairs if pair not in self.pairs and set(pair) <= set(builds)
        ]
        self.cycles: dict[str, dict[str, int]] = defaultdict(dict)  # in calls, by case and build
        self.digests: dict[tuple[str, str], Digest] = {}
        self.faults: dict[tuple[str, str], float] = {}  # a call, where no memory is held
        self.op_calls: dict[tuple[str, str, str], list[OpCall]] = {}  # of a comparison's blamed op
        self.hidden: list[Finding] = []  # by the held heap
        self.looked_twice: set[str] = set()  # only these cases may be said to differ
        self.kept: set[str] = set()  # cases that an earlier attempt at the job has decided
        self._kept_findings: list[Finding] = []
        self._records: dict[tuple[str, str], Record] = {}
        self._profiles: dict[tuple[str, str, str], causes.Profiles] = {}
        self._details: dict[tuple[str, str, str], Details] = {}
        self._new_samples: list[tuple[Measurement, Sample]] = []
        self._killed: set[tuple[str, str]] = set()
        self._changed = {case.name for case in cases}
        self._lock = threading.Lock()  # two lanes may write at once

    def record(self, case: Case, build: str) -> Record:
        if (case.name, build) not in self._records:
            self._records[case.name, build] = Record(Measurement(case.name, build))
        return self._records[case.name, build]

    def change(self, case: Case, build: str) -> Measurement:
        self._changed.add(case.name)
        return self.record(case, build).measurement

    def working(self, case: Case) -> list[str]:
        """The builds in which it has run, and never failed."""
        measured = (self.record(case, build).measurement for build in self.builds)
        return [one.build for one in measured if one.survey and not one.failure]

    def add_first_trial(self, case: Case, build: str, seen: Seen) -> None:
        measurement = self.change(case, build)
        measurement.survey = seen.survey
        measurement.trials = {metric: [one] for metric, one in seen.trials.items()}
        self.digests[case.name, build], self.faults[case.name, build] = seen.digest, seen.faults
        self.cycles[case.name][build] = seen.cycle

    @property
    def new_cases(self) -> list[Case]:
        """Those that this attempt measures."""
        return [case for case in self.cases if case.name not in self.kept]

    def end_first_pass(self) -> None:
        for case in self.new_cases:
            for build in self.working(case):
                calls = Calls(self.cycles[case.name][build], self.faults[case.name, build])
                self.change(case, build).calls = calls

    def keep(self, records: Sequence[Record], found: Sequence[Finding]) -> None:
        """Take over all the records of one set-up from an earlier attempt, with their findings."""
        names = {record.measurement.case for record in records}
        for record in records:
            one = record.measurement
            assert one.calls is not None
            self._records[one.case, one.build] = record
            self.cycles[one.case][one.build] = one.calls.cycle
            self.faults[one.case, one.build] = one.calls.page_faults
            self._new_samples += [(one, sample) for sample in record.samples]
        self.kept |= names
        self._kept_findings += [f for f in found if f.case in names and f.kind in KEPT_FINDINGS]

    def call_limit(self, case: Case) -> float:
        """For one set-up, in any build. It is finite where the case leaks or drifts in one."""
        every = (self.record(case, build).measurement.trials for build in self.builds)
        return min(map(growth.call_limit, every), default=math.inf)

    def add_sample(self, case: Case, build: str, sample: Sample) -> None:
        measurement, samples = self.change(case, build), self.record(case, build).samples
        with self._lock:
            samples.append(sample)
            measurement.timing = pairing.overall(samples)
            measurement.phases = pairing.overall_phases(samples)
            self._new_samples.append((measurement, sample))

    def fail(self, case: Case, build: str, failure: Failure) -> bool:
        """Whether it counts. The first SIGKILL does not: it may have come from outside."""
        if failure.reason == KILLED and (case.name, build) not in self._killed:
            self._killed.add((case.name, build))
            return False
        self.change(case, build).failure = failure
        return True

    def add_printed(self, case: Case, build: str, text: str) -> None:
        if text and text not in (measurement := self.change(case, build)).printed:
            measurement.printed = (measurement.printed + text)[:KEPT_PRINT_CHARACTERS]

    def expand(self, case: Case, variants: Sequence[str]) -> list[Case]:
        """For a workload whose variants could not be listed without torch."""
        found = [replace(case, variant=name) for name in variants]
        with self._lock:
            at = self.cases.index(case)
            self.cases[at : at + 1] = found
        for build in self.builds:
            if failure := self.record(case, build).measurement.failure:
                for one in found:
                    self.change(one, build).failure = failure
        return found

    def check_outputs(self, case: Case) -> bool:
        """Compare the case's results between all builds. Returns whether any seem to differ."""
        seem_to_differ = False
        for one, other in combinations(self.builds, 2):
            mine, theirs = self.digests.get((case.name, one)), self.digests.get((case.name, other))
            if mine and theirs:
                found = outputs.between_builds(mine, theirs, self.options.device_type)
                seem_to_differ |= found == "differ"
                self.change(case, one).outputs[other] = self._believed(found, case.name)
                self.change(case, other).outputs[one] = self._believed(found, case.name)
                if self._believed(found, case.name) == "differ":
                    self._describe_difference(case, one, other)
        return seem_to_differ

    def _describe_difference(self, case: Case, *builds: str) -> None:
        for one, other in permutations(builds):
            digests = self.digests[case.name, one], self.digests[case.name, other]
            how = outputs.how(*digests, self.options.device_type)
            self.change(case, one).differences[other] = how or ""

    def variant_outputs(self, build: str, one: str, other: str) -> Outputs:
        mine, theirs = self.digests.get((one, build)), self.digests.get((other, build))
        if not mine or not theirs:
            return "unchecked"
        return outputs.between_variants(mine, theirs, self.options.device_type)

    def grouped(self, key: Callable[[Case], str]) -> dict[str, list[Case]]:
        groups = defaultdict(list)
        for case in self.cases:
            groups[key(case)].append(case)
        return groups

    def comparisons(self, case: Case) -> list[Comparison]:
        found = (self._with_cause(case, one) for one in self.compared(case, self.pairs))
        return [replace(one, **vars(self.details(one))) for one in found]

    def worst_first(self) -> list[tuple[Case, Comparison]]:
        """The comparisons of programs, and of the cases that have been profiled."""
        found = [
            (case, one)
            for case in self.cases
            if any((case.name, *pair) in self._profiles for pair in self.pairs) or case.program
            for one in self.comparisons(case)
        ]
        return sorted(found, key=lambda both: both[1].rank)

    def _with_cause(self, case: Case, found: Comparison) -> Comparison:
        profiles = self._profiles.get(found.key)
        if case.program:
            return programs.explain(found, profiles)
        if profiles is None:
            return found
        if found.verdict == "slower":
            return causes.explain(found, profiles)
        return causes.with_hidden_loss(found, profiles)

    def needs(self, variants: Sequence[Case]) -> dict[str, Need]:
        """Of the variants of one set-up, those that ask for more rounds, by name."""
        found: dict[str, Need] = {}
        for build in self.builds if len(variants) > 1 else ():
            records = {c.name: self.record(c, build) for c in variants if build in self.working(c)}
            found.update(needs.of_variants(records))
        for case in variants:
            records = {build: self.record(case, build) for build in self.working(case)}
            extra = [c.pair for c in self.compared(case, self.extra_pairs) if time_in_doubt(c)]
            pairs = self.pairs + extra
            if need := needs.of_case(case, records, pairs, self.options, len(variants) > 1):
                found.setdefault(case.name, need)
        return found

    def unexplained(self) -> list[tuple[Case, Comparison]]:
        """What has become `slower` since the last save, or in an earlier attempt."""
        return [
            (case, one)
            for case in self.cases
            if case.name in self._changed or case.name in self.kept
            for one in self.compared(case, self.pairs)
            if one.verdict == "slower" and one.key not in self._profiles and self.explained
        ]

    def add_profiles(self, comparison: Comparison, profiles: causes.Profiles) -> None:
        self._profiles[comparison.key] = profiles
        self._changed.add(comparison.case)

    def profile_pairs(self, comparison: Comparison) -> list[Pair]:
        return self._profiles.get(comparison.key, causes.Profiles()).pairs

    def used_ops(self) -> dict[Case, set[str]]:
        """Of the team's own cases that have been profiled."""
        own = {c.name: c for c in self.cases if not c.built_in and c.workload != SNIPPET}
        found: dict[Case, set[str]] = defaultdict(set)
        for (name, *_), profiles in self._profiles.items():
            for profile in profiles.pairs[0] if profiles.pairs and name in own else ():
                found[own[name]] |= {one.op for one in profile.ops if one.op.startswith("aten::")}
        return found

    def details(self, comparison: Comparison) -> Details:
        return self._details.get(comparison.key, Details())

    def add_details(self, comparison: Comparison, details: Details) -> None:
        self._details[comparison.key] = details
        self._changed.add(comparison.case)

    def changes(self) -> tuple[list[Case], list[tuple[Measurement, Sample]]]:
        """The cases that have changed since they were saved, and the samples that were added."""
        return [case for case in self.cases if case.name in self._changed], self._new_samples

    def mark_saved(self) -> None:
        self._changed, self._new_samples = set(), []

    def findings(self) -> list[Finding]:
        found = (one for build in self.builds for one in self._findings(build))
        new = (one for one in found if one.case not in self.kept or one.kind not in KEPT_FINDINGS)
        return list(dict.fromkeys([*self._kept_findings, *new, *self.hidden]))

    def compared(self, case: Case, pairs: Sequence[tuple[str, str]]) -> list[Comparison]:
        """Without their causes."""
        rule = self.options.threshold_of(case.name), self.options.strict_same
        return [
            compare(case, self.record(case, one), self.record(case, other), *rule)
            for one, other in pairs
        ]

    def _findings(self, build: str) -> Iterator[Finding]:
        records = {case.name: self.record(case, build) for case in self.cases}
        equal = partial(self._believed_of_variants, build)
        for variants in self.grouped(lambda case: case.setup).values():
            yield from findings.variant_findings(variants, records, equal)
        for sweep in self.grouped(lambda case: case.workload).values():
            yield from cliffs(sweep, records)
        baselines = [one for one, other in self.pairs if other == build]
        partners = baselines + [other for one, other in self.pairs if one == build]
        for case in self.cases:
            mine = records[case.name].measurement
            before = self.record(case, baselines[0]).measurement if baselines else None
            yield from findings.hidden_sync(mine, before)
            yield from findings.recompiles(mine)
            for theirs in (self.record(case, partner).measurement for partner in partners):
                if case.name in self.looked_twice or min(mine.trial_count, theirs.trial_count) > 1:
                    yield from findings.slow_first_call(mine, theirs)

    def _believed_of_variants(self, build: str, one: str, other: str) -> Outputs:
        return self._believed(self.variant_outputs(build, one, other), one)

    def _believed(self, found: Outputs, case: str) -> Outputs:
        return "unchecked" if found == "differ" and case not in self.looked_twice else found
