"""A regression: a confirmed change for the worse in a newer build."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from torchtrend.model.builds import KnownBuild
from torchtrend.model.changes import Change
from torchtrend.model.commits import Branch, Commit
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.documents import ChangeDocument
from torchtrend.model.metrics import Metric
from torchtrend.model.testbeds import Testbed

LOSES_TIME: tuple[Kind, ...] = ("slower", "step", "outside_steps")  # an op may be to blame
RegressionState = Literal["open", "acknowledged", "ignored", "fixed"]
UNFIXED: tuple[RegressionState, ...] = ("open", "acknowledged")  # and still cared about
News = Literal["new", "worsened", "reopened", "fixed"]


@dataclass(frozen=True)
class Check:
    """A comparison from a run of its own, which was made to confirm something."""

    run: int
    comparison: Comparison


@dataclass
class TrackedRegression:
    """What measuring has shown of a regression so far."""

    kind: Kind
    baseline: KnownBuild
    candidate: KnownBuild
    evidence: Check
    id: int | None = None
    state: RegressionState = "open"
    released: bool = False  # a release has it, and not only nightlies
    gradual: bool = False  # no one step was over the threshold
    recovering: bool = False  # a nightly is rid of it
    fixed_in: KnownBuild | None = None
    seen: int = 1  # in how many runs
    revision: str | None = None  # of the workload; None until it has been stored

    @property
    def change(self) -> Change | None:
        """The change behind its harm, as its evidence shows it."""
        return self.evidence.comparison.change_of(self.kind)

    @property
    def marked_fixed(self) -> bool:
        """True if a person or an edit closed it, and no build is known to fix it."""
        return self.state == "fixed" and self.fixed_in is None


# What can happen to a regression, each with the word of its event and the news that it is.
Step = Literal[
    "opened",
    "slower_again",
    "grew",
    "narrowed",
    "released",
    "recovering",
    "fixed",
    "reopened",
    "still_there",
    "gone",
    "no_answer",
    "survived_edit",
    "edited_away",
]
REMEASURED: tuple[Step, ...] = ("still_there", "gone", "no_answer", "survived_edit", "edited_away")
EVENTS: dict[Step, tuple[str, News | None]] = {
    "opened": ("opened", "new"),
    "slower_again": ("worsened", None),
    "grew": ("worsened", "worsened"),
    "narrowed": ("narrowed", None),
    "released": ("released", "worsened"),
    "recovering": ("recovering", None),
    "fixed": ("fixed", "fixed"),
    "reopened": ("reopened", "reopened"),
    "still_there": ("measured", None),
    "gone": ("fixed", None),
    "no_answer": ("measured", None),
    "survived_edit": ("edited", None),
    "edited_away": ("fixed", None),
}


@dataclass(frozen=True)
class Development:
    """One step in the life of a regression, which is stored as an event."""

    step: Step
    regression: TrackedRegression
    snapshot: TrackedRegression  # the regression as it then was
    other: TrackedRegression | None = None  # a later or earlier slowdown, or its own former self
    build: KnownBuild | None = None  # that has it too, or is rid of it

    @property
    def what(self) -> str:
        return EVENTS[self.step][0]

    @property
    def quoted_run(self) -> int | None:
        """The run whose figures its event gives, if the regression was measured again."""
        return self.snapshot.evidence.run if self.step in REMEASURED else None

    @property
    def news(self) -> News | None:
        """What to mail about it, if anyone still cares."""
        if self.snapshot.state not in UNFIXED:
            return None
        return "worsened" if self.step == "opened" and self.other else EVENTS[self.step][1]


@dataclass(frozen=True)
class Event:
    at: datetime
    what: str
    text: str
    run: int | None = None


@dataclass(frozen=True, kw_only=True)
class Regression:
    """An item of `GET /api/v1/regressions`."""

    id: int
    kind: Kind
    state: RegressionState
    case: str
    workload: str
    revision: str
    op: str  # the case's, or else the op to blame, or else the workload
    group: str  # equal for cases that moved together
    baseline: str
    candidate: str
    ratio: float | None
    low: float | None
    high: float | None
    cause: str | None
    gradual: bool
    released: bool
    fixed_in: str | None
    seen: int
    note: str
    device: str
    testbed_id: int
    testbed: Testbed
    run: int  # the one that confirmed it
    created_at: datetime
    metric: Metric = "time"
    change: ChangeDocument | None = None  # in place of the ratio, where the metric is not time
    details: list[str] = field(default_factory=list)  # sentences on native code and remedies
    commits: str | None = None  # a link to those between the two builds
    used_by: list[str] = field(default_factory=list)  # the team's own cases that use its op
    own: bool = False  # the case is the team's, and not built in
    blamed_ops: list[str] = field(default_factory=list)
    measured_in: int | None = None  # the run that its figures are from, as in every other view
    disputed: str | None = None  # what a later run saw of the two builds, if it did not see this
    branch: Branch | None = None  # whose commits its builds are
    commit: Commit | None = None  # the one of those that it came with, if one was shown to be
    blame: str | None = None  # a sentence on that commit, or on the range of commits


@dataclass(frozen=True, kw_only=True)
class RegressionDetail(Regression):
    comparison: Comparison  # of `measured_in`, with what its check adds on the cause
    history: list[Event] = field(default_factory=list)


@dataclass(frozen=True)
class Group:
    """Cases that moved together: one op, one step, one testbed. The worst comes first."""

    group: str
    regressions: list[Regression]


@dataclass(frozen=True)
class GroupSummary:
    """What a row shows of a group."""

    worst: Regression
    states: list[RegressionState]  # one for each regression


@dataclass(frozen=True, kw_only=True)
class Unconfirmed:
    """An item of `GET /api/v1/regressions/unconfirmed`: a run showed it, no check settled it."""

    case: str
    kind: Kind
    baseline: str
    candidate: str
    ratio: float | None
    status: str  # what has become of its checks
    testbed_id: int
    run: int  # the one that showed it
    branch: Branch | None = None
    blamed_ops: list[str] = field(default_factory=list)
