"""The search for remedies. Each candidate is one more build, measured beside the two real ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version

from torchtrend.diagnosis.causes import has_lost_time
from torchtrend.diagnosis.remedies import (
    Candidate,
    for_compiled_code,
    nearby_versions,
    replacing,
    switching,
    undoing,
    using,
)
from torchtrend.errors import DiskFullError, TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.causes import Attempt, CompiledCodeCause, Remedy
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.options import Options
from torchtrend.projects.torch_packages import cuda_packages
from torchtrend.releases.index import IndexUnavailableError
from torchtrend.releases.resolve import available_versions
from torchtrend.stats.verdicts import MAX_ROUNDS, SCREENING_ROUNDS
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.explaining import minimal
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.measuring.subject import Subject
from torchtrend.worker.probe.variables import REMEDY_VARIABLE
from torchtrend.worker.subjects import subject_class
from torchtrend.worker.subjects.workloads.probes import open_probes

MAX_CASES = 5  # of a job, since each takes minutes
CANDIDATES_AT_ONCE = 5  # each holds a torch in memory
MIN_WON_SHARE = 0.25  # of the loss, in log ratios. What wins back less is not worth a change

Prepare = Callable[[Sequence[Build], Case, Options], AbstractContextManager[Context]]


@dataclass(frozen=True)
class _Effect:
    """A candidate's comparisons."""

    gain: Comparison  # with the slower build
    rest: Comparison  # with the baseline


def search_remedies(subject: Subject[Any], builds: Sequence[Build], prepare: Prepare) -> None:
    results, by_name = subject.results, {build.name: build for build in builds}
    slowdowns = [(case, row) for case, row in results.worst_first() if has_lost_time(row)]
    if len(slowdowns) > MAX_CASES:
        subject.context.notes.append(f"Remedies were sought only for the {MAX_CASES} worst cases.")
    subject.context.end_fork_servers()
    for case, slowdown in slowdowns[:MAX_CASES]:
        ends = by_name[slowdown.baseline], by_name[slowdown.candidate]
        outcomes = list(_Search(subject, prepare, case, slowdown, ends).outcomes())
        remedies = [outcome for outcome in outcomes if isinstance(outcome, Remedy)]
        remedies.sort(key=lambda remedy: (remedy.outputs == "differ", remedy.ratio))
        tried = [outcome for outcome in outcomes if isinstance(outcome, Attempt)]
        results.add_diagnosis(slowdown, replace(slowdown.diagnosis, remedies=remedies, tried=tried))


