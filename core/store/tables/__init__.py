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
from torchtrend.store.tables.charts import FindingRow, PlacingRow
from torchtrend.store.tables.history import (
    BuildRow,
    EventRow,
    LinkRow,
    ReadingRow,
    RegressionRow,
    SeriesRow,
    TestbedRow,
    UnconfirmedRow,
    UsedOpRow,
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
