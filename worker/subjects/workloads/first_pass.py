"""The first pass: a trial of each case in each build, and more trials where something moved."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count, permutations

from torchtrend.diagnosis import variant_results, workload_results
from torchtrend.model.cases import Case
from torchtrend.model.changes import Change
from torchtrend.model.digests import Digest
from torchtrend.model.measurements import Measurement
from torchtrend.model.results import ResultCheck
from torchtrend.stats.comparisons import trial_changes
from torchtrend.stats.trials import MAX_TRIALS, wants_trials
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import FailurePolicy, Incident
from torchtrend.worker.measuring.lanes import share_among_lanes
from torchtrend.worker.measuring.results import BuildPair, Key, Results, group_cases
from torchtrend.worker.subjects.workloads import trial
from torchtrend.worker.subjects.workloads.loaded_setup import count_probe_lanes
from torchtrend.worker.subjects.workloads.probe_process import ProbeFailed
from torchtrend.worker.subjects.workloads.probes import Probes, open_probes
from torchtrend.worker.subjects.workloads.trial import MEMORY_METRICS, TrialResult
from torchtrend.worker.subjects.workloads.watch import WatchSeconds

# Further trials may take a share of the budget, or else a multiple of the first trials' time.
CONFIRMING_BUDGET_SHARE, CONFIRMING_FIRST_PASSES = 0.15, 4
MIN_BUDGETED_SECONDS, MIN_UNBUDGETED_SECONDS = 20.0, 120.0
# Further trials watch growing memory for these multiples of the first one's time. A cache gets
# longer to fill. Once memory has grown even for that long, only its rate is left to learn.
CACHE_WATCH_FACTOR, LEAK_WATCH_FACTOR = 2, 0.1


class FirstPass:
    def __init__(self, context: Context, results: Results, failures: FailurePolicy) -> None:
        self._context, self._results, self._failures = context, results, failures
        self._device_type = results.options.device_type
        self._digests: dict[Key, Digest] = {}
        self._watch_seconds, self._numbers = WatchSeconds.for_trials(1), count(1)

    def run(self, lanes: Sequence[Probes], budget_seconds: float | None) -> None:
        """Try the tables' ops last, with the modules that torch imports late already there.

        Each of hundreds would else wait for the same import, and be charged with it.
        """
        cases = self._new_cases()
        self._watch_seconds = WatchSeconds.for_trials(len(cases) * len(self._results.builds))
        self._run_stage(lanes, budget_seconds, of_ops=False)
        for probes in lanes:
            probes.preloads = True
        self._run_stage(lanes, budget_seconds, of_ops=True)

    def _run_stage(
        self, lanes: Sequence[Probes], budget_seconds: float | None, of_ops: bool
    ) -> None:
        context, results, started = self._context, self._results, self._context.now()

        def cases() -> list[Case]:
            return [case for case in self._new_cases() if case.is_one_op == of_ops]

        def visit(probes: Probes, case: Case) -> None:
            total = len(results.cases) - len(results.resumed)
            number = min(next(self._numbers), total)
            context.progress(f"First calls, {number} of {total}: {case.name}")
            self._run_first_trials(probes, case, results.builds, crowded=len(lanes) > 1)

        share_among_lanes(context, lanes, cases(), visit)
        self._settle(lanes[0], lambda probes, case, b: self._run_first_trials(probes, case, [b]))
        if budget_seconds is None:
            spent_seconds = context.now() - started
            seconds = max(MIN_UNBUDGETED_SECONDS, CONFIRMING_FIRST_PASSES * spent_seconds)
        else:
            seconds = max(MIN_BUDGETED_SECONDS, CONFIRMING_BUDGET_SHARE * budget_seconds)
        self._confirm_metrics(lanes, cases(), context.now() + seconds)

    def _new_cases(self) -> list[Case]:
        return [case for case in self._results.cases if case.name not in self._results.resumed]

    def _settle(self, probes: Probes, run: Callable[[Probes, Case, str], None]) -> bool:
        """Retry each failed trial in a fresh probe. Return True if there were any."""

        def retry(build: str, cases: Sequence[Case]) -> None:
            for case in (case for case in cases if case in self._results.cases):
                probes.retire([build])
                run(probes, case, build)

        return self._failures.settle(retry)

    def _run_first_trials(
        self, probes: Probes, case: Case, builds: Sequence[str], crowded: bool = False
    ) -> None:
        for build in builds:
            try:
                result = self._run_trial(probes, case, build, self._watch_seconds, crowded)
            except trial.HasVariants as error:  # which could not be listed without torch
                variants = [replace(case, variant=name) for name in error.variants]
                self._results.replace_case(case, variants)
                for variant in variants:
                    self._run_first_trials(probes, variant, self._results.builds, crowded)
                return
            if result:
                measurement = self._results.edit(case, build)
                measurement.survey, measurement.calls = result.survey, result.calls
                measurement.trials = {metric: [value] for metric, value in result.trials.items()}
                self._digests[case.name, build] = result.digest

    def _run_trial(
        self,
        probes: Probes,
        case: Case,
        build: str,
        watch_seconds: WatchSeconds | None,
        crowded: bool = False,
    ) -> TrialResult | None:
        """Return the trial's result, or report its failure and return None."""
        try:
            result = trial.run(probes, case, build, watch_seconds)
            if case.is_one_op and watch_seconds and result.has_imported:
                probes.note_late_imports(build)
                probes.retire([build])
                result = trial.run(probes, case, build, watch_seconds)
            if watch_seconds and result.compilation:
                self._results.compilations[case.name, build] = result.compilation
            return result
        except ProbeFailed as error:
            self._failures.report(Incident(case, build, error.failure, crowded=crowded))
            return None
        finally:
            self._results.add_printed(case, build, probes.processes[build].take_output())
            probes.note_late_imports(build)
            probes.clear([build])

    def _confirm_metrics(
        self, lanes: Sequence[Probes], tried: Sequence[Case], deadline: float
    ) -> None:
        """Add trials to cases with an undecided metric, the largest change for the worse first."""
        context, results = self._context, self._results

        def confirm(probes: Probes, case: Case) -> None:
            while (builds := self._builds_short_of_trials(case)) and context.now() < deadline:
                context.progress(f"Confirming first calls and memory: {case.name}")
                for build in random.sample(builds, len(builds)):
                    self._add_trial(probes, case, build)

        def floors_added(case: Case) -> float:
            return max(change.added / change.floor for _, change in self._undecided_metrics(case))

        while cases := list(filter(self._builds_short_of_trials, tried)):
            cases.sort(key=floors_added, reverse=True)
            lane_count = count_probe_lanes(context, results, cases, len(results.cases))
            share_among_lanes(context, lanes[:lane_count], cases, confirm)
            if not self._settle(lanes[0], self._add_trial):
                return

    def _add_trial(self, probes: Probes, case: Case, build: str) -> None:
        measurement = self._results.edit(case, build)
        growths = (measurement.trials.get(leak, []) for _, leak in MEMORY_METRICS.values())
        leaks = any(len(trials) > 1 and trials[1].value for trials in growths)
        factor = LEAK_WATCH_FACTOR if leaks else CACHE_WATCH_FACTOR
        seconds = replace(self._watch_seconds, growth=self._watch_seconds.growth * factor)
        probes.retire([build])
        if result := self._run_trial(probes, case, build, seconds):
            result.add_to(measurement)

    def _undecided_metrics(self, case: Case) -> Iterator[tuple[list[Measurement], Change]]:
        results = self._results
        rule = results.options.threshold_of(case.name), results.options.strict_same
        for pair in results.working_pairs(case, results.all_pairs):
            sides = results.measurements(case, pair)
            changes = trial_changes(sides[0], sides[1], *rule).values()
            yield from ((sides, change) for change in changes if wants_trials(change))

    def _builds_short_of_trials(self, case: Case) -> list[str]:
        """Return the builds that have had the fewest trials in a pair with an undecided metric."""
        builds = set()
        for sides, _ in self._undecided_metrics(case):
            fewest = min(side.trial_count for side in sides)
            builds |= {s.build for s in sides if s.trial_count == fewest < MAX_TRIALS}
        return sorted(builds)

    def accept_agreeing_outputs(self) -> list[Case]:
        """Record the outputs in which nothing differs, and return the other cases."""
        builds, device_type, suspects = self._results.builds, self._device_type, []
        for variants in group_cases(self._new_cases()):
            variants_differ = any(
                variant_results.compare(*pair, device_type) == "differ"
                for build in builds
                for pair in combinations(self._digests_of(variants, [build]), 2)
            )
            for case in variants:
                if variants_differ or self._builds_that_differ(case):
                    suspects.append(case)
                else:
                    self._record_outputs(case)
        return suspects

    def confirm_outputs(self, cases: Sequence[Case]) -> None:
        """Call the cases again in fresh probes, as they are and with a nudge, for controls."""
        with open_probes(self._context, self._results.builds) as (probes,):
            for case in cases:
                self._context.progress(f"A second look at {case.name}")
                for build in self._results.working_builds(case):
                    self._call_again(probes, case, build)
                self._settle(probes, self._call_again)
                for build in self._builds_that_differ(case):
                    digest = self._digests[case.name, build]
                    self._digests[case.name, build] = trial.with_nudge(probes, case, build, digest)
                self._record_outputs(case)

    def _call_again(self, probes: Probes, case: Case, build: str) -> None:
        if result := self._run_trial(probes, case, build, None):
            first, second = self._digests[case.name, build], result.digest
            verdict = variant_results.compare(first, second, self._device_type)
            unstable = first.unstable or second.unstable or verdict != "agree"
            self._digests[case.name, build] = replace(
                first, unstable=unstable, controls=[second.outputs]
            )

    def _digests_of(self, cases: Sequence[Case], builds: Sequence[str]) -> list[Digest]:
        keys = ((case.name, build) for case in cases for build in builds)
        return [self._digests[key] for key in keys if key in self._digests]

    def _checks(self, case: Case) -> dict[BuildPair, ResultCheck]:
        digests = {b: d for b in self._results.builds if (d := self._digests.get((case.name, b)))}
        pairs = permutations(digests, 2)
        return {(a, b): workload_results.judge(digests[a], digests[b]) for a, b in pairs}

    def _builds_that_differ(self, case: Case) -> list[str]:
        """Return each baseline from which another build differs by more than its controls do."""
        checks = self._checks(case).items()
        return sorted({baseline for (baseline, _), check in checks if check.verdict == "changed"})

    def _record_outputs(self, case: Case) -> None:
        keys = ((case.name, build) for build in self._results.builds)
        self._results.digests |= {key: self._digests[key] for key in keys if key in self._digests}
        for (baseline, candidate), check in self._checks(case).items():
            self._results.edit(case, baseline).results[candidate] = check