@dataclass(frozen=True)
class _Search:
    subject: Subject[Any]
    prepare: Prepare
    case: Case
    slowdown: Comparison
    ends: tuple[Build, Build]  # the baseline and the slower build

    def outcomes(self) -> Iterator[Remedy | Attempt]:
        """Screen all candidates in two rounds, and judge the promising ones in fresh processes."""
        slowdown, context = self.slowdown, self.subject.context
        reproducer = slowdown.diagnosis.minimal
        cases = dict.fromkeys([*self._changes(), *using(self._nearby_versions())], self.case)
        if reproducer and not self.subject.runs_in_probes:  # its op's rounds are far shorter
            workload = minimal.as_workload(context, reproducer.call, self.case)
            cases |= {candidate: workload for candidate in cases if not candidate.above_ops}
        promising = []
        for case in dict.fromkeys(cases.values()):
            group = [candidate for candidate in cases if cases[candidate] == case]
            for candidate, effect in self._measure(case, group, SCREENING_ROUNDS):
                if effect and self._wins_back(self._change(effect.gain).ratio):
                    promising.append(candidate)
                else:
                    yield Attempt(candidate.description, "no_gain" if effect else "failed")
        for candidate, effect in self._measure(self.case, promising, MAX_ROUNDS):
            yield self._outcome(candidate, effect)

    def _changes(self) -> Iterator[Candidate]:
        """Yield the candidates that keep the slower build's torch."""
        slowdown, context = self.slowdown, self.subject.context
        device_type = self._options_of_ops().device_type
        if isinstance(slowdown.cause, CompiledCodeCause):
            with open_probes(context, slowdown.pair) as (probes,):
                defaults = probes.broadcast(slowdown.pair, "compiler_defaults")
            context.end_fork_servers()
            before, after = (defaults.get(build, {}) for build in slowdown.pair)
            yield from for_compiled_code(slowdown.cause, before, after, device_type)
            return
        yield from undoing(slowdown.diagnosis.related, self._library_packages())
        has_numpy = "numpy" in context.environments[slowdown.candidate].facts.libraries
        # The first recorded call of each op will do, unless another is the reproducer.
        calls = self.subject.results.op_calls.get(slowdown.key, [])[::-1]
        calls += [slowdown.diagnosis.minimal.call] if slowdown.diagnosis.minimal else []
        for call in {call.op: call for call in calls if call.signature}.values():
            yield from replacing(call, device_type, has_numpy)
        yield from switching(device_type, slowdown.losing_op)

    def _options_of_ops(self) -> Options:
        """Return the options, with the threads and the device that the case's ops ran with."""
        program = self.subject.results.measurement(self.case, self.slowdown.candidate).program
        return self.subject.context.as_run_by({self.slowdown.candidate: program}).options

    def _outcome(self, candidate: Candidate, effect: _Effect | None) -> Remedy | Attempt:
        if effect is None:
            return Attempt(candidate.description, "failed")
        gain, rest = effect.gain, effect.rest
        change = self._change(gain)
        if change.verdict == "better" and self._wins_back(change.ratio):
            # A report's ratios are of the whole time, unless only the steps are slower.
            left = rest.changes["time"] if self.slowdown.is_slower else self._change(rest)
            bounds = left.ratio_low, left.ratio_high
            other_draws = bool(rest.results and rest.results.verdict == "random_stream")
            return Remedy(
                candidate.description,
                left.ratio,
                rest.outputs,
                *bounds,
                candidate.code,
                other_draws,
            )
        may_help = change.verdict == "unsure" and self._wins_back(change.ratio_low or 0.0)
        return Attempt(candidate.description, "unsure" if may_help else "no_gain")

    def _change(self, comparison: Comparison) -> Change:
        """Return the change in steps if they lost the time, since quicker imports are no remedy."""
        lost, step = self.slowdown.changes.get("step"), comparison.changes.get("step")
        return step if step and lost and lost.is_worse else comparison.changes["time"]

    def _wins_back(self, ratio: float) -> bool:
        return ratio <= math.pow(self._change(self.slowdown).ratio, -MIN_WON_SHARE)

    def _library_packages(self) -> dict[str, str]:
        """Return NVIDIA's packages that can be swapped. An interpreter is never written to."""
        environments = (self.subject.context.environments[end.name] for end in self.ends)
        old, new = (
            cuda_packages(e.facts.libraries.get("cuda"), pins(e.lock)) for e in environments
        )
        return dict(old.items() & new.items()) if self.ends[1].version else {}

    def _nearby_versions(self) -> list[str]:
        context = self.subject.context
        baseline, slower = (Version(end.version) if end.version else None for end in self.ends)
        if slower is None:
            return []
        with suppress(IndexUnavailableError):
            versions = available_versions(IndexSpec(variant=slower.local), context.settings)
            return nearby_versions(baseline, slower, versions)
        context.notes.append("The index did not answer, so no other version was tried.")
        return []

    def _measure(
        self, case: Case, group: Sequence[Candidate], max_rounds: int
    ) -> Iterator[tuple[Candidate, _Effect | None]]:
        """Yield each candidate with its effect, or with None if it did not install or failed."""
        (baseline, slower), options = (end.name for end in self.ends), self.subject.context.options
        options = options if case == self.case else self._options_of_ops()
        # The threshold must lie below what a remedy can win back.
        threshold = min(options.threshold, (self._change(self.slowdown).ratio - 1) / 2)
        options = replace(options, threshold=threshold, thresholds={}, strict_same=False)
        for first in range(0, len(group), CANDIDATES_AT_ONCE):
            batch = {self._as_build(c): c for c in group[first : first + CANDIDATES_AT_ONCE]}
            options = replace(options, chosen_pairs=[(slower, build.name) for build in batch])
            try:
                with self.prepare([*self.ends, *batch], case, options) as context:
                    results = Results([case], list(context.environments), options)
                    is_final = max_rounds > SCREENING_ROUNDS
                    results.checked_pairs = [(baseline, b.name) for b in batch if is_final]
                    Rounds(subject_class(case)(context, results), max_rounds=max_rounds).measure()
            except DiskFullError:
                raise
            except TorchtrendError as error:  # the run's own verdicts stand
                self.subject.context.notes.append(f"Some remedies could not be tried. {error}")
                results = Results([case], [], options)
            for build, candidate in batch.items():
                gain, rest = results.compare(case, [(slower, build.name), (baseline, build.name)])
                yield candidate, _Effect(gain, rest) if gain.ratio and rest.ratio else None

    def _as_build(self, candidate: Candidate) -> Build:
        slower = self.ends[1]
        code = candidate.code and f"{REMEDY_VARIABLE}={candidate.code}"
        variables = *slower.settings.variables, *filter(None, [candidate.variable, code])
        packages = *slower.settings.packages, *filter(None, [candidate.package])
        return replace(
            slower,
            name=f"remedy: {candidate.description}",
            version=candidate.version or slower.version,
            settings=replace(slower.settings, variables=variables, packages=packages),
        )
