"""The search for remedies. Each candidate is one more build, measured beside the two real ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from torchtrend.diagnosis.remedies import Candidate, candidates, nearby
from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.causes import Attempt, OpCall, Remedy
from torchtrend.model.comparisons import Comparison
from torchtrend.model.options import Options
from torchtrend.releases.index import IndexUnavailableError
from torchtrend.releases.resolve import offered
from torchtrend.settings import Settings
from torchtrend.stats.verdicts import MAX_ROUNDS, SCREENING_ROUNDS
from torchtrend.worker import programs
from torchtrend.worker.explaining import minimal
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.preparing import Prepared
from torchtrend.worker.probe.program.startup import REMEDY_VARIABLE

MOST_CASES = 5  # of a job. Each takes minutes
AT_ONCE = 5  # candidates, each of which holds a torch in memory
WON_SHARE = 0.25  # of the loss, in log ratios. What wins back less is not worth a change

Prepare = Callable[[Sequence[Build], Case, Options], AbstractContextManager[Prepared]]


@dataclass(frozen=True)
class _Measured:
    """A candidate, against the slower build and against the baseline."""

    gain: Comparison
    rest: Comparison


def search(
    job: Prepared,
    results: JobResults,
    builds: Sequence[Build],
    settings: Settings,
    prepare: Prepare,
) -> None:
    slower = [(case, one) for case, one in results.worst_first() if _has_lost(one)]
    if len(slower) > MOST_CASES:
        job.bench.notes.append(f"Remedies were sought only for the {MOST_CASES} worst cases.")
    job.bench.end_fork_servers()
    by_name = {build.name: build for build in builds}
    for case, found in slower[:MOST_CASES]:
        ends = by_name[found.baseline], by_name[found.candidate]
        call = next(iter(results.op_calls.get(found.key, ())), None)
        outcomes = list(_Search(job, settings, prepare, case, found, ends).outcomes(call))
        remedies = sorted((o for o in outcomes if isinstance(o, Remedy)), key=lambda o: o.ratio)
        tried = [one for one in outcomes if isinstance(one, Attempt)]
        results.add_details(found, replace(results.details(found), remedies=remedies, tried=tried))


@dataclass(frozen=True)
class _Search:
    job: Prepared
    settings: Settings
    prepare: Prepare
    case: Case
    found: Comparison
    ends: tuple[Build, Build]

    def outcomes(self, call: OpCall | None) -> Iterator[Remedy | Attempt]:
        """Two rounds show which are promising. Only those get a verdict, from fresh processes."""
        found, bench = self.found, self.job.bench
        call = found.minimal.call if found.minimal else call
        every = candidates(bench.options.device_type, found.losing_op, call, self._versions())
        subjects = dict.fromkeys(every, self.case)
        if found.minimal and self.case.program:  # a round of it takes far longer than one of its op
            alone = minimal.as_case(bench, found.minimal.call, self.case)
            subjects |= {one: alone for one in every if not one.above_ops}
        promising = []
        for subject in dict.fromkeys(subjects.values()):
            its = [one for one in every if subjects[one] == subject]
            for one, measured in self._measure(subject, its, SCREENING_ROUNDS):
                if measured and self._wins_back(self._ratio(measured.gain)):
                    promising.append(one)
                else:
                    yield Attempt(one.description, "no_gain" if measured else "failed")
        for one, measured in self._measure(self.case, promising, MAX_ROUNDS):
            yield self._outcome(one, measured)

    def _outcome(self, candidate: Candidate, measured: _Measured | None) -> Remedy | Attempt:
        if measured is None:
            return Attempt(candidate.description, "failed")
        gain, rest = measured.gain, measured.rest
        step = gain.metric("step") if _has_slower_steps(self.found) else None
        faster = step.verdict == "better" if step else gain.verdict == "faster"
        if faster and rest.ratio and self._wins_back(self._ratio(gain)):
            if self.found.verdict != "slower":  # only its steps are
                return Remedy(candidate.description, self._ratio(rest), rest.outputs)
            return Remedy(candidate.description, rest.ratio, rest.outputs, rest.low, rest.high)
        best = 1 + step.low / step.baseline if step else gain.low or 0.0
        open_still = (step or gain).verdict == "unsure" and self._wins_back(best)
        return Attempt(candidate.description, "unsure" if open_still else "no_gain")

    def _ratio(self, of: Comparison) -> float:
        """Of a program's steps where those lost the time: quicker imports do not win that back."""
        step = of.metric("step") if _has_slower_steps(self.found) else None
        return step.candidate / step.baseline if step else of.ratio or 1

    def _wins_back(self, ratio: float) -> bool:
        return ratio <= math.pow(self._ratio(self.found), -WON_SHARE)

    def _versions(self) -> list[str]:
        baseline, slower = (Version(one.version) if one.version else None for one in self.ends)
        if slower is None:
            return []
        with suppress(IndexUnavailableError):
            return nearby(baseline, slower, offered(IndexSpec(variant=slower.local), self.settings))
        self.job.bench.notes.append("The index did not answer, so no other version was tried.")
        return []

    def _measure(
        self, case: Case, every: Sequence[Candidate], rounds: int
    ) -> Iterator[tuple[Candidate, _Measured | None]]:
        """None for one that could not be installed, or failed."""
        baseline, slower = (build.name for build in self.ends)
        for first in range(0, len(every), AT_ONCE):
            some = {self._build(one): one for one in every[first : first + AT_ONCE]}
            # The threshold must lie below what a remedy can win back.
            threshold = min(self.job.bench.options.threshold, (self._ratio(self.found) - 1) / 2)
            options = replace(
                self.job.bench.options,
                chosen_pairs=[(slower, build.name) for build in some],
                threshold=threshold,
                thresholds={},
                strict_same=False,
            )
            try:
                with self.prepare([*self.ends, *some], case, options) as prepared:
                    results = _run(prepared, self.settings, case, rounds)
            except TorchtrendError as error:  # the run's own verdicts stand
                self.job.bench.notes.append(f"Some remedies could not be tried. {error}")
                results = JobResults([case], [], options, [])
            for build, one in some.items():
                gain, rest = results.compared(case, [(slower, build.name), (baseline, build.name)])
                yield one, _Measured(gain, rest) if gain.ratio and rest.ratio else None

    def _build(self, candidate: Candidate) -> Build:
        slower = self.ends[1]
        inside = candidate.inside and f"{REMEDY_VARIABLE}={candidate.inside}"
        variables = *slower.settings.variables, *filter(None, [candidate.variable, inside])
        return replace(
            slower,
            name=f"remedy: {candidate.description}",
            version=candidate.version or slower.version,
            settings=replace(slower.settings, variables=variables),
        )


def _run(prepared: Prepared, settings: Settings, case: Case, rounds: int) -> JobResults:
    bench, builds = prepared.bench, list(prepared.opened.ready)
    results = JobResults([case], builds, bench.options, [], explained=False)
    if case.program:
        launcher = programs.Launcher(bench, settings, case, prepared.sides)
        programs.measure(launcher, results, None, lambda _: None, rounds)
        return results
    timing = Rounds(bench, None, rounds)
    with lanes.open_lanes(bench, builds, cold=True) as first:
        usable = [build for build in builds if build not in first[0].unusable]
        results = JobResults([case], usable, bench.options, [], explained=False)
        timing.begin(first, results)
    timing.finish(results, lambda _: None)
    return results


def _has_lost(found: Comparison) -> bool:
    return found.verdict == "slower" or _has_slower_steps(found)


def _has_slower_steps(found: Comparison) -> bool:
    return any(one.metric == "step" for one in found.worse)
