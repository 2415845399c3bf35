"""A command as a subject: timing it in a round, from its start to its exit."""

import random
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from statistics import median

from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Sample
from torchtrend.model.metrics import Trial
from torchtrend.model.op_calls import OpCall
from torchtrend.model.programs import Part, ProgramRun, Wait
from torchtrend.stats import needs, programs
from torchtrend.stats.schedule import Need
from torchtrend.worker.machine import on_cores
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import OF_CROWDING, Incident
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.subject import CallsRequest, ProfilePlan
from torchtrend.worker.subjects.programs import figures, turns
from torchtrend.worker.subjects.programs.first_runs import FirstRuns
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.neighbours import Neighbours
from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.profiles import Profiler
from torchtrend.worker.subjects.programs.program import ProgramSubject
from torchtrend.worker.subjects.programs.result_check import PairCheck
from torchtrend.worker.subjects.programs.run import Run

# Beside another build a program may hang on a lock. It gets this multiple of its first run's time,
# but at least these seconds.
TIME_LIMIT_FACTOR, MIN_SIDE_BY_SIDE_SECONDS = 5, 30.0
MAX_DROPPED_ROUNDS = 4  # a card that throttles in so many in a row will not cool by more of them


class Command(ProgramSubject):
    hidden_loss_seconds = inf  # it is one case, whose ops the report needs in any event

    def __init__(self, context: Context, results: Results) -> None:
        self._case = results.cases[0]
        assert self._case.program
        super().__init__(context, results, self._case.program.command)
        self._first_runs = FirstRuns(self, self._case)
        self._profiler = Profiler(self, self._first_runs)
        self._neighbours = Neighbours(context.options.budget_seconds)
        self._lock = threading.Lock()  # each round's trials must have one index in all builds
        self._surveys: dict[str, list[tuple[dict[str, Part], float]]] = {}  # parts and waits
        self._dropped_in_a_row = 0

    def run_first(self, lanes: Sequence[Lane], budget: Budget) -> None:
        self._first_runs.run(lanes[0], budget.seconds)

    def needs(self, cases: Sequence[Case]) -> dict[str, Need]:
        results, case = self.results, self._case
        comparisons = results.compare(case, results.working_pairs(case, results.all_pairs))
        can_be_timed = not any(
            c.program and c.program.stopped and not c.program.steps_of for c in comparisons
        )
        can_be_timed &= self._dropped_in_a_row < MAX_DROPPED_ROUNDS
        need = needs.of_command(comparisons, results.options.strict_same)
        return {case.name: need} if need and can_be_timed else {}

    def take_turns(self, lane: Lane, cases: Sequence[Case], round: int, seconds: float) -> None:
        plan, seed = self._first_runs.plan, random.getrandbits(32)
        groups = self.group_builds(self.results.working_builds(self._case), round)
        by_group = [self._run_in_turns(lane, builds, plan, seed) for builds in groups]
        runs = {build: run for group in by_group for build, run in group.items()}
        of_crowding = OF_CROWDING if len(groups) == 1 else ()
        failures = [run.failure for run in runs.values() if run.failure and run.is_shortened]
        failures = [failure for failure in failures if failure.kind not in of_crowding]
        with self._lock:
            if plan is not self._first_runs.plan:  # the other lane has had to change it
                return
            if len(failures) == len(runs) > 1 and not self._surveys and not plan.is_stopped:
                self._first_runs.shorten_less(lane, failures[0])
                return
            for group in by_group:
                self._report(group)
            if any(run.failure for run in runs.values()) or len(runs) < 2:
                return
            if any(map(figures.was_throttled, runs.values())):
                self._drop_round(round, runs)
            else:
                self._add_round(round, runs, plan, alone=len(groups) > 1)

    def retry(self, lane: Lane, build: str, cases: Sequence[Case]) -> None:
        self._report(self._run_in_turns(lane, [build], self._first_runs.plan, seed=0))

    def check_results(self, seeks_causes: bool) -> None:
        results, case = self.results, self._case
        pairs = results.working_pairs(case, results.checked_pairs)
        if not pairs or not results.options.results:
            return
        with self.open_lanes(results.builds) as (lane,):
            for pair in pairs:
                check = PairCheck(self, self._first_runs, lane, pair).run(seeks_causes)
                results.edit(case, pair[0]).results[pair[1]] = check

    def plan_profiles(self, case: Case, comparison: Comparison) -> ProfilePlan[Lane] | None:
        return self._profiler.plan(case, comparison)

    def record_op_calls(
        self, lane: Lane, case: Case, comparison: Comparison, request: CallsRequest
    ) -> list[OpCall]:
        return self._profiler.record_op_calls(lane, case, comparison, request)

    def _run_in_turns(
        self, lane: Lane, builds: Sequence[str], plan: Plan, seed: int
    ) -> dict[str, Run]:
        outlines = self._first_runs.outlines.values()
        first_seconds = max(outline.seconds for outline in outlines)
        seconds = max(MIN_SIDE_BY_SIDE_SECONDS, TIME_LIMIT_FACTOR * first_seconds)
        if self.has_all_cores:  # or the other lane would count as a neighbour
            self._neighbours.begin_round(max(outline.cpu_threads for outline in outlines))
        launch = self.launcher.start_each(lane, builds, **plan.for_hooks(), seed=seed)
        with on_cores(lane.cores), launch as runs:  # this thread keeps their core from idling
            for run in runs.values() if len(runs) > 1 else ():
                run.set_time_limit(min(seconds, self.context.options.timeout_seconds))
            turns.take_turns(list(runs.values()), plan, self._neighbours.wait)
            for build, run in runs.items():
                run.group.sample_usage()
                if plan.can_be_paused and run.steps:  # its blocks then tell of all its cards
                    run.failure = run.failure or self.card_use.failure(build, run)
        return runs

    def _report(self, runs: Mapping[str, Run]) -> None:
        incidents = [
            Incident(self._case, build, run.failure, run.sandbox.take_refusals())
            for build, run in runs.items()
            if run.failure
        ]
        self.failures.report_round(self._case, len(runs), incidents)

    def _drop_round(self, round: int, runs: Mapping[str, Run]) -> None:
        """Keep only that the card throttled. A step's mean cannot leave some of its steps out."""
        self.note_throttling()
        self._dropped_in_a_row += 1
        for build, run in runs.items():
            sample = Sample(round, 1, [run.plain_seconds], disturbed=[0])
            self.results.add_sample(self._case, build, sample)

    def _add_round(self, round: int, runs: Mapping[str, Run], plan: Plan, alone: bool) -> None:
        steps = {b: each for b, run in runs.items() if (each := figures.steps_of(run, plan))}
        steps = steps if len(steps) == len(runs) else {}
        if plan.is_stopped and not steps:
            return
        self._dropped_in_a_row = 0
        drifts = figures.drifts(runs, steps) if steps else {}
        is_shortened = any(run.is_shortened for run in runs.values()) and not plan.is_stopped
        for group, (build, run) in enumerate(runs.items()):
            measurement = self.results.edit(self._case, build)
            trials = figures.trials_of(run, steps.get(build), plan)
            if steps:
                trials["drift"] = drifts[build]
                trials["memory_growth"] = self._without_caches(build, run, trials["memory_growth"])
            for metric, trial in trials.items():
                measurement.trials.setdefault(metric, []).append(trial)
            self._add_survey(build, run, steps.get(build))
            self._add_compilation(build, run)
            assert measurement.program
            program = self._with_facts(measurement.program, build, run, steps.get(build))
            measurement.program = replace(program, shortened=is_shortened)
            doubt = figures.sandbox_doubt(run) or figures.rank_doubt(run)
            measurement.doubt = measurement.doubt or doubt
            seconds = steps[build].seconds if plan.is_stopped else run.plain_seconds
            sample = Sample(round, 1, [seconds], group=group if alone else 0, alone=alone)
            self.results.add_sample(self._case, build, sample)

    def _without_caches(self, build: str, run: Run, leak: Trial) -> Trial:
        main = self._first_runs.main_loop(build)
        if main is None or main["passes"] < 1.5 * run.steps:
            return leak
        return programs.without_caches(leak, programs.leak(main.memory))

    def _add_survey(self, build: str, run: Run, steps: figures.Steps | None) -> None:
        """Give the survey the imports of this run, and the median parts and waits of all."""
        measurement, main = self.results.edit(self._case, build), self._first_runs.main_loop(build)
        # A client waits for its server all the time, which says nothing.
        wait_seconds = figures.wait_seconds(run) if steps and not (main and main.is_remote) else 0.0
        waits = list(self._first_runs.outlines[build].waits)
        if steps and (for_ranks := figures.rank_wait_seconds(run)):
            waits.append(Wait("rank", main.source if main else None, for_ranks / steps.seconds))
        if steps and run.cards:  # where its thread also sleeps through the backward pass
            wait_seconds = min(wait_seconds, steps.seconds * sum(wait.share for wait in waits))
        rounds = self._surveys.setdefault(build, [])
        rounds.append((figures.parts_of(run), wait_seconds))
        parts = {
            key: replace(
                part, seconds=median(each[key].seconds for each, _ in rounds if key in each)
            )
            for key, part in rounds[-1][0].items()
        }
        assert measurement.survey
        measurement.survey = replace(
            measurement.survey,
            **figures.imports_of(run, steps),
            parts=parts,
            waits=sorted(waits, key=lambda wait: -wait.share),
            wait_seconds=median(wait for _, wait in rounds),
        )

    def _add_compilation(self, build: str, run: Run) -> None:
        """Keep the round's, whose time is judged. Only the first run, with no cache, has loops."""
        key, known = (self._case.name, build), self.results.compilations
        if not (key in known and (compilation := self.compilation_of(run))):
            return
        compilation = replace(compilation, loops=known[key].loops)
        if blocks := run.events["block"]:
            ends = (self.compilation_of(run, block["at"]) for block in (blocks[0], blocks[-1]))
            first, last = (end.stage_seconds if end else {} for end in ends)
            steps = max(1, blocks[-1]["count"] - blocks[0]["count"])
            step_seconds = (sum(last.values()) - sum(first.values())) / steps
            compilation = replace(compilation, stage_seconds=first, step_seconds=step_seconds)
        known[key] = compilation

    def _with_facts(
        self, program: ProgramRun, build: str, run: Run, steps: figures.Steps | None
    ) -> ProgramRun:
        """Add how the run went. What a loop of unknown length would go on to do was not reached."""
        spine = self._first_runs.spine(build)
        endless = {
            cut["key"]: cut["source"]
            for cut in run.events["cut"]
            if not cut["is_known"] and cut["is_over"]
        }
        unreached = [line for cut in run.events["cut"] for line in cut["unreached"]]
        unreached += [source for key, source in endless.items() if key not in spine]
        plain_steps = round(steps.count) if steps and not endless.keys() & spine else None
        if program.stopped:
            plain_steps, unreached = self._first_runs.plain_steps(build), []
        return replace(
            program,
            steps=run.steps_made if steps else 0,
            plain_steps=plain_steps,
            unreached=list(dict.fromkeys([*program.unreached, *unreached])),
        )
