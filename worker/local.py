"""Runs that are measured in this process, by the same code as a worker's, into the same tables."""

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchtrend.catalog import Catalog
from torchtrend.model.build_specs import split_label, split_list
from torchtrend.model.builds import BuildSettings
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options
from torchtrend.model.report import Bisection, Report
from torchtrend.projects.build_settings import BuildOptions
from torchtrend.releases.resolve import with_unique_names
from torchtrend.runs import bisecting, finish, reports
from torchtrend.runs.plan import Plan, plan_run
from torchtrend.settings import Settings
from torchtrend.store import jobs, runs
from torchtrend.store.database import Database
from torchtrend.store.jobs import Claim
from torchtrend.store.tables import RunRow
from torchtrend.worker.environments import open_environments
from torchtrend.worker.environments.inventory import ready_versions
from torchtrend.worker.job import Worker, run_job
from torchtrend.worker.machine import Machine

Selectors = Sequence[str | Path]


class LocalWorker:
    """This process as a worker. On Ctrl-C a run is cancelled, and keeps what was measured."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        options: Options,
        show: Callable[[str], None],
        typed: BuildOptions | None = None,
    ) -> None:
        machine, name = Machine.open(options.device), f"local@{socket.gethostname()}:{os.getpid()}"
        self._settings, self._database, self._options = settings, database, options
        self._typed = typed
        self._offer = machine.offer(options.threads)
        self._worker = Worker(
            name, settings, database, machine, lambda claim: claim.cases, show, suspendable=True
        )

    def compare(self, catalog: Catalog, builds: Sequence[str], selectors: Selectors) -> Report:
        plan = plan_run(
            self._settings, catalog, builds, selectors, self._options, local=True, typed=self._typed
        )
        _name_interpreters(plan.run, builds, self._settings, self._worker.show)
        with self._database.write() as session:
            runs.add(session, plan.run, plan.jobs)
        try:
            self._measure(plan, plan.run, "")
        except KeyboardInterrupt:
            finish.cancel(self._database, plan.run.id)
        return reports.report(self._database, plan.run.id)

    def bisect(
        self,
        catalog: Catalog,
        ends: Sequence[str],
        selectors: Selectors,
        metric: Metric | None = None,
    ) -> Bisection:
        plan = plan_run(
            self._settings, catalog, ends, selectors, self._options, local=True, typed=self._typed
        )
        ready = ready_versions(self._settings)
        bisection_id = bisecting.start(self._database, self._settings, plan, ready, metric)
        run: RunRow | None = plan.run
        try:
            while run:
                self._measure(plan, run, f"{run.builds[1].name}: ")
                run = bisecting.advance(self._database, bisection_id)
        except KeyboardInterrupt:
            bisecting.cancel(self._database, bisection_id)
        return bisecting.report(self._database, bisection_id)

    def _measure(self, plan: Plan, run: RunRow, prefix: str) -> None:
        with self._database.read() as session:
            job_ids = [job.id for job in jobs.of_run(session, run.id)]
        for number, job_id in enumerate(job_ids, 1):
            with self._database.write() as session:
                rows = jobs.with_run(session, job_id)
                if rows is None or rows[0].state != "queued":  # cancelled through the API
                    return
                testbed = self._offer.for_run(run.options)
                claim = jobs.claim(session, *rows, self._worker.name, testbed)
            claim = _with_secrets(claim, plan)
            part = f"Job {number} of {len(job_ids)}: " if len(job_ids) > 1 else ""
            run_job(replace(self._worker, show=_prefixed(self._worker.show, prefix + part)), claim)


def _with_secrets(claim: Claim, plan: Plan) -> Claim:
    """Put back what was masked for the database. A bisection's builds share their settings."""
    builds = [
        replace(stored, settings=real.settings)
        for stored, real in zip(claim.builds, plan.real_builds, strict=True)
    ]
    programs = {case.workload: case.program for case in plan.real_cases}
    cases = [replace(case, program=programs.get(case.workload)) for case in claim.cases]
    return replace(claim, builds=builds, cases=cases)


def _prefixed(show: Callable[[str], None], prefix: str) -> Callable[[str], None]:
    return lambda text: show(prefix + text)


def _name_interpreters(
    run: RunRow, typed: Sequence[str], settings: Settings, show: Callable[[str], None]
) -> None:
    """Name each interpreter that has no label after its torch's version, as any build is."""
    labels = [split_label(text)[0] for text in split_list(typed)]
    paths = [b for b, label in zip(run.builds, labels, strict=True) if b.interpreter and not label]
    if not paths:
        return
    with open_environments(
        [replace(b, settings=BuildSettings()) for b in paths], settings, progress=show
    ) as opened:
        names = {name: _public(env.facts.version) for name, env in opened.ready.items()}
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
