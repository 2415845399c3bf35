"""The bodies of requests, and those of responses that `torchtrend.model` does not define."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from torchtrend.authoring import Params
from torchtrend.catalog.programs import PROGRAMS_SUITE
from torchtrend.model.build_specs import Channel
from torchtrend.model.commits import Branch
from torchtrend.model.documents import ComparisonDocument, DecisionDocument
from torchtrend.model.metrics import Metric
from torchtrend.model.options import DEFAULT_THRESHOLD, DEFAULT_TIMEOUT_SECONDS, Options, Plain
from torchtrend.model.regressions import Event, Regression, RegressionState
from torchtrend.model.report import State, Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.runs.queue import POOL_PATTERN
from torchtrend.settings import mail_address

Item = TypeVar("Item")
MailState = Literal["waiting", "sent", "failed", "kept"]


def describe_errors(errors: Sequence[Mapping[str, Any]], skip: int) -> str:
    """Describe pydantic's first errors, without the first `skip` parts of each location."""
    lines = [
        f"{'.'.join(map(str, error['loc'][skip:] or error['loc']))}: "
        f"{error['msg'].removeprefix('Value error, ')}"
        for error in errors[:5]
    ]
    if rest := len(errors) - len(lines):
        lines.append(f"and {rest:,} more")
    return "; ".join(lines)


def _refuse_number(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(
            f'a build must be a string, such as "2.10", not the number {value}: '
            "as a JSON number, 2.10 would arrive as 2.1"
        )
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Text = Annotated[str, StringConstraints(max_length=1000)]
BuildText = Annotated[Text, BeforeValidator(_refuse_number)]
Selectors = Annotated[list[Text], BeforeValidator(_as_list)]
BranchName = Annotated[Text | None, Field(min_length=1)]
Pool = Annotated[str | None, Field(pattern=f"^{POOL_PATTERN}$")]
Pattern = Annotated[
    str, Field(min_length=1, max_length=1000, description="A selector, or a glob over ops.")
]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, from_attributes=True)


class TestbedRequest(RequestBody):
    """The fields that say where to measure."""

    __test__ = False  # the name is not pytest's

    device: Text = Field(default="cpu", description="Left out, a program sees its worker's cards.")
    pool: Pool = None
    threads: int = Field(default=1, description="Left out, a program has its own threads.")

    def plain(self) -> Plain:
        given = self.model_fields_set
        return Plain(threads="threads" not in given, cards="device" not in given)


class MeasuringRequest(TestbedRequest):
    """The fields that say where and how to measure."""

    budget_seconds: float | None = Field(default=None, description="Bounds a run's measuring time.")
    timeout_seconds: float = Field(
        default=DEFAULT_TIMEOUT_SECONDS, description="Bounds one case in one round."
    )
    threshold: float = Field(
        default=DEFAULT_THRESHOLD, description="The smallest change that counts; 0.05 is 5 %."
    )
    hold_heap: bool = Field(default=True, description="Keep freed memory, against page faults.")

    def options(self, baseline: str | None = None) -> Options:
        fields = self.model_dump(include=MeasuringRequest.model_fields.keys() - {"device", "pool"})
        return Options(device=self.device.lower(), baseline=baseline, plain=self.plain(), **fields)


class RunRequest(MeasuringRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"builds": ["2.6.0", "2.7.1"], "workloads": ["quick"]}]}
    )

    builds: Annotated[list[BuildText], BeforeValidator(_as_list)] = Field(
        max_length=200, description="Each is compared with the one before it."
    )
    workloads: Selectors = Field(
        default=[], max_length=5000, description="Selectors. By default, the suite `quick`."
    )
    baseline: BuildText | None = Field(default=None, description="Compare all builds with this.")
    branch: BranchName = Field(default=None, description="The builds are then commits of it.")
    remedies: bool = Field(default=False, description="Search for remedies for slower cases.")
    results: bool = Field(default=True, description="Check that programs compute the same.")


class BisectionRequest(MeasuringRequest):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"good": "2.5.1", "bad": "2.8.0", "workloads": ["known_exponential"]}]
        }
    )

    good: BuildText
    bad: BuildText
    workloads: Selectors = Field(
        min_length=1, max_length=5000, description="Of several cases, the worst is followed."
    )
    metric: Metric | None = Field(default=None, description="By default, the most serious.")


class Triage(RequestBody):
    state: RegressionState | None = None
    note: Annotated[str, StringConstraints(max_length=10_000)] | None = None


