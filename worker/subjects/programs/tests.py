"""A project's tests as a subject. In a round each build has one pytest, and they take turns."""

import math
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby

from torchtrend import formatting
from torchtrend.errors import DiskFullError, TorchtrendError
from torchtrend.limits import MAX_TESTS
from torchtrend.model.cases import Case
from torchtrend.model.causes import UnknownCause
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Failure, Profile, Sample, Survey
from torchtrend.model.op_calls import OpCall
from torchtrend.model.programs import ProgramRun
from torchtrend.sandbox.disk import FULL_DISK
from torchtrend.sandbox.plan import Refusal
from torchtrend.stats import schedule
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import Incident, checked_failure
from torchtrend.worker.measuring.profiling import without_warm_up
from torchtrend.worker.measuring.refusals import describe_refusals
from torchtrend.worker.measuring.results import ComparisonKey, Results
from torchtrend.worker.measuring.subject import (
    CallsRequest,
    NoProfile,
    Pairs,
    ProfilePlan,
    read_op_calls,
)
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.program import (
    MAX_PROFILE_PAIRS,
    ProgramSubject,
    missing_torch_doubt,
    read_ops,
)
from torchtrend.worker.subjects.programs.pytest_turns import Blocks, PytestTurns, Reply
from torchtrend.worker.subjects.programs.quick_tests import QuickTests, RoundPlan
from torchtrend.worker.subjects.programs.run import Event, Run
from torchtrend.worker.subjects.programs.turns import advance_together

PLUGIN = "torchtrend.worker.probe.program.pytest_plugin"
PYTEST = "python", "-m", "pytest", "-p", PLUGIN, "--rootdir=.", "--tb=short"
COLLECTING = ""  # stands for a test's name while pytest imports the files
MAX_EXPLAINED = 10  # of the slower tests that were screened. Each cause takes seconds


@dataclass
class _Collection:
    """What pytest found in one build."""

    refusals: Collection[Refusal]  # by the sandbox, meanwhile
    tests: list[str] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)  # by file

    def why_missing(self, test: str) -> Failure:
        failures = (failure for file, failure in self.failures.items() if test.startswith(file))
        return next(failures, Failure("unsupported", "pytest finds no such test."))


