"""The things that are measured of a case. Each is one row of METRICS."""

from dataclasses import dataclass
from typing import Literal

Metric = Literal[  # the database takes names of up to 16 characters
    "memory_growth",
    "device_growth",
    "drift",
    "time",
    "first_call",
    "peak_memory",
    "device_memory",
    "step",
    "outside_steps",
    "import",
    "first_step",
]


@dataclass(frozen=True, kw_only=True)
class Definition:
    """How a metric is judged, and the phrases with which `formatting` speaks of it.

    A change counts from `floor`, or from `share` of the figure where that is more.
    """

    title: str
    label: str  # in a cell of the heat map
    quantity: Literal["seconds", "bytes"]
    per: str = ""
    per_step: str = ""  # in place of `per`, for a program
    floor: float = 0.0
    share: float | None  # None for a speed, which counts from the run's threshold
    harm: str  # what one case does that has got worse
    plural_harm: str  # what several do
    sized_harm: str
    paired: bool = False  # builds take turns at it, so each round gives one ratio
    piles_up: bool = False  # it grows without bound as the case runs
    part_of_time: bool = False  # it is a part of a program's whole time

    @property
    def is_speed(self) -> bool:
        """True if the metric is told as a ratio, and judged by the run's threshold."""
        return self.share is None


# The most serious comes first. Floors keep out what nobody would act on: a wait that is not felt,
# a few pages a call, and a peak within what two allocators differ by.
METRICS: dict[Metric, Definition] = {
    "memory_growth": Definition(
        title="Memory growth",
        label="leak",
        quantity="bytes",
        per="a call",
        per_step="a step",
        floor=4 * 2**10,
        share=0.25,
        harm="leaks",
        plural_harm="leak",
        sized_harm="leaks {added}{more} {per}",
        piles_up=True,
    ),
    "device_growth": Definition(
        title="Memory growth on the device",
        label="device leak",
        quantity="bytes",
        per="a call",
        per_step="a step",
        floor=4 * 2**10,
        share=0.25,
        harm="leaks on the device",
        plural_harm="leak on the device",
        sized_harm="leaks {added}{more} {per} on the device",
        piles_up=True,
    ),
    "drift": Definition(
        title="Drift",
        label="drift",
        quantity="seconds",
        per="every 1,000 calls",
        per_step="every 1,000 steps",
        share=0.25,  # of the time of a call
        harm="slows down as it runs",
        plural_harm="slow down as they run",
        sized_harm="slows down by {added}{more} {per}",
        piles_up=True,
    ),
    "time": Definition(
        title="Time",
        label="whole time",
        quantity="seconds",
        share=None,
        harm="is slower",
        plural_harm="are up to {times} slower",
        sized_harm="is {times} slower",
        paired=True,
    ),
    "first_call": Definition(
        title="Extra time of the first call",
        label="first call",
        quantity="seconds",
        floor=0.1,
        share=0.15,
        harm="has a slower first call",
        plural_harm="have a slower first call",
        sized_harm="takes {added} longer for its first call",
    ),
    "peak_memory": Definition(
        title="Peak memory",
        label="memory",
        quantity="bytes",
        floor=8 * 2**20,
        share=0.1,
        harm="needs more memory",
        plural_harm="need more memory",
        sized_harm="needs {added} more memory",
    ),
    "device_memory": Definition(
        title="Peak memory on the device",
        label="device memory",
        quantity="bytes",
        floor=8 * 2**20,
        share=0.1,
        harm="needs more memory on the device",
        plural_harm="need more memory on the device",
        sized_harm="needs {added} more memory on the device",
    ),
    "step": Definition(
        title="Time of a step",
        label="step",
        quantity="seconds",
        share=None,
        harm="has slower steps",
        plural_harm="have slower steps",
        sized_harm="takes {percent} longer a step ({baseline} to {candidate})",
        paired=True,
        part_of_time=True,
    ),
    "outside_steps": Definition(
        title="Time outside steps",
        label="outside steps",
        quantity="seconds",
        floor=0.2,
        share=0.15,
        harm="takes longer outside its steps",
        plural_harm="take longer outside their steps",
        sized_harm="takes {added} longer outside its steps ({baseline} to {candidate})",
        paired=True,
        part_of_time=True,
    ),
    "import": Definition(
        title="Time of imports",
        label="imports",
        quantity="seconds",
        floor=0.2,
        share=0.15,
        harm="has slower imports",
        plural_harm="have slower imports",
        sized_harm="takes {added} longer to import",
        paired=True,
        part_of_time=True,
    ),
    "first_step": Definition(
        title="Set-up and first step",
        label="first step",
        quantity="seconds",
        floor=0.2,
        share=0.15,
        harm="has a slower first step",
        plural_harm="have a slower first step",
        sized_harm="takes {added} longer to get through its first step",
        paired=True,
        part_of_time=True,
    ),
}


@dataclass(frozen=True)
class Trial:
    """One process's figure for one metric."""

    value: float
    error: float  # how far off it may be, as far as that one process can tell
    scale: float = 0.0  # what the metric's `share` is taken of, where that is not the value
