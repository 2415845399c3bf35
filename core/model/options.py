"""How a run measures."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from torchtrend.errors import UsageError

if TYPE_CHECKING:  # it imports pydantic, which would slow `--help`
    from torchtrend.model.programs import ProgramRun

DEFAULT_THRESHOLD = 0.05  # a smaller change is seldom worth a person's time
DEFAULT_TIMEOUT_SECONDS = 300.0  # room for torch.compile of a small model on a slow machine
MAX_THREADS = 1024


@dataclass(frozen=True)
class Plain:
    """What a run's programs have as in a plain run, in place of its `threads` and `device`."""

    threads: bool = False
    cards: bool = False
    only_programs: bool = False  # the run has no workload, for which those two would still hold
    has_programs: bool = False


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    threads: int = 1
    budget_seconds: float | None = None
    unsure_share: float = 0.0  # of the cases may be left so, if none of them can hide harm
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    threshold: float = DEFAULT_THRESHOLD
    hold_heap: bool = True
    baseline: str | None = None  # a build's name; by default each build's is the one before it
    chosen_pairs: list[tuple[str, str]] | None = None  # in place of either
    thresholds: dict[str, float] = field(default_factory=dict)  # of cases that have their own
    strict_same: bool = False  # `same` needs its whole interval within the threshold
    remedies: bool = False  # search for them, for the cases that are slower
    results: bool = True  # compare what programs compute
    plain: Plain = Plain()

    def __post_init__(self) -> None:
        check_device(self.device)
        if not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}.")
        for name, seconds in [("budget", self.budget_seconds), ("timeout", self.timeout_seconds)]:
            if seconds is not None and not 0 < seconds < math.inf:
                raise UsageError(f"The {name} must be a positive number of seconds, not {seconds}.")
        if not 0 < self.threshold < 1:
            raise UsageError(
                f"The threshold is a fraction between 0 and 1 (0.05 is 5 %), not {self.threshold}."
            )

    @property
    def device_type(self) -> str:
        return device_type(self.device)

    def as_run_by(self, program: "ProgramRun | None") -> "Options":
        """Return the options that give a workload the threads and device that a program used."""
        if program is None:
            return self
        numbers = card_numbers(program.device or "cpu")
        return replace(
            self,
            threads=min(program.threads or self.threads, MAX_THREADS),
            device=device_of(numbers[:1]) if numbers else self.device,
            plain=Plain(),
        )

    def threshold_of(self, case: str) -> float:
        return self.thresholds.get(case, self.threshold)

    def pairs(self, builds: list[str]) -> list[tuple[str, str]]:
        """Return each (baseline, candidate) that the run reports, given its usable builds."""
        if self.chosen_pairs is not None:
            return [pair for pair in self.chosen_pairs if set(pair) <= set(builds)]
        if self.baseline is None:
            return list(pairwise(builds))
        if self.baseline not in builds:
            return []
        return [(self.baseline, build) for build in builds if build != self.baseline]

    def decision_pairs(self, builds: list[str]) -> list[tuple[str, str]]:
        """Pair the baseline, or else the first build, with each other. The last pair decides."""
        first = self.baseline or builds[0]
        return [(first, build) for build in builds if build != first]


def check_device(device: str) -> None:
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3}(,[0-9]{1,3}){0,63})?", device):
        raise UsageError(f"{device!r} is not a device. Use cpu, cuda, cuda:N or cuda:N,M.")
    if len(set(numbers := card_numbers(device))) < len(numbers):
        raise UsageError(f"{device!r} names one card twice.")


def device_type(device: str) -> str:
    return device.partition(":")[0]


def card_numbers(device: str) -> list[int]:
    """Return the numbers in "cuda:0,2". Plain "cuda" has none, and stands for all cards."""
    return [int(number) for number in device.partition(":")[2].split(",") if number]


def device_of(numbers: Iterable[int]) -> str:
    """Return the device that consists of those cards, which is the CPU if there are none."""
    listed = ",".join(map(str, numbers))
    return f"cuda:{listed}" if listed else "cpu"
