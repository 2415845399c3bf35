"""One job from its claim to its last row. `compare` and the Celery task both come here."""

import logging
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy.orm import Session

from torchtrend.errors import Stopped, TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.model.report import State
from torchtrend.runs.finish import finish_if_done
from torchtrend.settings import Settings
from torchtrend.store import jobs
from torchtrend.store.database import Database
from torchtrend.store.jobs import Claim
from torchtrend.worker import programs, saving, sides
from torchtrend.worker.environments import Opened, open_environments
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.machine import Machine
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.measuring.staging import stage
from torchtrend.worker.processes import child_variables


@dataclass(frozen=True)
class Worker:
    name: str
    settings: Settings
    database: Database
    machine: Machine
    find_cases: Callable[[Claim], list[Case]]  # on this worker's own disk
    show: Callable[[str], None] = lambda progress: None
    # Claims a short run's job to do between two rounds of this one, which has run for so long.
    cut_in: Callable[[Claim, float], Claim | None] = lambda claim, seconds: None
    stop: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class _Prepared:
    bench: Bench
    opened: Opened
    cases: list[Case]
    sides: dict[str, sides.Side]


def run_job(worker: Worker, claim: Claim) -> None:
    state: State = "finished"
    error, started = None, time.monotonic()
    with Heartbeat(worker.settings, worker.database, claim, worker.stop) as heartbeat:
        heartbeat.note(f"Attempt {claim.attempt} on {worker.name}")
        try:
            with _prepared(worker, claim, heartbeat) as prepared:
                _measure(worker, heartbeat, claim, prepared)
        except Stopped:
            state = "queued"  # for another worker, if the job is still ours to hand back
        except TorchtrendError as problem:
            state, error = "failed", worker.settings.redacted(str(problem))
        except Exception as bug:
            heartbeat.note(traceback.format_exc(), logging.ERROR)
            state, error = "failed", f"The worker hit a {type(bug).__name__}: see the job's log."
    heartbeat.note(error or ("Given up" if state == "queued" else "Finished"))
    seconds = None if state == "queued" else time.monotonic() - started

    def end(session: Session) -> None:
        run = jobs.release(session, claim, state, error, log=heartbeat.log, seconds=seconds)
        finish_if_done(session, run)

    with suppress(Stopped):
        heartbeat.write(end, brief=False)  # summing up a large run takes a while


@contextmanager
def _prepared(worker: Worker, claim: Claim, heartbeat: Heartbeat) -> Iterator[_Prepared]:
    def progress(text: str) -> None:
        worker.show(text)
        heartbeat.progress(text)

    cases, settings = worker.find_cases(claim), worker.settings
    with ExitStack() as held:
        scratch = tempfile.TemporaryDirectory(prefix="torchtrend-", ignore_cleanup_errors=True)
        folder = Path(held.enter_context(scratch)).resolve()
        by_build = sides.prepare(claim.builds, cases[0], folder)
        needs = {build: side.dependencies for build, side in by_build.items()}
        opened = held.enter_context(
            open_environments(
                claim.builds,
                settings,
                packages=cases[0].packages,
                projects=needs,
                progress=progress,
            )
        )
        for build, environment in opened.ready.items():
            opened.ready[build] = sides.for_probes(environment, by_build[build], folder)
        bench = Bench(
            machine=worker.machine,
            options=claim.options,
            environments=opened.ready,
            script=stage(folder),
            turns=settings.turns,
            max_lanes=settings.lanes,
            variables=child_variables(settings),
            progress=progress,
            pulse=heartbeat.pulse,
            expect=heartbeat.expect,
            notes=list(opened.notes),
        )
        held.callback(bench.close)
        bench.notes += sides.warnings(bench, by_build)
        yield _Prepared(bench, opened, cases, by_build)


def _measure(worker: Worker, line: Heartbeat, claim: Claim, prepared: _Prepared) -> None:
    bench, opened, cases = prepared.bench, prepared.opened, prepared.cases
    builds = _usable_builds(line, claim, opened, opened.failed)
    rounds, started = Rounds(bench, claim.budget_seconds), time.monotonic()
    measured: JobResults | None = None

    def between_rounds(so_far: JobResults) -> None:
        saving.save_results(line, claim, so_far, bench.notes)
        while other := worker.cut_in(claim, time.monotonic() - started):
            bench.progress(f"Letting the shorter run {other.run_id} go first")
            bench.end_fork_servers()
            with bench.off_the_clock():
                run_job(replace(worker, cut_in=lambda claim, seconds: None), other)

    try:
        if cases[0].program:
            measured = JobResults(cases, builds, claim.options, _decision_pairs(claim))
            launcher = programs.Launcher(bench, worker.settings, cases[0], prepared.sides)
            programs.measure(launcher, measured, claim.budget_seconds, between_rounds)
            return
        bench.progress("Starting probes")
        count = lanes.how_many(bench, len({case.setup for case in cases}))
        with lanes.open_lanes(bench, list(opened.ready), count, cold=True) as first:
            unusable = {build: why for probes in first for build, why in probes.unusable.items()}
            for build, defaults in first[0].tell(list(opened.ready), "defaults").items():
                facts = replace(opened.ready[build].facts, defaults=defaults)
                opened.ready[build] = replace(opened.ready[build], facts=facts)
            builds = _usable_builds(line, claim, opened, opened.failed | unusable)
            measured = JobResults(cases, builds, claim.options, _decision_pairs(claim))
            rounds.begin(first, measured)
        rounds.finish(measured, between_rounds)
    finally:
        if measured is not None:  # after Ctrl-C too
            saving.save_results(line, claim, measured, bench.notes, last=True)
    saving.save_reproducers(line, claim, measured)


def _decision_pairs(claim: Claim) -> list[tuple[str, str]]:
    return claim.options.decision_pairs([build.name for build in claim.builds])


def _usable_builds(
    line: Heartbeat, claim: Claim, opened: Opened, failed: Mapping[str, str]
) -> list[str]:
    """Record every build as this job met it. The job goes on if any two can be compared."""
    saving.save_builds(line, claim, opened, failed)
    usable = [build.name for build in claim.builds if build.name not in failed]
    if not claim.options.pairs(usable):
        lacking = "baseline" if len(usable) > 1 else "second build"
        reasons = (f"{name}: {reason}" for name, reason in failed.items())
        raise TorchtrendError("\n".join([f"There is no {lacking} to compare with.", *reasons]))
    return usable
