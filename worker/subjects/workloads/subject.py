"""Workloads as a subject, and the reruns that explain their comparisons."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial

from pydantic import TypeAdapter

from torchtrend import formatting
from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.diagnosis import findings
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.diagnosis.profiles import FEWEST_PAIRS
from torchtrend.model.cases import Case
from torchtrend.model.causes import UnknownCause
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Measurement, Profile
from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options
from torchtrend.stats.schedule import Need
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE, SCREENING_ROUNDS
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.profiling import without_warm_up
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.measuring.subject import (
    CallsRequest,
    NoProfile,
    Pairs,
    ProfilePlan,
    Subject,
    read_op_calls,
)
from torchtrend.worker.subjects.workloads import blocks
from torchtrend.worker.subjects.workloads.first_pass import FirstPass
from torchtrend.worker.subjects.workloads.loaded_setup import (
    LoadedSetup,
    call_limit,
    count_probe_lanes,
    cycles_of,
)
from torchtrend.worker.subjects.workloads.probes import Probes, open_probes

# Importing torch takes seconds and forking does not, but forks of one import share their addresses.
# Two keep the error rates (docs/method.md). Where the heap is not held, addresses decide too much.
ROUNDS_PER_IMPORT = 2
# Reading an event costs far more than a small op does, so a profile is short and has few calls.
PROFILE_SECONDS, MAX_PROFILE_CALLS, MAX_PROFILE_CYCLE_CALLS = 0.002, 20, 500
MAX_PROFILE_PAIRS, PROFILE_PATIENCE_SECONDS = 15, 2.0
MIN_HIDING_CALL_SECONDS = 1e-4  # a shorter call has too few ops for one to hide another's loss
PAGE_FAULT_SECONDS = 1e-6  # at most, on a virtual machine
MIN_ADDED_FAULTS, MIN_ADDED_FAULTS_SHARE = 64, 0.2  # a call; fewer are chance
UNHELD_TURN_SECONDS, UNHELD_TOTAL_SECONDS = 0.03, 20.0
MAX_RERUN_ROUNDS, MAX_RERUN_SECONDS = 24, 3.0

_read_profile = TypeAdapter(Profile).validate_python


class Workloads(Subject[Probes]):
    runs_in_probes = True

    def __init__(self, context: Context, results: Results) -> None:
        super().__init__(context, results)
        self._first_pass = FirstPass(context, results, self.failures)
        self._rounds = self._rounds_since_import = 0
        self._turn_seconds: dict[str, float] = {}  # of each set-up's last round

    def count_lanes(self, setups: Sequence[Sequence[Case]]) -> int:
        cases = [case for setup in setups for case in setup]
        return count_probe_lanes(self.context, self.results, cases, len(setups))

    @contextmanager
    def open_lanes(
        self, builds: Sequence[str], count: int = 1, *, first: bool = False
    ) -> Iterator[list[Probes]]:
        if first:
            self.context.progress("Starting probes")
        with open_probes(self.context, builds, count, cold=first) as lanes:
            if first:
                self._inspect_builds(lanes)
            yield lanes

    def _inspect_builds(self, lanes: Sequence[Probes]) -> None:
        """Record each build's default settings, and drop the builds whose probe does not start."""
        environments, errors = self.context.environments, self.context.build_errors
        for build, defaults in lanes[0].broadcast(self.results.builds, "defaults").items():
            facts = replace(environments[build].facts, defaults=defaults)
            environments[build] = replace(environments[build], facts=facts)
        for probes in lanes:
            errors.update(probes.start_errors)
        self.results.use_builds([build for build in self.results.builds if build not in errors])

    def run_first(self, lanes: Sequence[Probes], budget: Budget) -> None:
        self._first_pass.run(lanes, budget.seconds)

    def check_results(self, seeks_causes: bool) -> None:
        if suspects := self._first_pass.accept_agreeing_outputs():
            self._import_again()
            self._first_pass.confirm_outputs(suspects)

    def has_time(self, budget: Budget) -> bool:
        return budget.seconds_left > (budget.startup_seconds if self._must_import else 0)

    @contextmanager
    def open_round(self, builds: Sequence[str], count: int) -> Iterator[list[Probes]]:
        if self._must_import:
            self._import_again()
        with self.open_lanes(builds, count) as lanes:
            yield lanes
        self._rounds_since_import += 1
        before, self._rounds = self._rounds, self._rounds + count
        if before < SCREENING_ROUNDS <= self._rounds:
            self.results.lend_spread()

    @property
    def _must_import(self) -> bool:
        rounds = ROUNDS_PER_IMPORT if self.context.options.hold_heap else 1
        return self._rounds_since_import >= rounds

    def _import_again(self) -> None:
        self.context.end_fork_servers()
        self._rounds_since_import = 0

    def take_turns(self, lane: Probes, cases: Sequence[Case], round: int, seconds: float) -> None:
        self._turn_seconds[cases[0].setup] = seconds
        blocks.time_setup(lane, self.results, self.failures, cases, round, seconds)

    def retry(self, lane: Probes, build: str, cases: Sequence[Case]) -> None:
        for case in cases:
            lane.retire([build])
            seconds = self._turn_seconds[case.setup]
            blocks.time_group(lane, self.results, self.failures, [case], [build], seconds)

    def add_findings(self) -> None:
        """Rerun with the default allocator the cases in which a held heap may hide a slowdown."""
        context, results = self.context, self.results
        if not results.options.hold_heap or context.machine.card:
            return
        suspects = [
            (share, case, held)
            for case in results.cases
            for held in results.compare(case, results.pairs)
            if (share := self._page_fault_share(case, held))
        ]
        if not suspects:
            return
        options = replace(results.options, hold_heap=False)
        with self.open_lanes(results.builds) as (probes,):
            deadline = context.now() + UNHELD_TOTAL_SECONDS
            for _, case, held in sorted(suspects, key=lambda suspect: -suspect[0]):
                if context.now() < deadline:
                    context.progress(f"Measuring {case.name} without holding the heap")
                    rerun = Rerun(probes, case, results.measurements(case, held.pair), options)
                    insights = findings.held_heap(held, rerun.measure(UNHELD_TURN_SECONDS))
                    results.findings += map(formatting.finding, insights)

    def _page_fault_share(self, case: Case, held: Comparison) -> float:
        """Return the share of a call that added page faults could cost, or 0 if it is no matter."""
        before, after = (side.calls for side in self.results.measurements(case, held.pair))
        if not (before and after and held.time) or held.is_slower:
            return 0.0
        added = after.page_faults - before.page_faults
        if added < max(MIN_ADDED_FAULTS, MIN_ADDED_FAULTS_SHARE * before.page_faults):
            return 0.0
        share = added * PAGE_FAULT_SECONDS / held.time.baseline
        piles_up = call_limit(self.results, case) < math.inf
        return share if share >= held.threshold and not piles_up else 0.0

    def plan_profiles(self, case: Case, comparison: Comparison) -> ProfilePlan[Probes] | None:
        is_one_op = bool(case.op) and case.built_in  # so it has no other op to blame or to gain in
        time = comparison.changes["time"]
        survey = self.results.measurement(case, comparison.candidate).survey
        is_compiled = survey and survey.graphs
        may_hide_loss = not (is_one_op or is_compiled or time.candidate < MIN_HIDING_CALL_SECONDS)
        if not (comparison.is_slower or may_hide_loss):
            return None
        cycle = max(cycles_of(self.results, case).values(), default=1)
        calls = min(MAX_PROFILE_CALLS, math.ceil(PROFILE_SECONDS / time.candidate))
        calls, max_pairs = math.ceil(calls / cycle) * cycle, MAX_PROFILE_PAIRS
        if (limit := call_limit(self.results, case)) < (2 * calls + 1) * max_pairs:
            calls, max_pairs = 1, min(max_pairs, max(FEWEST_PAIRS, int(limit / 2)))
        pairs = partial(self._profile_pairs, case, comparison.pair, calls, cycle)
        return ProfilePlan(
            comparison,
            time,
            pairs,
            seeks_cause=comparison.is_slower,
            max_pairs=max_pairs,
            patience_seconds=PROFILE_PATIENCE_SECONDS,
            repeats_if_unclear=not is_one_op,
        )

    def _profile_pairs(
        self, case: Case, builds: Sequence[str], calls: int, cycle: int, probes: Probes
    ) -> Pairs:
        setup, replies = LoadedSetup(probes, self.results, [case]), dict[str, object]()
        if setup.builds_that_fit() < 2:
            raise NoProfile(UnknownCause("no_memory"))
        if cycle > MAX_PROFILE_CYCLE_CALLS:
            raise NoProfile(UnknownCause("rare_calls"))

        def profile_both() -> Iterator[Pair]:
            while True:
                for build in random.sample(builds, 2):
                    replies[build] = setup.ask(case, build, "profile", calls=calls)
                if not all(replies.values()):
                    return
                yield _as_profile(case, replies[builds[0]]), _as_profile(case, replies[builds[1]])

        # The set-up must be cleared also when the caller has had enough pairs.
        with setup.held_by(builds), suppress(GeneratorExit):
            yield from without_warm_up(profile_both())
        for build, failure in setup.failures[case.name].items():
            raise NoProfile(UnknownCause("profiling_failed", [build], failure.reason))
        if too_old := [build for build in builds if not replies[build]]:
            raise NoProfile(UnknownCause("old_torch", too_old))

    def restart(self, lane: Probes) -> None:
        lane.retire(lane.processes)

    def record_op_calls(
        self, lane: Probes, case: Case, comparison: Comparison, request: CallsRequest
    ) -> list[OpCall]:
        setup, build = LoadedSetup(lane, self.results, [case]), comparison.candidate
        calls = max(request.steps, cycles_of(self.results, case).get(build, 1))
        with setup.held_by([build]):
            reply = setup.ask(case, build, "op_calls", calls=calls, calls_of=asdict(request))
        lane.retire([build])  # a failure leaves the dispatch mode on
        return read_op_calls(reply or [])


