"""What pages read in place of runs. All of it is worked out from the other tables."""

from typing import Annotated

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from torchtrend.model.deltas import Mark
from torchtrend.model.findings import FindingKind
from torchtrend.store.tables.base import Base, Key
from torchtrend.store.tables.history import BuildKey, OfBuild, SeriesKey

TestbedKey = Annotated[int, mapped_column(ForeignKey("testbeds.id"), primary_key=True)]


class PlacingRow(Base):
    """A build that a run measured, with the run's own name for it."""

    __tablename__ = "placings"

    testbed_id: Mapped[TestbedKey]
    build_id: Mapped[BuildKey]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    name: Mapped[str]


class DeltaRow(Base):
    """Of the revision of the case that last met the build."""

    __tablename__ = "steps"

    testbed_id: Mapped[TestbedKey]
    build_id: Mapped[BuildKey]
    case: Mapped[Key]
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"))
    family: Mapped[str]
    op: Mapped[str]
    baseline_id: Mapped[OfBuild]
    mark: Mapped[Mark]
    ratio: Mapped[float | None]
    chained: Mapped[bool]


class FindingRow(Base):
    __tablename__ = "findings"

    series_id: Mapped[SeriesKey]
    kind: Mapped[FindingKind] = mapped_column(primary_key=True)
    build_id: Mapped[BuildKey] = mapped_column(index=True)
    message: Mapped[str]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    variant: Mapped[str | None]  # the faster one
    code: Mapped[str | None]
