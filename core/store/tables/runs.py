"""Runs, their jobs and results, workers and tokens."""

from datetime import datetime
from typing import Annotated

from sqlalchemy import ForeignKey, false
from sqlalchemy.orm import Mapped, mapped_column

from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.commits import Branch
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Measurement, Sample
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options
from torchtrend.model.report import State, Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.store.columns import now
from torchtrend.store.tables.base import Base, Id, Key

JobKey = Annotated[int, mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)]
OfRun = Annotated[int, mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)]


class RunRow(Base):
    __tablename__ = "runs"

    id: Mapped[Id]
    state: Mapped[State] = mapped_column(default="queued", index=True)
    local: Mapped[bool]  # measured by `torchtrend compare` itself; no worker may take its jobs
    imported: Mapped[bool] = mapped_column(default=False, server_default=false())  # so it is local
    builds: Mapped[list[Build]]
    selectors: Mapped[list[str]]
    options: Mapped[Options]
    cases: Mapped[int]  # how many it selected
    version: Mapped[str]  # of the torchtrend that planned it
    # A file that its selectors might have chosen cases from could not be loaded.
    unreadable: Mapped[bool] = mapped_column(default=False, server_default=false())
    pruned: Mapped[bool] = mapped_column(default=False)  # its samples and profiles are gone
    bisection_id: Mapped[int | None] = mapped_column(ForeignKey("bisections.id"), index=True)
    confirms_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"), index=True)
    checked: Mapped[list[int] | None]  # the ids of the two builds that it was meant to measure
    watch_id: Mapped[int | None]  # it outlives the watch
    regression_id: Mapped[int | None]  # that someone asked it to measure again
    unreviewed: Mapped[bool] = mapped_column(default=False, index=True)  # may yet open regressions
    charted: Mapped[bool] = mapped_column(default=False, server_default=false(), index=True)
    unserved_since: Mapped[datetime | None]  # when it last had a worker that could take it
    stall_told: Mapped[bool] = mapped_column(default=False)
    pool: Mapped[str | None]
    testbed: Mapped[Testbed | None]  # set by the first job, and binding for the others
    summaries: Mapped[list[Summary]] = mapped_column(default=list)
    decision: Mapped[Decision | None] = mapped_column(deferred=True)  # for lists, once charted
    error: Mapped[str | None]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_hash: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    @property
    def branch(self) -> Branch | None:
        """The branch whose commits are its builds."""
        return self.builds[0].branch


class JobRow(Base):
    __tablename__ = "jobs"

    id: Mapped[Id]
    run_id: Mapped[OfRun]
    state: Mapped[State] = mapped_column(default="queued", index=True)
    attempt: Mapped[int] = mapped_column(default=0)  # only the latest claim may write
    losses: Mapped[int] = mapped_column(default=0)  # workers that went quiet on it
    budget_seconds: Mapped[float | None]
    worker: Mapped[str | None]
    progress: Mapped[str | None]
    error: Mapped[str | None]
    disk_full: Mapped[bool] = mapped_column(default=False, server_default=false())  # so it failed
    notes: Mapped[list[str]] = mapped_column(default=list)
    findings: Mapped[list[Finding]] = mapped_column(default=list)
    log: Mapped[str] = mapped_column(default="", deferred=True)  # of all attempts
    started_at: Mapped[datetime | None]
    expected_at: Mapped[datetime | None]  # when its worker thinks that it will end
    seconds: Mapped[float | None]  # that the attempt took which ended it
    touched_at: Mapped[datetime] = mapped_column(default=now)  # last queued, or last heartbeat


class CaseRow(Base):
    __tablename__ = "cases"

    job_id: Mapped[JobKey]
    name: Mapped[Key] = mapped_column(index=True)
    position: Mapped[int]
    revision: Mapped[str]
    op: Mapped[str | None] = mapped_column(index=True)
    case: Mapped[Case]


class EnvironmentRow(Base):
    """A build as one job met it: its facts and lock, or why it could not be used."""

    __tablename__ = "environments"

    job_id: Mapped[JobKey]
    build: Mapped[Key]
    facts: Mapped[BuildFacts | None]
    lock: Mapped[str | None]
    error: Mapped[str | None]


class MeasurementRow(Base):
    __tablename__ = "measurements"

    job_id: Mapped[JobKey]
    case: Mapped[Key]
    build: Mapped[Key]
    measurement: Mapped[Measurement]


class SampleRow(Base):
    __tablename__ = "samples"

    job_id: Mapped[JobKey]
    case: Mapped[Key]
    build: Mapped[Key]
    round: Mapped[int] = mapped_column(primary_key=True)
    sample: Mapped[Sample]


class ComparisonRow(Base):
    __tablename__ = "comparisons"

    job_id: Mapped[JobKey]
    case: Mapped[Key] = mapped_column(index=True)
    baseline: Mapped[Key]
    candidate: Mapped[Key]
    comparison: Mapped[Comparison]
    # The report leaves it out: the decision or the history needed one more pair of builds.
    for_decision: Mapped[bool] = mapped_column(default=False, server_default=false())


class ReproducerRow(Base):
    __tablename__ = "reproducers"

    job_id: Mapped[JobKey]
    case: Mapped[Key]
    program: Mapped[str]


class BisectionRow(Base):
    """A chain of runs, of which the first measures the two ends."""

    __tablename__ = "bisections"

    id: Mapped[Id]
    state: Mapped[State] = mapped_column(default="running", index=True)
    local: Mapped[bool]
    builds: Mapped[list[Build]]  # from the good one to the bad one
    ready: Mapped[list[str]]  # versions whose environments are likely to exist
    metric: Mapped[Metric | None]  # to follow; by default the one that got worst


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[Key]
    pool: Mapped[str]
    device: Mapped[str]
    testbed: Mapped[Testbed]  # with the most threads that it can give a run
    seen_at: Mapped[datetime]


class TokenRow(Base):
    __tablename__ = "tokens"

    name: Mapped[Key]
    hash: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
