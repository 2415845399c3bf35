"""A run that is measured in this process, by the same code as a worker's, into the same tables."""

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchtrend.build_specs import split_label, split_list
from torchtrend.options import Options
from torchtrend.report import Report
from torchtrend.runs import concluding, reports
from torchtrend.runs.catalog import Catalog
from torchtrend.runs.planning import plan_run
from torchtrend.runs.resolve import with_unique_names
from torchtrend.settings import Settings
from torchtrend.store import jobs, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import RunRow
from torchtrend.worker.environments import open_environments
from torchtrend.worker.job import Worker, run_job
from torchtrend.worker.machine import Machine


def run_here(
    settings: Settings,
    database: Database,
    catalog: Catalog,
    builds: Sequence[str],
    selectors: Sequence[str | Path],
    options: Options,
    show: Callable[[str], None],
) -> Report:
    """On Ctrl-C the run is cancelled, and the report holds what was measured."""
    machine = Machine.open(options.device)
    testbed = machine.testbed(options.threads)
    plan = plan_run(settings, catalog, builds, selectors, options, local=True)
    _name_interpreters(plan.run, builds, settings, show)
    name = f"compare@{socket.gethostname()}:{os.getpid()}"
    worker = Worker(name, settings, database, machine, lambda claim: claim.cases, show)
    with database.write() as session:
        runs.add(session, plan.run, plan.jobs)
        job_ids = [job.id for job in jobs.of_run(session, plan.run.id)]
    try:
        for number, job_id in enumerate(job_ids, 1):
            with database.write() as session:
                found = jobs.with_run(session, job_id)
                if found is None or found[0].state != "queued":  # cancelled through the API
                    break
                claim = jobs.claim(session, *found, name, testbed)
            part = f"Job {number} of {len(job_ids)}: " if len(job_ids) > 1 else ""
            run_job(replace(worker, show=_prefixed(show, part)), claim)
    except KeyboardInterrupt:
        concluding.cancel(database, plan.run.id)
    return reports.report(database, plan.run.id)


def _prefixed(show: Callable[[str], None], prefix: str) -> Callable[[str], None]:
    return lambda text: show(prefix + text)


def _name_interpreters(
    run: RunRow, typed: Sequence[str], settings: Settings, show: Callable[[str], None]
) -> None:
    """An interpreter with no label is reported under its torch's version, as any build is."""
    labels = [split_label(text)[0] for text in split_list(typed)]
    paths = [b for b, label in zip(run.builds, labels, strict=True) if b.interpreter and not label]
    if not paths:
        return
    with open_environments(paths, settings, progress=show) as opened:
        names = {name: _public(found.facts.version) for name, found in opened.ready.items()}
    before = [build.name for build in run.builds]
    renamed = [replace(build, name=names.get(build.name, build.name)) for build in run.builds]
    run.builds = with_unique_names(renamed, labels)
    if run.options.baseline is not None:
        baseline = run.builds[before.index(run.options.baseline)].name
        run.options = replace(run.options, baseline=baseline)


def _public(version: str) -> str:
    try:
        return Version(version).public
    except InvalidVersion:
        return version
