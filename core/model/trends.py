"""A case across builds: the document that `GET /api/v1/trends` gives."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.changes import Change
from torchtrend.model.commits import Branch, Commit
from torchtrend.model.deltas import Mark
from torchtrend.model.metrics import Metric
from torchtrend.model.programs import ProgramRun
from torchtrend.model.testbeds import Testbed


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


@dataclass(frozen=True)
class Delta:
    """The comparison of a build with the nearest older one that it has been measured beside."""

    baseline: str
    run: int
    mark: Mark  # in the trend's metric
    change: Change


@dataclass(frozen=True, kw_only=True)
class Point(Reading):
    """One build. The fields of its reading are unpaired, and no page draws them."""

    build: str
    version: str  # of torch
    commit: Commit | None = None  # in a trend along a branch
    measured: bool = True  # false for a release that lies between those that were
    run: int | None = None  # of the reading
    revision: str | None = None
    edited: bool = False  # the code is not that of the point before
    delta: Delta | None = None
    segment: int | None = None  # points of one segment are joined by comparisons
    against: str | None = None  # the first build of the segment
    through: list[str] = field(default_factory=list)  # builds on the chain; none if it is direct
    mark: Mark | None = None  # against that first build, where one comparison gives the figure
    ratio: float | None = None  # of a speed; `low` and `high` bound it, or else `added`
    added: float | None = None  # of any other metric, in its unit
    low: float | None = None
    high: float | None = None

    @property
    def value(self) -> float | None:
        return self.added if self.ratio is None else self.ratio


@dataclass(frozen=True, kw_only=True)
class Trend:
    """One metric of a case; or, with no `case`, its mean over the cases of an op."""

    case: str | None
    op: str | None
    revision: str | None  # the one that was measured last
    metric: Metric
    program: ProgramRun | None = None  # how it ran in the last of its comparisons
    cases: list[str]
    device: str
    testbed_id: int
    testbed: Testbed
    branch: Branch | None = None  # whose commits are its points, in place of versions of torch
    points: list[Point]