class RuleRequest(RequestBody):
    pattern: Pattern
    muted: bool | None = Field(default=None, description="Muted cases open no regression.")
    threshold: float | None = Field(default=None, gt=0, lt=1, description="0.2 is 20 %.")
    metric: Metric | None = Field(
        default=None, description="By default a mute is for all metrics, and a threshold for time."
    )
    note: Text = ""

    @model_validator(mode="after")
    def _require_an_effect(self) -> Self:
        if self.muted is None and self.threshold is None:
            raise ValueError("a rule needs muted or threshold")
        return self


class Rule(RuleRequest):
    id: int


class SubscriptionRequest(RequestBody):
    email: Annotated[str, StringConstraints(max_length=254), AfterValidator(mail_address)]
    pattern: Pattern = "all"
    device: Literal["cpu", "cuda"] | None = Field(default=None, description="By default, both.")
    min_change: float = Field(
        default=0, ge=0, le=1000, description="The smallest slowdown to hear of; 0.2 is 20 %."
    )


class Subscription(SubscriptionRequest):
    id: int


class WatchRequest(TestbedRequest):
    channel: Channel = "releases"
    variant: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9.]{0,15}$", examples=["cpu"])
    branch: BranchName = Field(default=None, description="Follow it, in place of a channel.")
    workloads: Selectors = Field(
        default=["quick"], min_length=1, max_length=5000, description="For a branch, `programs`."
    )
    backfill: int = Field(default=0, ge=0, le=50, description="Also measure this many past builds.")
    poll_seconds: int = Field(default=600, ge=1, le=7 * 86_400)
    paused: bool = False

    @model_validator(mode="after")
    def _follow_one_thing(self) -> Self:
        if self.branch and (self.variant or self.channel != "releases"):
            raise ValueError(
                "a branch has its project's own torch, and takes no channel or variant"
            )
        if self.branch and "workloads" not in self.model_fields_set:
            self.workloads = [PROGRAMS_SUITE]
        return self


class Watch(WatchRequest):
    id: int
    plain_threads: bool = Field(description="Its programs have their own threads.")
    plain_cards: bool = Field(description="Its programs see their worker's cards.")
    polled_at: datetime | None = Field(description="When the index or the clone last answered.")
    head: str | None = Field(description="The last commit of its branch that it has dealt with.")
    notice: str | None = Field(description="What it did when its branch was rewritten.")
    error: str | None


class WatchChange(RequestBody):
    paused: bool


class Mail(BaseModel):
    id: int
    state: MailState
    recipient: str | None = Field(description="An address, or a name such as `Slack webhook 1`.")
    subject: str
    text: str
    message_id: str
    attempts: int
    error: str | None
    created_at: datetime
    sent_at: datetime | None


class BuildInfo(BaseModel):
    name: str = Field(description="The name by which a run asks for it.")
    version: str | None = None
    git: str | None = None
    measured: bool = False


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(default=None, description="The address of the next page.")


class Refusal(BaseModel):
    detail: str


class Job(BaseModel):
    id: int
    state: State
    attempt: int
    worker: str | None
    progress: str | None
    error: str | None
    seconds: float | None


class Lock(BaseModel):
    job: int
    build: str
    requirements: str


class CaseInfo(BaseModel):
    case: str
    workload: str
    variant: str | None
    params: Params
    description: str
    suites: list[str]
    op: str | None
    family: str | None
    revision: str


@dataclass(frozen=True, kw_only=True)
class RegressionDocument(Regression):
    """A regression with the comparison that confirmed it, and its history."""

    comparison: ComparisonDocument
    history: list[Event]


@dataclass(frozen=True)
class PairDocument:
    """Two builds, compared from all the runs that measured both."""

    testbed_id: int
    testbed: Testbed
    decision: DecisionDocument
    runs: list[int]
    summary: Summary
    comparisons: list[ComparisonDocument]
    pruned: list[int]
    outdated: list[str]
    unread: int


class TestbedInfo(BaseModel):
    id: int
    device: str
    hold_heap: bool
    testbed: Testbed
    builds: list[str] = Field(description="The builds measured on it, oldest first.")
    branch: Branch | None = Field(description="Its builds are the commits of that.")
    reference: bool = Field(description="It is the history of releases that torchtrend ships.")


class WorkerInfo(BaseModel):
    name: str
    pool: str
    device: str
    testbed: Testbed = Field(description="Its `threads` are the most that a run can have.")
    run: int | None = Field(default=None, description="The run that it is measuring.")
