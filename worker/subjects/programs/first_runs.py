"""A command's first runs, which find its steps and how far it can be shortened.

They also fill the caches of files, downloads and bytecode. A program that fails in every build
once it is shortened is shortened less: first only in its training, and then not at all.
"""

import math
import re
from collections.abc import Collection
from dataclasses import replace

from torchtrend import formatting
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure, Survey
from torchtrend.model.programs import ProgramRun
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE
from torchtrend.worker.measuring.failures import OUTPUT_TAIL_CHARACTERS, Incident
from torchtrend.worker.subjects.programs import outlines, plans, steps
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.outlines import Outline
from torchtrend.worker.subjects.programs.program import ProgramSubject, missing_torch_doubt
from torchtrend.worker.subjects.programs.run import Run

# With no budget, a program runs whole if it ends so soon after its start-up. Six rounds of two
# builds then leave time for the cause within two minutes.
WHOLE_SECONDS = 5.5
WHOLE_SHARE, MIN_WHOLE_SECONDS = 0.5, 1.0  # of a budget; start-ups take the rest
HURRY_SHARE = 0.7  # of the seconds of a whole run, after which a first run begins to cut its loops
IDLE_SAMPLE_SECONDS = 0.01
START_UP_METRICS = ("import", "first_step", "time")
# These read a function's bytecode, and may refuse one that we have rewritten.
COMPILERS = re.compile("_dynamo|numba|__torchtrend")
USERS_FRAME = re.compile(r'File "(?!.*(?:site|dist)-packages|.*/lib/python)(.+)", line (\d+)')
# Shortening cannot cause these, whereas it may keep a file from being written.
NOT_OF_SHORTENING = (
    "module",
    "version",
    "python",
    "library",
    "variable",
    "command",
    "gpu",
    "cards",
)


