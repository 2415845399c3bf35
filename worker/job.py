"""One job from its claim to its last row. `compare` and the Celery task both come here."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchtrend.cases import Case
from torchtrend.errors import Stopped, TorchtrendError
from torchtrend.report import State
from torchtrend.runs.catalog import reproducers
from torchtrend.runs.concluding import conclude_if_done
from torchtrend.settings import Settings
from torchtrend.store import jobs, results
from torchtrend.store.database import Database
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import EnvironmentRow
from torchtrend.worker.environments import Opened, open_environments
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.machine import Machine
from torchtrend.worker.measuring.ledger import Ledger
from torchtrend.worker.measuring.probes import Bench
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.measuring.staging import stage
from torchtrend.worker.processes import child_variables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    name: str
    settings: Settings
    database: Database
    machine: Machine
    find_cases: Callable[[Claim], list[Case]]  # on this worker's own disk
    show: Callable[[str], None] = lambda progress: None
    stop: threading.Event = field(default_factory=threading.Event)


def run_job(worker: Worker, claim: Claim) -> None:
    state: State = "finished"
    error = None
    try:
        with (
            Heartbeat(worker.database, claim, worker.stop) as heartbeat,
            _bench(worker, claim, heartbeat) as (bench, opened, cases),
        ):
            _measure(worker.database, claim, bench, opened, cases)
    except Stopped:
        state = "queued"  # for another worker, if the job is still ours to hand back
    except TorchtrendError as problem:
        state, error = "failed", str(problem)
    except Exception as bug:
        log.exception("Job %d of run %d failed", claim.job_id, claim.run_id)
        state, error = "failed", f"The worker failed with {type(bug).__name__}; its log has more."
    with suppress(Stopped), worker.database.write() as session:
        conclude_if_done(session, jobs.release(session, claim, state, error))


@contextmanager
def _bench(
    worker: Worker, claim: Claim, heartbeat: Heartbeat
) -> Iterator[tuple[Bench, Opened, list[Case]]]:
    def progress(text: str) -> None:
        worker.show(text)
        heartbeat.progress(text)

    cases, settings = worker.find_cases(claim), worker.settings
    packages = cases[0].packages
    with (
        open_environments(claim.builds, settings, packages=packages, progress=progress) as opened,
        tempfile.TemporaryDirectory(prefix="torchtrend-", ignore_cleanup_errors=True) as folder,
    ):
        bench = Bench(
            machine=worker.machine,
            options=claim.options,
            environments=opened.ready,
            script=stage(Path(folder)),
            turns=settings.turns,
            variables=child_variables(settings),
            progress=progress,
            pulse=heartbeat.pulse,
            notes=list(opened.notes),
        )
        try:
            yield bench, opened, cases
        finally:
            bench.end_importers()


def _measure(
    database: Database, claim: Claim, bench: Bench, opened: Opened, cases: list[Case]
) -> None:
    _usable_builds(database, claim, opened, opened.failed)
    rounds = Rounds(bench, claim.budget_seconds)
    ledger: Ledger | None = None
    try:
        bench.progress("Starting probes")
        with bench.probes(list(opened.ready)) as probes:
            for build, defaults in probes.tell(list(opened.ready), "defaults").items():
                facts = replace(opened.ready[build].facts, defaults=defaults)
                opened.ready[build] = replace(opened.ready[build], facts=facts)
            builds = _usable_builds(database, claim, opened, opened.failed | probes.unusable)
            ledger = Ledger(cases, builds, claim.options)
            rounds.begin(probes, ledger)
        rounds.finish(ledger, lambda: _save(database, claim, bench, ledger))
    finally:
        if ledger is not None:  # after Ctrl-C too
            _save(database, claim, bench, ledger, last=True)
    _save_reproducers(database, claim, ledger)


def _usable_builds(
    database: Database, claim: Claim, opened: Opened, failed: Mapping[str, str]
) -> list[str]:
    """Record every build as this job met it. The job goes on if any two can be compared."""
    with database.write() as session:
        jobs.hold(session, claim)
        for name in (build.name for build in claim.builds):
            row = EnvironmentRow(job_id=claim.job_id, build=name, error=failed.get(name))
            if environment := opened.ready.get(name):
                row.facts, row.lock = environment.facts, environment.lock
            results.save_environment(session, row)
    usable = [build.name for build in claim.builds if build.name not in failed]
    if not claim.options.pairs(usable):
        lacking = "baseline" if len(usable) > 1 else "second build"
        reasons = (f"{name}: {reason}" for name, reason in failed.items())
        raise TorchtrendError("\n".join([f"There is no {lacking} to compare with.", *reasons]))
    return usable


def _save(
    database: Database, claim: Claim, bench: Bench, ledger: Ledger, *, last: bool = False
) -> None:
    cases, samples = ledger.changes()
    measurements = [ledger.record(c, build).measurement for c in cases for build in ledger.builds]
    comparisons = [comparison for case in cases for comparison in ledger.comparisons(case)]
    findings = ledger.findings() if last else []
    with database.write() as session:
        jobs.hold(session, claim, notes=list(dict.fromkeys(bench.notes)), findings=findings)
        if [case.name for case in ledger.cases] != [case.name for case in claim.cases]:
            results.replace_cases(session, claim.job_id, ledger.cases)
        results.save_samples(session, claim.job_id, samples)
        results.save_measurements(session, claim.job_id, measurements)
        results.save_comparisons(session, claim.job_id, comparisons)
    ledger.mark_saved()


def _save_reproducers(database: Database, claim: Claim, ledger: Ledger) -> None:
    """Now, while the files are as they were measured."""
    cases = [c for c in ledger.cases if any(one.regressed for one in ledger.comparisons(c))]
    if programs := reproducers(cases, claim.options):
        with database.write() as session:
            jobs.hold(session, claim)
            results.save_reproducers(session, claim.job_id, programs)
