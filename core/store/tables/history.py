"""What lasts beyond a run: builds, series, their links, and regressions."""

from datetime import datetime
from typing import Annotated

from sqlalchemy import ForeignKey, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.commits import Branch
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.deltas import Mark
from torchtrend.model.regressions import RegressionState
from torchtrend.model.testbeds import Testbed
from torchtrend.model.trends import Reading
from torchtrend.store.columns import now
from torchtrend.store.tables.base import Base, Id, Key

SeriesKey = Annotated[int, mapped_column(ForeignKey("series.id"), primary_key=True)]
BuildKey = Annotated[int, mapped_column(ForeignKey("builds.id"), primary_key=True)]
TestbedKey = Annotated[int, mapped_column(ForeignKey("testbeds.id"), primary_key=True)]
OfBuild = Annotated[int, mapped_column(ForeignKey("builds.id"))]


class BuildRow(Base):
    __tablename__ = "builds"

    id: Mapped[Id]
    key: Mapped[str] = mapped_column(unique=True)
    version: Mapped[str]
    git: Mapped[str | None]
    request: Mapped[Build]
    dropped: Mapped[bool] = mapped_column(default=False, server_default=false())


class TestbedRow(Base):
    __tablename__ = "testbeds"
    __test__ = False  # the name is not pytest's

    id: Mapped[Id]
    key: Mapped[str] = mapped_column(unique=True)
    device: Mapped[str]
    hold_heap: Mapped[bool]
    hardware: Mapped[Testbed] = mapped_column("testbed")
    branch: Mapped[Branch | None]  # its builds are the commits of that, and not versions of torch


class SeriesRow(Base):
    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("name", "revision", "testbed_id"),)

    id: Mapped[Id]
    name: Mapped[str]  # in the history, where a program goes by its project too
    name_in_runs: Mapped[str] = mapped_column(index=True)
    revision: Mapped[str]
    testbed_id: Mapped[int] = mapped_column(ForeignKey("testbeds.id"))
    workload: Mapped[str] = mapped_column(index=True)
    op: Mapped[str | None] = mapped_column(index=True)
    family: Mapped[str | None]
    own: Mapped[bool]  # the case is the team's, and not built in
    case: Mapped[Case]

    testbed: Mapped[TestbedRow] = relationship()


class ReadingRow(Base):
    __tablename__ = "readings"

    series_id: Mapped[SeriesKey]
    build_id: Mapped[BuildKey]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    reading: Mapped[Reading]


class LinkRow(Base):
    """The comparison that stands for a case between an older build and a newer one.

    Every view across runs reads it, so a pair has one figure. It is of whichever revision of the
    case last met the two.
    """

    __tablename__ = "links"

    testbed_id: Mapped[TestbedKey]
    candidate_id: Mapped[BuildKey]
    case: Mapped[Key] = mapped_column(index=True)
    baseline_id: Mapped[BuildKey]
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    is_delta: Mapped[bool]
    # Where the comparison is stored, with the run's names for its two builds.
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    baseline: Mapped[str]
    candidate: Mapped[str]
    mirrored: Mapped[bool]  # the run had the newer build as its baseline
    # The rest is copied from the case and the comparison, for the pages that read thousands.
    family: Mapped[str]
    op: Mapped[str]
    own: Mapped[bool]
    marks: Mapped[str]  # with spaces between them
    worse_in: Mapped[str]  # the other metrics that are worse, likewise
    speed_mark: Mapped[Mark | None]  # this and the ratio are those of the leading metric
    ratio: Mapped[float | None]
    low: Mapped[float | None]
    high: Mapped[float | None]
    mended: Mapped[bool]  # the case failed in the baseline alone
    blamed_op: Mapped[str | None] = mapped_column(index=True)


class UsedOpRow(Base):
    """An op in the newest profile of one of the team's own cases."""

    __tablename__ = "used_ops"

    op: Mapped[Key]  # without its "aten::"
    origin: Mapped[Key]  # the case's project, or its file
    case: Mapped[Key]


class RegressionRow(Base):
    __tablename__ = "regressions"

    id: Mapped[Id]
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    kind: Mapped[Kind]
    state: Mapped[RegressionState] = mapped_column(index=True)
    baseline_id: Mapped[OfBuild]
    candidate_id: Mapped[OfBuild]
    fixed_in_id: Mapped[OfBuild | None]
    op: Mapped[str]
    ratio: Mapped[float | None]  # or in another metric what was added: it orders those of a kind
    released: Mapped[bool]
    gradual: Mapped[bool]
    recovering: Mapped[bool]
    seen: Mapped[int]
    note: Mapped[str] = mapped_column(default="")
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    comparison: Mapped[Comparison]
    created_at: Mapped[datetime] = mapped_column(default=now)

    series: Mapped[SeriesRow] = relationship()
    users: Mapped[list[UsedOpRow]] = relationship(
        primaryjoin="foreign(UsedOpRow.op) == func.replace(RegressionRow.op, '.', '_')",
        viewonly=True,
    )


class EventRow(Base):
    __tablename__ = "events"

    id: Mapped[Id]
    regression_id: Mapped[int] = mapped_column(ForeignKey("regressions.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    what: Mapped[str]
    text: Mapped[str]
    run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))


class UnconfirmedRow(Base):
    """What a run showed, and no check has confirmed or refuted."""

    __tablename__ = "unconfirmed"

    series_id: Mapped[SeriesKey]
    baseline_id: Mapped[BuildKey]
    candidate_id: Mapped[BuildKey]
    kind: Mapped[Kind] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    ratio: Mapped[float | None]
    blamed_op: Mapped[str | None]
    status: Mapped[str]  # what its checks came to. It counts once the run has been reviewed
