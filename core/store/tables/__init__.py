"""The tables."""

from torchtrend.store.tables.alerts import (
    MailRow,
    OptOutRow,
    RuleRow,
    SubscriptionRow,
    WatchedRow,
    WatchRow,
)
from torchtrend.store.tables.base import Base
from torchtrend.store.tables.charts import FindingRow, PlacingRow, StepRow
from torchtrend.store.tables.history import (
    BuildRow,
    EventRow,
    LinkRow,
    ReadingRow,
    RegressionRow,
    SeriesRow,
    TestbedRow,
)
from torchtrend.store.tables.runs import (
    BisectionRow,
    CaseRow,
    ComparisonRow,
    EnvironmentRow,
    JobRow,
    MeasurementRow,
    ReproducerRow,
    RunRow,
    SampleRow,
    TokenRow,
    WorkerRow,
)

__all__ = [
    "Base",
    "BisectionRow",
    "BuildRow",
    "CaseRow",
    "ComparisonRow",
    "EnvironmentRow",
    "EventRow",
    "FindingRow",
    "JobRow",
    "LinkRow",
    "MailRow",
    "MeasurementRow",
    "OptOutRow",
    "PlacingRow",
    "ReadingRow",
    "RegressionRow",
    "ReproducerRow",
    "RuleRow",
    "RunRow",
    "SampleRow",
    "SeriesRow",
    "StepRow",
    "SubscriptionRow",
    "TestbedRow",
    "TokenRow",
    "WatchRow",
    "WatchedRow",
    "WorkerRow",
]