class Tests(ProgramSubject):
    def __init__(self, context: Context, results: Results) -> None:
        program = results.cases[0].program
        assert program
        super().__init__(context, results, [*PYTEST, *(f"./{target}" for target in program.tests)])
        self._chosen = [case.variant for case in results.cases if case.variant]
        self._runs_all = len(self._chosen) < len(results.cases)
        # A job's second attempt finds all its tests listed, and screens the same ones again.
        self._named = {*program.tests, *(case.name for case in results.cases if not case.screen)}
        self._turns, self._quick = PytestTurns(context, self.failures), QuickTests(results)
        self._benchmarks: set[str] = set()  # the tests that use pytest-benchmark
        self._call_seconds: dict[str, float] = {}  # by test, in its slowest build
        self._block_seconds: dict[str, float] = {}  # the same, with its fixtures
        self._doubts: dict[str, str | None] = {}  # by build
        self._torch_facts: dict[str, Event] = {}  # by build
        self._foreign_cards: dict[str, Failure] = {}  # by build
        self._profiled: dict[str, Run] = {}  # by build: the pytest that serves all profiles
        self._profiled_stack = ExitStack()

    @contextmanager
    def open_lanes(
        self, builds: Sequence[str], count: int = 1, *, first: bool = False
    ) -> Iterator[list[Lane]]:
        self._profiled = {}
        with super().open_lanes(builds, count, first=first) as lanes, self._profiled_stack:
            yield lanes

    def run_first(self, lanes: Sequence[Lane], budget: Budget) -> None:
        results, lane = self.results, lanes[0]
        collections = {build: self._run_twice_each(lane, build) for build in results.builds}
        results.cases[:] = cases = self._cases_of(collections)
        for build, collection in collections.items():
            self._report_missing(build, collection, cases)

        def retry(build: str, failed: Sequence[Case]) -> None:
            collection = self._run_twice_each(lane, build, {case.name for case in failed})
            self._report_missing(build, collection, failed)

        self.failures.settle(retry)
        for case in cases:
            for build in results.builds:
                measurement = results.edit(case, build)
                command = shlex.join(["pytest", case.name])
                origin = self.context.environments[build].packages_from
                facts = self._torch_facts.get(build, {})
                measurement.program = ProgramRun(command, packages_from=origin, **facts)
                measurement.doubt = self._doubts.get(build) or measurement.doubt
                if measurement.survey and (failure := self._wrong_device(build)):
                    measurement.failure, measurement.survey = measurement.failure or failure, None
        skipped = [case for case in cases if self._runs_all and self._is_skipped(case)]
        if 0 < len(skipped) < len(cases):
            results.cases[:] = [case for case in cases if case not in skipped]
            count = formatting.count(len(skipped), "test")
            names = ", ".join(case.name for case in skipped[:3])
            self.context.notes.append(f"Every build skipped {count}, such as {names}.")
        plain = {name: s for name, s in self._block_seconds.items() if name not in self._benchmarks}
        self._quick.choose(plain, self._turns.test_ids, self._named)

    def _wrong_device(self, build: str) -> Failure | None:
        """Return why none of the build's tests counts. One test alone need not use a card."""
        names_tests = not self._runs_all or any("::" in t for t in self.launcher.program.tests)
        if names_tests and not self.card_use.is_seen:
            return None
        return self._foreign_cards.get(build) or self.card_use.fallback(build)

    def _run_twice_each(self, lane: Lane, build: str, only: Collection[str] = ()) -> _Collection:
        """Run each test twice, since its first call is not like the later ones."""
        done: set[str] = set()
        while True:  # a test that ends the process must not hide the rest
            with self._start_pytest(lane, [build]) as runs:
                collection = self._read_collection(run := runs[build])
                if run.gate is None:
                    return replace(collection, tests=list(done))
                tests = [t for t in collection.tests if t not in done and (t in only or not only)]
                for test in (test for test in tests if not run.ended):
                    self.context.progress(f"First run under {build}: {test}")
                    self._run_twice(run, self._case_of(test), build)
                    done.add(test)
                run.group.sample_usage()
                self.note_first_run(build, run)
                if run.cards or not self._torch_facts.get(build):
                    self._torch_facts[build] = run.torch_facts
                if run.cards and (failure := self.card_use.failure(build, run)):
                    self._foreign_cards[build] = failure
                if run.events["torch"] or build not in self._doubts:
                    self._doubts[build] = missing_torch_doubt(build, run)
                if done.issuperset(tests):
                    return collection

    def _read_collection(self, run: Run) -> _Collection:
        collection = _Collection(run.sandbox.take_refusals())
        if run.gate is None:
            collection.failures[""] = run.failure or Failure("error", "pytest ran nothing.")
            return collection
        for file, report in run.gate["uncollected"].items():
            collection.failures[file] = checked_failure(Failure(**report), self.context.secrets)
        if not collection.failures:
            self.failures.refusals.note_pass(COLLECTING, collection.refusals)
        test_ids = self.context.secrets.mask_test_ids(run.gate["tests"])
        self._turns.test_ids |= test_ids
        benchmarks = set(run.gate["benchmarks"])
        self._benchmarks |= {name for name, test in test_ids.items() if test in benchmarks}
        collection.tests = [test for test in test_ids if self._runs_all or test in self._chosen]
        if (count := len(collection.tests)) > MAX_TESTS:
            raise TorchtrendError(f"There are {count:,} tests. Choose {MAX_TESTS:,} at most.")
        return collection

    def _run_twice(self, run: Run, case: Case, build: str) -> None:
        first, started = self._turns.ask(run, case, build), run.seconds
        if isinstance(first, Incident):
            self.failures.report(first)
        elif isinstance(second := self._turns.ask(run, case, build), Incident):
            reason = f"It passes once, but not when it is run again: {second.failure.reason}"
            self.failures.report(replace(second, failure=replace(second.failure, reason=reason)))
        else:
            self.results.edit(case, build).survey = Survey(first["seconds"])
            blocks, calls = self._block_seconds, self._call_seconds
            blocks[case.name] = max(blocks.get(case.name, 0), run.seconds - started)
            calls[case.name] = max(calls.get(case.name, 0), second["seconds"])

    def _cases_of(self, collections: Mapping[str, _Collection]) -> list[Case]:
        """Return a case for each test, and for each file that no build can collect."""
        tests = [*self._chosen, *(test for c in collections.values() for test in c.tests)]
        failures = [(b, *item) for b, c in collections.items() for item in c.failures.items()]
        if not tests:
            detail = ""
            for build, _, failure in failures[:1]:
                refusals = collections[build].refusals
                blamed = self.failures.refusals.to_blame(COLLECTING, failure, refusals)
                if FULL_DISK in blamed:
                    raise DiskFullError
                reason = formatting.with_advice(self.advised(failure, build))
                reason = describe_refusals(build, failure, blamed) if blamed else reason
                detail = f"{reason}\n{failure.traceback}"
            raise TorchtrendError(f"pytest found no test to run. {detail}".strip())
        collected = {"", *(test.partition("::")[0] for test in tests)}
        for _, file, failure in failures if self._runs_all else ():
            if file not in collected and failure.verdict == "error":
                tests.append(file)
        return list(map(self._case_of, dict.fromkeys(tests)))

    def _case_of(self, test: str) -> Case:
        return replace(self.launcher.case, variant=test, screen=None)

    def _report_missing(self, build: str, collection: _Collection, cases: Sequence[Case]) -> None:
        harmless = self.failures.refusals.harmless[COLLECTING]
        refusals = [refusal for refusal in collection.refusals if refusal not in harmless]
        collected = set(collection.tests)
        for case in (case for case in cases if case.name not in collected):
            self.failures.report(Incident(case, build, collection.why_missing(case.name), refusals))

    def _is_skipped(self, case: Case) -> bool:
        failures = (measurement.failure for measurement in self.results.measurements(case))
        return all(failure and failure.verdict == "unsupported" for failure in failures)

    def needs(self, cases: Sequence[Case]) -> dict[str, schedule.Need]:
        for_the_mean = {case.name for case in self._quick.undecided_together()}
        needs = {case.name: schedule.Need(1, 0.0) for case in cases if case.name in for_the_mean}
        return needs | self._own_needs(cases)

    def _own_needs(self, cases: Sequence[Case]) -> dict[str, schedule.Need]:
        paired = (case for case in cases if len(self.results.working_builds(case)) > 1)
        return {n: need for c in paired for n, need in self.results.rounds_needed([c]).items()}

    def take_turns(self, lane: Lane, cases: Sequence[Case], round: int, seconds: float) -> None:
        results, groups = self.results, self.group_builds(self.results.builds, round)
        plan = self._quick.plan_round(cases, self._own_needs(cases), round)
        for group, builds in enumerate(groups):
            with on_cores(lane.cores), self._start_pytest(lane, builds) as runs:
                for case, blocks in self._follow(plan, runs):
                    self.context.progress(f"Round {round + 1}: {case.name}")
                    for build, replies in blocks.items():
                        sample = self._as_sample(round, replies)
                        sample = replace(sample, group=group, alone=len(groups) > 1)
                        results.add_sample(case, build, sample)
        self._quick.add_mean(plan.sample, round)

    def _as_sample(self, round: int, replies: Sequence[Reply]) -> Sample:
        if disturbed := [index for index, reply in enumerate(replies) if reply["disturbed"]]:
            self.note_throttling()
        return Sample(round, replies[0]["calls"], [r["seconds"] for r in replies], disturbed)

    def _follow(self, plan: RoundPlan, runs: Mapping[str, Run]) -> Iterator[tuple[Case, Blocks]]:
        """Yield the blocks of each test, in the builds in which it works."""
        working_builds = self.results.working_builds

        def runs_of(builds: Sequence[str]) -> dict[str, Run]:
            return {build: runs[build] for build in builds if build in runs}

        for batch in plan.batches:
            for builds, alike in groupby(batch, working_builds):
                blocks = self._turns.take_batch(runs_of(builds), cases := list(alike))
                yield from ((case, blocks[case.name]) for case in cases if case.name in blocks)
        for case in plan.alone:
            yield case, self._take_blocks(runs_of(working_builds(case)), case)

    def retry(self, lane: Lane, build: str, cases: Sequence[Case]) -> None:
        remaining = list(cases)
        while remaining:
            with self._start_pytest(lane, [build]) as runs:
                if runs[build].ended:
                    self._report_missing(build, self._read_collection(runs[build]), remaining)
                    return
                while remaining and not runs[build].ended:
                    self._take_blocks(runs, remaining.pop(0))

    def _take_blocks(self, runs: Mapping[str, Run], case: Case) -> Blocks:
        seconds = self._call_seconds[case.name], self._block_seconds[case.name]
        return self._turns.take_blocks(runs, case, *seconds)

    @cached_property
    def _explained(self) -> set[ComparisonKey]:
        """The worst slowdowns of screened tests, as they stand after the last round."""
        rows = [row for case, row in self.results.worst_first() if case.screen and row.is_slower]
        if len(rows) > MAX_EXPLAINED:
            self.context.notes.append(
                f"Causes were sought for the {MAX_EXPLAINED} worst of the quick tests. For that of "
                "another, select it by its name."
            )
        return {row.key for row in rows[:MAX_EXPLAINED]}

    def plan_profiles(self, case: Case, comparison: Comparison) -> ProfilePlan[Lane] | None:
        if case.screen and comparison.key not in self._explained:
            return None
        time = comparison.changes["time"]
        pairs = partial(self._profile_pairs, case, comparison.pair)
        return ProfilePlan(comparison, time, pairs, time.is_worse, MAX_PROFILE_PAIRS, math.inf)

    def _profile_pairs(self, case: Case, builds: Sequence[str], lane: Lane) -> Pairs:
        def profile(build: str) -> Profile:
            plain = self._turns.ask(self._profiled[build], case, build)
            if not isinstance(plain, Incident):
                profiled = self._turns.ask(self._profiled[build], case, build, profile=True)
                if not isinstance(profiled, Incident):
                    return Profile(read_ops(profiled["ops"]), plain["seconds"])
            raise NoProfile(UnknownCause("profiling_failed", [build]))

        self.require_profiler(builds)
        self._start_profiled(lane, builds)
        yield from without_warm_up(iter(lambda: (profile(builds[0]), profile(builds[1])), None))

    def _start_profiled(self, lane: Lane, builds: Sequence[str]) -> None:
        """Start a pytest for each of the builds that has none running."""
        missing = [b for b in builds if b not in self._profiled or self._profiled[b].ended]
        with self.context.off_budget():
            self._profiled |= self._profiled_stack.enter_context(self._start_pytest(lane, missing))

    def restart(self, lane: Lane) -> None:
        self._profiled = {}
        self._profiled_stack.close()

    def record_op_calls(
        self, lane: Lane, case: Case, comparison: Comparison, request: CallsRequest
    ) -> list[OpCall]:
        build = comparison.candidate
        self._start_profiled(lane, [build])
        reply = self._turns.ask(self._profiled[build], case, build, calls_of=asdict(request))
        return [] if isinstance(reply, Incident) else read_op_calls(reply["ops"])

    @contextmanager
    def _start_pytest(self, lane: Lane, builds: Sequence[str]) -> Iterator[dict[str, Run]]:
        """Yield a run for each build, which has collected its tests or has ended."""
        with self.launcher.start_each(lane, builds) as runs:
            advance_together(runs.values())  # in a late round, starting is most of the time
            yield runs
            for build, run in runs.items():
                self._turns.end(run)
                self.note_switches(build, run)
