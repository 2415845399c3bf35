"""What a bundle holds. Ids are those of the database that it came from, and link its parts."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import AwareDatetime

from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Measurement, Sample
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options
from torchtrend.model.regressions import RegressionState
from torchtrend.model.report import Summary
from torchtrend.model.testbeds import Testbed

Ended = Literal["finished", "failed", "cancelled"]  # so no worker ever takes up an imported run


@dataclass(frozen=True, kw_only=True)
class Environment:
    build: str
    facts: BuildFacts | None
    lock: str | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Job:
    state: Ended
    attempt: int
    worker: str | None
    error: str | None
    disk_full: bool
    notes: list[str]
    findings: list[Finding]
    log: str
    started_at: AwareDatetime | None
    seconds: float | None
    cases: list[Case]
    environments: list[Environment]
    measurements: list[Measurement]
    samples: list[tuple[str, str, Sample]]  # each after its case and its build
    comparisons: list[Comparison]
    unlisted_comparisons: list[Comparison]  # of pairs of builds that the report leaves out
    reproducers: dict[str, str]  # by case. They are text to be shown


@dataclass(frozen=True, kw_only=True)
class Run:
    id: int
    state: Ended
    builds: list[Build]
    selectors: list[str]
    options: Options
    version: str
    unreadable: bool
    pruned: bool
    bisection_id: int | None
    confirms_id: int | None
    pool: str | None
    testbed: Testbed | None
    summaries: list[Summary]
    error: str | None
    created_at: AwareDatetime
    finished_at: AwareDatetime
    jobs: list[Job]


@dataclass(frozen=True, kw_only=True)
class Bisection:
    id: int
    state: Ended
    builds: list[Build]
    metric: Metric | None


@dataclass(frozen=True, kw_only=True)
class NamedBuild:
    """A build of the history, which no run of the bundle need have measured."""

    request: Build
    version: str
    git: str | None


@dataclass(frozen=True, kw_only=True)
class Event:
    at: AwareDatetime
    what: str
    text: str
    run_id: int | None


@dataclass(frozen=True, kw_only=True)
class Regression:
    run_id: int  # of its evidence
    comparison: Comparison
    kind: Kind
    state: RegressionState
    baseline: NamedBuild
    candidate: NamedBuild
    fixed_in: NamedBuild | None
    released: bool
    gradual: bool
    recovering: bool
    seen: int
    note: str
    created_at: AwareDatetime
    events: list[Event]


@dataclass(frozen=True, kw_only=True)
class Unconfirmed:
    run_id: int
    case: str  # as the run names it
    kind: Kind
    baseline: NamedBuild
    candidate: NamedBuild
    ratio: float | None
    blamed_op: str | None
    status: str


@dataclass(frozen=True, kw_only=True)
class Bundle:
    runs: list[Run]  # oldest first
    bisections: list[Bisection] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    unconfirmed: list[Unconfirmed] = field(default_factory=list)


@dataclass(frozen=True)
class Imported:
    """The answer of `POST /api/v1/bundles`, with the ids that the runs have here."""

    runs: list[int]  # that were added
    known: list[int]  # that were there already
    regressions: int  # how many were added
    message: str
