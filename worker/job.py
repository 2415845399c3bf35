"""One job from its claim to its last row. `compare` and the Celery task both come here."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.catalog import one_op
from torchtrend.errors import DISK_FULL, Stopped, TorchtrendError, is_disk_full
from torchtrend.model.cases import Case
from torchtrend.model.report import State
from torchtrend.runs.finish import finish_if_done
from torchtrend.runs.masking import secrets_of
from torchtrend.settings import Settings
from torchtrend.store import jobs
from torchtrend.store.database import Database
from torchtrend.store.jobs import Claim
from torchtrend.worker.explaining import details
from torchtrend.worker.explaining.remedies import search_remedies
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.machine import Machine
from torchtrend.worker.measuring import profiling
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.preparing import open_context
from torchtrend.worker.saving import Saver, resume_decided
from torchtrend.worker.subjects import subject_class


@dataclass(frozen=True)
class Worker:
    name: str
    settings: Settings
    database: Database
    machine: Machine
    find_cases: Callable[[Claim], list[Case]]  # on this worker's own disk
    show: Callable[[str], None] = lambda progress: None
    # Claims a job of a short run, to be done between two rounds of a job that has run for so long.
    cut_in: Callable[[Claim, float], Claim | None] = lambda claim, seconds: None
    stop: threading.Event = field(default_factory=threading.Event)
    suspendable: bool = False  # no other worker could take over its job, so that waits for it


def run_job(worker: Worker, claim: Claim) -> None:
    state: State = "finished"
    error, disk_full = None, False
    started = time.monotonic()
    heartbeat = Heartbeat(worker.settings, worker.database, claim, worker.stop)
    with heartbeat, heartbeat.suspendable() if worker.suspendable else nullcontext():
        heartbeat.note(f"Attempt {claim.attempt} on {worker.name}")
        try:
            cases = _own_cases(worker, claim)
            heartbeat.secrets = secrets_of(worker.settings, claim.builds, cases)
            _measure(worker, heartbeat, claim, cases)
        except Stopped:
            state = "queued"  # for another worker, if the job is still ours to hand back
        except TorchtrendError as problem:
            state, error = "failed", heartbeat.secrets.mask(str(problem))
            disk_full = is_disk_full(problem)
        except Exception as bug:
            state, error = "failed", DISK_FULL
            disk_full = is_disk_full(bug)
            if not disk_full:
                heartbeat.note(traceback.format_exc(), logging.ERROR)
                error = f"The worker hit a {type(bug).__name__}: see the job's log."
    heartbeat.note(error or ("Given up" if state == "queued" else "Finished"))
    seconds = None if state == "queued" else time.monotonic() - started

    def end(session: Session) -> None:
        run = jobs.release(
            session, claim, state, error, disk_full=disk_full, log=heartbeat.log, seconds=seconds
        )
        finish_if_done(session, run)

    with suppress(Stopped):
        heartbeat.write(end, brief=False)  # summing up a large run takes a while


def _own_cases(worker: Worker, claim: Claim) -> list[Case]:
    if claim.in_bisection and claim.cases[0].is_reproducer:
        return [one_op.find(worker.settings, claim.cases[0])]
    return worker.find_cases(claim)


def _measure(worker: Worker, heartbeat: Heartbeat, claim: Claim, cases: list[Case]) -> None:
    prepare = partial(
        open_context, worker.settings, worker.machine, heartbeat, worker.show, run_id=claim.run_id
    )
    with prepare(claim.builds, cases[0], claim.options) as context:
        saver, started = Saver(heartbeat, claim, context), time.monotonic()
        decision_pairs = claim.options.decision_pairs([build.name for build in claim.builds])
        results = Results(cases, saver.save_builds(), claim.options, decision_pairs)
        subject = subject_class(cases[0])(context, results)
        has_started = finished = False

        def on_start() -> None:
            nonlocal has_started
            saver.save_builds()
            has_started = True
            resume_decided(results, claim.earlier, context)
            if results.resumed:
                heartbeat.note(f"Kept {formatting.count(len(results.resumed), 'decided case')}")

        def between_rounds() -> None:
            saver.save_results(results)
            while short_job := worker.cut_in(claim, time.monotonic() - started):
                context.progress(f"Letting the shorter run {short_job.run_id} go first")
                context.end_fork_servers()
                with context.off_budget():
                    run_job(replace(worker, cut_in=lambda claim, seconds: None), short_job)

        try:
            rounds = Rounds(subject, claim.budget_seconds, seeks_causes=True)
            rounds.measure(on_start, between_rounds)
            subject.add_findings()
            profiling.profile_remaining(subject)
            details.explain_slowdowns(subject)
            for _, slowdown in results.worst_first() if claim.in_bisection else ():
                if minimal := slowdown.diagnosis.minimal:
                    one_op.keep(worker.settings, minimal.call)
            if claim.options.remedies:
                saver.save_results(results)
                search_remedies(subject, claim.builds, prepare)
            finished = True
        finally:
            if has_started:  # after Ctrl-C too
                saver.save_results(results, last=True, finished=finished)
