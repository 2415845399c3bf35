"""A program: a case that is a command, or a project's tests, run as it is in a fresh process."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.changes import Change
from torchtrend.model.metrics import METRICS, Metric


@dataclass(frozen=True)
class Limit:
    """A project's own choice of the change from which a metric counts."""

    metric: Metric
    amount: float = 0.0  # in the metric's unit
    share: float = 0.0  # of the baseline's figure, in place of an amount


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # in place of a command: the files, folders or ids for pytest
    variables: tuple[str, ...] = ()  # as in `BuildSettings`, and for every build
    whole: bool = False  # it is never shortened
    network: bool = False  # it may reach servers that it did not start
    limits: tuple[Limit, ...] = ()

    @property
    def notebook(self) -> str | None:
        """The Jupyter notebook that the command names in place of an executable."""
        return next((word for word in self.command[:1] if word.lower().endswith(".ipynb")), None)


@dataclass(frozen=True)
class ProgramRun:
    """How a program was run."""

    command: str
    # What a step does: "optimizer", "loader", "module" and the name of a class, or only "loop".
    steps_of: str | None = None
    steps: int = 0  # in each run
    stopped: bool = False  # after those steps, before its exit. Its time is then that of one step
    shortened: bool = False  # some loops ended early. Its times are then estimates for a plain run
    loop: str | None = None  # whose passes are the steps, such as "train.py:12"
    plain_steps: int | None = None  # in a plain run, where that is known
    unreached: list[str] = field(default_factory=list)  # lines that a plain run comes to
    threads: int | None = None  # torch's
    device: str | None = None
    packages_from: str | None = None  # an environment such as ".venv", or the project's files
    ran: Literal["whole", "shortened", "stopped"] = "whole"  # follows from the two flags

    def __post_init__(self) -> None:
        ran = "stopped" if self.stopped else "shortened" if self.shortened else "whole"
        object.__setattr__(self, "ran", ran)

    @property
    def steps_in_time(self) -> int:
        """The number of steps that the program's time holds."""
        return 1 if self.stopped else self.plain_steps or self.steps

    @property
    def is_partly_unseen(self) -> bool:
        return self.stopped or bool(self.unreached)

    def time_added_by(self, change: Change) -> float:
        """Return the seconds that a change in one of the program's parts adds to its time."""
        if change.metric == "step":
            return change.added * self.steps_in_time
        return change.added if METRICS[change.metric].part_of_time and not self.stopped else 0.0


@dataclass(frozen=True)
class Part:
    """What a loop, or a branch that only some passes of a loop take, costs in a plain run."""

    source: str  # "train.py:31"
    kind: Literal["loop", "epochs", "branch"]  # `epochs` holds the steps, and counts without them
    seconds: float
    count: float  # of the loop's passes, or of the times that the branch is taken


@dataclass(frozen=True)
class Wait:
    """A place at which a program waits, and the share of its time that it does so."""

    on: Literal["loader", "rank", "disk", "other"]
    source: str | None
    share: float
