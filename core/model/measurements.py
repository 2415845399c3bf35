"""The measurements of one case in one build."""

from dataclasses import dataclass, field
from typing import Literal

from torchtrend.model.advice import Advice
from torchtrend.model.metrics import Metric, Trial
from torchtrend.model.programs import Part, ProgramRun, Wait
from torchtrend.model.results import ResultCheck
from torchtrend.model.warnings import ProgramWarning

# `code` is an exception, an exit status or a crash, and `killed` a SIGKILL that we did not send.
FailureKind = Literal["code", "timeout", "out_of_memory", "killed", "sandbox", "wrong_device"]


@dataclass(frozen=True)
class Timing:
    """Seconds per call. The host's and the device's share are known on CUDA alone."""

    seconds: float
    host_seconds: float | None = None
    device_seconds: float | None = None


@dataclass(frozen=True)
class Sample:
    """The blocks of one round. Within a group, blocks at the same index took turns."""

    round: int
    calls: int  # in each block
    seconds: list[float]  # per call, for each block
    disturbed: list[int] = field(default_factory=list)  # blocks during which the card throttled
    host_seconds: float | None = None
    device_seconds: float | None = None
    phases: dict[str, Timing] = field(default_factory=dict)
    new_setups: list[int] = field(default_factory=list)  # blocks before which it was set up afresh
    group: int = 0  # where memory does not hold all builds, they are timed in several groups
    alone: bool = False  # no other build could run beside it


@dataclass(frozen=True)
class Sync:
    """A place at which the host waits for the device."""

    line: str  # "model.py:12: if torch.equal(query, key):"
    count: int  # per call


@dataclass(frozen=True)
class Survey:
    """The figures of the first pass that comes before the rounds."""

    first_call_seconds: float
    peak_bytes: int | None = None  # the most that one call adds, on the case's device
    input_bytes: int = 0
    needs_host_bytes: int = 0  # set-up and call together
    needs_device_bytes: int = 0
    syncs: list[Sync] | None = None  # None where they cannot be counted
    imports: dict[str, float] = field(default_factory=dict)  # by the first call, with their seconds
    import_bytes: dict[str, int] = field(default_factory=dict)  # of the set-up's imports too
    graphs: int = 0  # that torch.compile made in the first call
    recompilations: int = 0  # graphs that it made in later calls
    compiled_by_call: int = 0  # the last call that made one, where that is not the first
    kernel_seconds: float | None = None  # of one call's kernels together, by the profiler
    parts: dict[str, Part] = field(
        default_factory=dict
    )  # of a program, by a key that all builds share
    waits: list[Wait] = field(default_factory=list)  # of a program, the longest first
    wait_seconds: float = 0.0  # in each of a program's steps


@dataclass(frozen=True)
class OpSample:
    """One op at one line and set of input shapes, per call, without the ops that it calls."""

    op: str
    shapes: str
    inside: str | None  # the outermost op that called it
    calls: float
    host_seconds: float
    kernels: dict[str, float] = field(default_factory=dict)  # seconds on the device, by name
    source: str | None = None
    module: str | None = None
    backward: bool = False  # `source` and `module` are those of its forward op


@dataclass(frozen=True)
class Profile:
    ops: list[OpSample]
    plain_seconds: float  # a call without the profiler, just before
    outside_seconds: float = 0.0  # of a call under the profiler, what no op took


@dataclass(frozen=True)
class Failure:
    verdict: Literal["error", "unsupported"]
    reason: str
    traceback: str = ""
    kind: FailureKind = "code"
    advice: Advice | None = None  # for a program that ran under no build


@dataclass(frozen=True)
class Calls:
    """The pattern of a workload's calls in its first trial."""

    cycle: int  # after so many calls, their times repeat
    page_faults: float  # per call, with the default allocator


@dataclass
class Measurement:
    case: str
    build: str
    timing: Timing | None = None  # over all rounds
    phases: dict[str, Timing] = field(default_factory=dict)
    survey: Survey | None = None
    failure: Failure | None = None
    printed: str = ""
    results: dict[str, ResultCheck] = field(default_factory=dict)  # of other builds, against this
    warnings: list[ProgramWarning] = field(default_factory=list)
    trials: dict[Metric, list[Trial]] = field(default_factory=dict)
    program: ProgramRun | None = None
    calls: Calls | None = None
    doubt: str | None = None  # why its times cannot clear the build
    lent_spread: float | None = None  # of a round's log ratio, in the typical case of its job
    # By round, the geometric mean of the seconds of the tests that were screened with this one.
    together: dict[int, float] = field(default_factory=dict)

    @property
    def trial_count(self) -> int:
        return len(self.trials.get("first_call", ()))


@dataclass
class Record:
    """A measurement with the raw samples behind it."""

    measurement: Measurement
    samples: list[Sample] = field(default_factory=list)
