"""The bodies of requests and answers, where they are not the report itself."""

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from torchtrend.authoring import Params
from torchtrend.options import DEFAULT_THRESHOLD, DEFAULT_TIMEOUT_SECONDS, Options
from torchtrend.runs.queue import POOL_PATTERN
from torchtrend.testbeds import Testbed

Item = TypeVar("Item")


def _not_a_number(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(
            f'a build must be a string, such as "2.10", not the number {value}: '
            "as a JSON number, 2.10 would arrive as 2.1"
        )
    return value


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Text = Annotated[str, StringConstraints(max_length=1000)]
BuildText = Annotated[Text, BeforeValidator(_not_a_number)]


Selectors = Annotated[list[Text], BeforeValidator(_one_or_many)]


class Measuring(BaseModel):
    """Where and how to measure."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    device: Text = "cpu"
    pool: str | None = Field(default=None, pattern=f"^{POOL_PATTERN}$")
    threads: int = 1
    budget_seconds: float | None = Field(default=None, description="Bounds a run's measuring time.")
    timeout_seconds: float = Field(
        default=DEFAULT_TIMEOUT_SECONDS, description="Bounds one case in one round."
    )
    threshold: float = Field(
        default=DEFAULT_THRESHOLD, description="The smallest change that counts; 0.05 is 5 %."
    )
    hold_heap: bool = Field(default=True, description="Keep freed memory, against page faults.")

    def options(self, baseline: str | None = None) -> Options:
        given = self.model_dump(include=Measuring.model_fields.keys() - {"device", "pool"})
        return Options(device=self.device.lower(), baseline=baseline, **given)


class RunRequest(Measuring):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"builds": ["2.6.0", "2.7.1"], "workloads": ["quick"]}]}
    )

    builds: Annotated[list[BuildText], BeforeValidator(_one_or_many)] = Field(
        max_length=200, description="Each is set against the one before it."
    )
    workloads: Selectors = Field(
        default=[], max_length=5000, description="Selectors. By default, the suite `quick`."
    )
    baseline: BuildText | None = Field(default=None, description="Set all builds against this one.")


class BisectionRequest(Measuring):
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


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(default=None, description="The address of the next page.")


class Refusal(BaseModel):
    detail: str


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


class WorkerInfo(BaseModel):
    name: str
    pool: str
    device: str
    testbed: Testbed = Field(description="With the most threads that it can give a run.")
