"""What is measured of a case beside its time. A metric is a row here, and a way to measure it."""

from dataclasses import dataclass
from typing import Literal

from torchtrend.model.options import DEFAULT_THRESHOLD

Metric = Literal[
    "memory_growth",
    "device_growth",
    "drift",
    "first_call",
    "peak_memory",
    "device_memory",
    "step",
    "import",
    "first_step",
]
MetricOrTime = Literal["time", Metric]
MetricVerdict = Literal["worse", "better", "same", "unsure"]

IMPORTS_SHARE = 0.25  # in place of the usual share, where only imports have raised a peak
RULED_OUT_FLOORS = 2  # by `same`, and by an `unsure` verdict that leaves no doubt


@dataclass(frozen=True)
class Definition:
    """A change counts from `floor`, or from `share` of the figure where that is more."""

    title: str
    quantity: Literal["seconds", "bytes"]
    per: str
    floor: float
    share: float
    harm: str  # what a case does that has got worse
    harms: str  # and several
    sized_harm: str
    piles_up: bool = False  # it has no bound, so it is told before a change in time
    paired: bool = False  # the builds took turns at each trial, so it is judged as time is

    @property
    def unit(self) -> str:
        return f"{self.quantity} {self.per}".strip()


# Floors keep out what nobody would act on: a wait that is not felt, a few pages a call, and a peak
# within what two allocators differ by. Drift is set against the time of a call.
METRICS: dict[Metric, Definition] = {
    "memory_growth": Definition(
        title="Memory growth",
        quantity="bytes",
        per="a call",
        floor=4 * 2**10,
        share=0.25,
        harm="leaks",
        harms="leak",
        sized_harm="leaks {size}{more} a call",
        piles_up=True,
    ),
    "device_growth": Definition(
        title="Memory growth on the device",
        quantity="bytes",
        per="a call",
        floor=4 * 2**10,
        share=0.25,
        harm="leaks on the device",
        harms="leak on the device",
        sized_harm="leaks {size}{more} a call on the device",
        piles_up=True,
    ),
    "drift": Definition(
        title="Drift",
        quantity="seconds",
        per="every 1,000 calls",
        floor=0.0,
        share=0.25,
        harm="slows down as it runs",
        harms="slow down as they run",
        sized_harm="slows down by {size}{more} every 1,000 calls",
        piles_up=True,
    ),
    "first_call": Definition(
        title="Extra time of the first call",
        quantity="seconds",
        per="",
        floor=0.1,
        share=0.15,
        harm="has a slower first call",
        harms="have a slower first call",
        sized_harm="takes {size} longer for its first call",
    ),
    "peak_memory": Definition(
        title="Peak memory",
        quantity="bytes",
        per="",
        floor=8 * 2**20,
        share=0.1,
        harm="needs more memory",
        harms="need more memory",
        sized_harm="needs {size} more memory",
    ),
    "device_memory": Definition(
        title="Peak memory on the device",
        quantity="bytes",
        per="",
        floor=8 * 2**20,
        share=0.1,
        harm="needs more memory on the device",
        harms="need more memory on the device",
        sized_harm="needs {size} more memory on the device",
    ),
    "step": Definition(
        title="Time of a step",
        quantity="seconds",
        per="",
        floor=0.0,
        share=DEFAULT_THRESHOLD,  # a verdict takes the case's own
        harm="has slower steps",
        harms="have slower steps",
        sized_harm="takes {size} longer a step",
        paired=True,
    ),
    "import": Definition(
        title="Time of imports",
        quantity="seconds",
        per="",
        floor=0.2,
        share=0.15,
        harm="has slower imports",
        harms="have slower imports",
        sized_harm="takes {size} longer to import",
        paired=True,
    ),
    "first_step": Definition(
        title="Set-up and first step",
        quantity="seconds",
        per="",
        floor=0.2,
        share=0.15,
        harm="has a slower first step",
        harms="have a slower first step",
        sized_harm="takes {size} longer to get through its first step",
        paired=True,
    ),
}


EVERY_METRIC: tuple[MetricOrTime, ...] = ("time", *METRICS)


@dataclass(frozen=True)
class Trial:
    """One process's figure for one metric."""

    value: float
    error: float  # how far off it may be, as far as that one process can tell
    scale: float = 0.0  # what the metric's `share` is taken of, where that is not the value


@dataclass(frozen=True)
class MetricChange:
    """`low` and `high` bound the candidate's figure less the baseline's."""

    metric: Metric
    unit: str
    baseline: float
    candidate: float
    verdict: MetricVerdict
    low: float
    high: float
    floor: float
    trials: int
    screened: bool = False  # it showed no change, in too few calls to rule out a small one
    cause: str | None = None

    @property
    def added(self) -> float:
        return self.candidate - self.baseline

    @property
    def leaves_doubt(self) -> bool:
        unsettled = self.verdict == "unsure" and not self.screened
        return unsettled and self.high >= RULED_OUT_FLOORS * self.floor

    @property
    def notable(self) -> bool:
        return self.verdict in ("worse", "better") or self.leaves_doubt
