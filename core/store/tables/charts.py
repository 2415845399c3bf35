"""What pages read in place of runs. All of it is worked out from the other tables."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from torchtrend.model.findings import FindingKind
from torchtrend.store.tables.base import Base
from torchtrend.store.tables.history import BuildKey, SeriesKey, TestbedKey


class PlacingRow(Base):
    """A build that a run measured, with the run's own name for it."""

    __tablename__ = "placings"

    testbed_id: Mapped[TestbedKey]
    build_id: Mapped[BuildKey]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
    name: Mapped[str]


class FindingRow(Base):
    __tablename__ = "findings"

    series_id: Mapped[SeriesKey]
    kind: Mapped[FindingKind] = mapped_column(primary_key=True)
    build_id: Mapped[BuildKey] = mapped_column(index=True)
    message: Mapped[str]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    variant: Mapped[str | None]  # the faster one
    code: Mapped[str | None]