class Rerun(Workloads):
    """A workload timed in new forks of probes that are open. It gives no verdict of the run."""

    def __init__(
        self, probes: Probes, case: Case, originals: Sequence[Measurement], options: Options
    ) -> None:
        """`originals` are of the case that it stands in for: the baseline's and the candidate's."""
        options = replace(options, baseline=None, chosen_pairs=None, strict_same=False)
        quiet = replace(
            probes.context, progress=lambda _: None, expect_seconds=lambda _: None, notes=[]
        )
        super().__init__(quiet, Results([case], [side.build for side in originals], options))
        for original in originals:
            copy = self.results.edit(case, original.build)
            copy.survey, copy.calls = original.survey, original.calls
        self.case, self._probes, self._seconds = case, probes, 0.0
        self._deadline = quiet.now() + MAX_RERUN_SECONDS

    @property
    def comparison(self) -> Comparison:
        return self.results.compare(self.case, self.results.pairs)[0]

    def measure(self, turn_seconds: float) -> Comparison:
        self._seconds, rounds = turn_seconds, Rounds(self, max_rounds=MAX_RERUN_ROUNDS)
        while rounds.run_next():
            pass
        return self.comparison

    def needs(self, cases: Sequence[Case]) -> dict[str, Need]:
        """Ask for the rounds that a verdict needs and two more, however long they take."""
        rounds = max(len(record.samples) for record in self.results.records.values())
        is_late = rounds >= ROUNDS_FOR_A_CHANGE + 2 and self.context.now() > self._deadline
        is_unsure = (time := self.comparison.time) is None or time.verdict == "unsure"
        works = self.results.working_pairs(self.case, self.results.pairs)
        return {self.case.name: Need(1, 0.0)} if works and is_unsure and not is_late else {}

    @contextmanager
    def open_round(self, builds: Sequence[str], count: int) -> Iterator[list[Probes]]:
        self._probes.retire(builds)
        yield [self._probes]

    def take_turns(self, lane: Probes, cases: Sequence[Case], round: int, seconds: float) -> None:
        super().take_turns(lane, cases, round, self._seconds)


def _as_profile(case: Case, reply: object) -> Profile:
    profile = _read_profile(reply)
    if case.workload == SNIPPET:  # its lines are those of a file that we wrote
        return replace(profile, ops=[replace(op, source=None) for op in profile.ops])
    return profile