class FirstRuns:
    def __init__(self, subject: ProgramSubject, case: Case) -> None:
        self._subject, self._case, self._launcher = subject, case, subject.launcher
        self._context, self._results = subject.context, subject.results
        self.outlines: dict[str, Outline] = {}  # by build
        self.steps: steps.Steps | None = None
        self.plan = plans.Plan()
        self.program = ProgramRun(self._context.secrets.mask_command(self._launcher.command))
        self._cuts = "none" if self._launcher.program.whole else "all"
        self._rewrites = True
        self._whole_seconds = WHOLE_SECONDS
        self._late_failures: dict[str, Failure] = {}  # after a loop was cut, by build

    def run(self, lane: Lane, budget_seconds: float | None = None) -> None:
        """Run it in each build, and make the plan for the rounds."""
        if budget_seconds:
            runs = ROUNDS_FOR_A_CHANGE * len(self._results.builds)
            self._whole_seconds = max(MIN_WHOLE_SECONDS, WHOLE_SHARE * budget_seconds / runs)
        self.outlines, self._late_failures, rewrote = {}, {}, self._rewrites
        for build in self._results.builds:
            self._run_in(lane, build)
        for build in list(self.outlines):  # only a later build may have shown that it needs a card
            if failure := self._subject.card_use.fallback(build):
                self._discard(Incident(self._case, build, failure))
        self._subject.failures.settle(lambda build, _: self._run_in(lane, build))
        if not self.outlines:
            return
        if rewrote != self._rewrites:
            self.run(lane)
        elif self._late_failures.keys() == self.outlines.keys():
            self.shorten_less(lane, next(iter(self._late_failures.values())))
        else:
            stopped = [outline for outline in self.outlines.values() if outline.stopped]
            self._make_plan(bool(stopped), [outline.line for outline in stopped[:1]])
            self._note_doubts()

    def shorten_less(self, lane: Lane, failure: Failure) -> None:
        """Make another plan, since with the last one the program has failed in every build."""
        advised = self._subject.advised(failure, next(iter(self.outlines)))
        if advised.advice and advised.advice.kind in NOT_OF_SHORTENING:
            reason = formatting.with_advice(advised)
            self._context.notes.append(f"It fails in every build before its end. {reason}")
            self._make_plan(True, [self._line_of(failure)])
            return
        loops = (loop for outline in self.outlines.values() for loop in outline.loops.values())
        cut = (loop for loop in loops if loop["cut"] or loop.key in self.plan.caps)
        if self._cuts == "all" and not all(loop["optimizer"] for loop in cut):
            self._cuts, self.plan = "training", plans.Plan()
            self.run(lane)
            return
        self._context.notes.append(
            "When it is shortened it fails in every build, which is no verdict. To run all of it, "
            f"pass --whole. {failure.reason}"
        )
        self._make_plan(True, [self._line_of(failure)])

    def main_loop(self, build: str) -> outlines.Loop | None:
        return self.steps.loops.get(build) if self.steps else None

    def spine(self, build: str) -> set[str]:
        """Return the keys of the main loop and of those around it."""
        main = self.main_loop(build)
        return {loop.key for loop in [main, *self.outlines[build].around(main)]} if main else set()

    def plain_steps(self, build: str) -> int | None:
        main = self.main_loop(build)
        return steps.plain_steps(self.outlines[build], main) if main else None

    def _run_in(self, lane: Lane, build: str) -> None:
        self._context.progress(f"First run under {build}: {self._case.description}")
        measurement = self._results.edit(self._case, build)
        packages_from = self._context.environments[build].packages_from
        measurement.program = replace(self.program, packages_from=packages_from)
        run, outline = self._run_with_downloads(lane, build)
        if run.failure and self._rewrites and COMPILERS.search(run.failure.traceback):
            self._rewrites = False
            plain, plain_outline = self._run_once(lane, build)
            self._rewrites = bool(plain.failure)
            run, outline = (run, outline) if plain.failure else (plain, plain_outline)
        if run.failure and (not run.is_shortened or run.failure.kind == "wrong_device"):
            self._discard(Incident(self._case, build, run.failure, run.sandbox.take_refusals()))
            return
        self._subject.note_switches(build, run)
        if run.failure:
            self._late_failures[build] = run.failure
        self.outlines[build] = outline
        measurement.survey = Survey(run.seconds, waits=list(outline.waits))
        if compilation := self._subject.compilation_of(run):
            self._results.compilations[self._case.name, build] = compilation
        measurement.doubt = missing_torch_doubt(build, run)
        measurement.warnings = self._subject.warnings_of(run)

    def _discard(self, incident: Incident) -> None:
        """Report a failure, and forget what an earlier run of that build has shown."""
        self._subject.failures.report(incident)
        if self.outlines.pop(incident.build, None):
            self._late_failures.pop(incident.build, None)
            self._results.edit(self._case, incident.build).survey = None

    def _run_with_downloads(self, lane: Lane, build: str) -> tuple[Run, Outline]:
        """Run it alone. After downloads it runs again, which shows that it can start from them."""
        kept_files = self._launcher.kept_files
        download_count, first = len(kept_files.downloads), self._run_once(lane, build)
        if len(kept_files.downloads) == download_count:
            return first
        if not (second := self._run_once(lane, build))[0].failure:
            return second
        kept_files.give_up_downloads()
        return first

    def _run_once(self, lane: Lane, build: str) -> tuple[Run, Outline]:
        first = {"cuts": self._cuts, "hurry_seconds": HURRY_SHARE * self._whole_seconds}
        sites: list[str] | None = None if self._rewrites else []
        with self._launcher.start(lane, build, first=first, sites=sites, seed=0) as run:
            idle_share = self._watch(run)
            self._results.add_printed(self._case, build, run.output()[-OUTPUT_TAIL_CHARACTERS:])
        self._subject.note_first_run(build, run)
        run.failure = run.failure or self._subject.card_use.failure(build, run)
        if not run.failure:
            self._subject.failures.refusals.note_pass(self._case.name, run.sandbox.take_refusals())
        return run, outlines.outline(run, idle_share)

    def _watch(self, run: Run) -> float:
        """Let it run to its end, or until it is too long. Return the share that it was idle."""
        samples = idle_samples = 0
        patience = self._whole_seconds / WHOLE_SECONDS
        run.resume()
        while not run.ended:
            events = run.event_count
            run.watch(IDLE_SAMPLE_SECONDS)
            if run.event_count == events and (run.events["marks"] or run.events["loops"]):
                samples += 1  # only between its reports, since it sends those while it runs
                idle_samples += not run.group.is_running()
            elif self._cuts != "none" and outlines.is_too_long(run, self._cuts == "all", patience):
                break
        run.pause()
        return idle_samples / max(1, samples)

    def _make_plan(self, stops: bool, lines: Collection[str | None]) -> None:
        self.steps = steps.choose(self.outlines)
        whole_seconds = math.inf if self._cuts == "none" else self._whole_seconds
        self.plan = plans.make(self.outlines, self.steps, whole_seconds, stops)
        self._subject.can_be_paused = self.plan.can_be_paused
        if self._starts_at_once():
            self.plan = replace(self.plan, start_gate=plans.start_gate(self.outlines, self.steps))
        for build, outline in self.outlines.items():
            main = self.main_loop(build)
            self._results.edit(self._case, build).program = ProgramRun(
                self.program.command,
                steps_of=self.steps.kind if self.steps else None,
                steps=self._steps_made(build),
                stopped=stops,
                shortened=outline.is_shortened and not stops,
                loop=main.source if main else None,
                unreached=[line for line in lines if line],
                packages_from=self._context.environments[build].packages_from,
                **outline.torch_facts,
            )

    def _steps_made(self, build: str) -> int:
        if main := self.main_loop(build):
            return int(main["passes"])
        return self.outlines[build].counts[self.steps.kind] if self.steps else 0

    def _starts_at_once(self) -> bool:
        """True if each build has a core for its start-up, and no limit needs that timed exactly."""
        has_limit = any(limit.metric in START_UP_METRICS for limit in self._launcher.program.limits)
        cores = self._context.machine.physical_cores
        return not has_limit and cores >= len(self.outlines) and self._subject.has_all_cores

    def _note_doubts(self) -> None:
        doubts = steps.early_end_doubts(self.outlines)
        for build, failure in self._late_failures.items():  # the rounds will show if it repeats
            doubts[build] = f"It failed once under {build}, though not every time. {failure.reason}"
        for build, doubt in doubts.items():
            self._results.edit(self._case, build).doubt = doubt

    def _line_of(self, failure: Failure) -> str | None:
        """Return the user's line at which it failed, or else that of its last loop that was cut."""
        if frames := USERS_FRAME.findall(failure.traceback):
            file, line = frames[-1]
            return f"{file.removeprefix(f'{self._case.project}/')}:{line}"
        loops = (loop for outline in self.outlines.values() for loop in outline.loops.values())
        return next((loop.source for loop in loops if loop["cut"]), None)
