"""A series across builds: the document that `GET /api/v1/trends` gives."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.metrics import Metric
from torchtrend.model.testbeds import Testbed


@dataclass(frozen=True)
class Link:
    """A comparison as a piece of a chain. Builds go by id, and sizes are log ratios."""

    baseline: int
    candidate: int
    centre: float
    radius: float


@dataclass(frozen=True)
class Reading:
    """What a case took in a build, in the last run that measured it."""

    seconds: float | None = None
    host_seconds: float | None = None
    device_seconds: float | None = None
    peak_bytes: int | None = None
    phases: dict[str, float] = field(default_factory=dict)
    gap: str | None = None  # why there is no time
    failure: Literal["error", "unsupported"] | None = None  # the kind of gap
    metrics: dict[Metric, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Point(Reading):
    build: str
    version: str
    segment: int | None = None  # points of one segment are joined by runs that share a build
    ratio: float | None = None  # against the first build of the segment
    low: float | None = None
    high: float | None = None
    run: int | None = None


@dataclass(frozen=True, kw_only=True)
class Trend:
    """Of one series; or, with no `case`, the geometric mean of the cases of an op."""

    case: str | None
    op: str | None
    revision: str | None
    cases: list[str]
    device: str
    testbed_id: int
    testbed: Testbed
    points: list[Point]
