"""One case in two builds: its changes, their causes, its results and its failure."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from torchtrend.model.causes import Cause, Diagnosis, HiddenLoss, OpCause, OpChange, RecordedCause
from torchtrend.model.changes import Change, Verdict
from torchtrend.model.measurements import Failure, Timing
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.programs import ProgramRun
from torchtrend.model.results import Outputs, ResultCheck
from torchtrend.model.warnings import ProgramWarning

# A way in which a case can have got worse. Users know a worse `time` as `slower`.
Kind = Literal["broken", "differs", "slower", Metric]


def kind_of(metric: Metric) -> Kind:
    return "slower" if metric == "time" else metric


def metric_of(kind: Kind) -> Metric:
    """Return the metric whose rules cover a kind of harm. Failures and results go with time."""
    return next((metric for metric in METRICS if metric == kind), "time")


KINDS: tuple[Kind, ...] = ("broken", "differs", *map(kind_of, METRICS))  # the most serious first


def kinds_under(metric: Metric) -> list[Kind]:
    """Return the kinds that a filter by a metric finds. Time includes the parts of a program's."""
    parts = [name for name in METRICS if metric == "time" and METRICS[name].part_of_time]
    return [kind for kind in KINDS if metric_of(kind) in (metric, *parts)]


@dataclass(frozen=True)
class PhaseChange:
    """A phase's time in both builds. On CUDA it is the device's, which leaves out waiting."""

    phase: str
    baseline_seconds: float
    candidate_seconds: float
    baseline_host_seconds: float | None = None
    candidate_host_seconds: float | None = None


@dataclass(frozen=True)
class CaseFailure:
    """The failure that kept a case from being compared."""

    failure: Failure
    builds: list[str]  # that failed in this way
    works_in: str | None = None  # the other build, if the case ran there


@dataclass(frozen=True, kw_only=True)
class Comparison:
    case: str
    workload: str
    op: str | None = None
    family: str | None = None
    own: bool = False  # the case is the team's, and not built in
    baseline: str
    candidate: str
    threshold: float
    changes: dict[Metric, Change] = field(default_factory=dict)  # in the order of METRICS
    together: Change | None = None  # in the mean time of the tests that were screened with it
    causes: dict[Metric, Cause] = field(default_factory=dict)
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    results: ResultCheck | None = None  # None where they were not to be compared
    warnings: list[ProgramWarning] = field(default_factory=list)  # that only the candidate gives
    failure: CaseFailure | None = None
    doubt: str | None = None  # why its times cannot clear a build
    baseline_timing: Timing | None = None  # each build's own, with no pairing
    candidate_timing: Timing | None = None
    phases: list[PhaseChange] = field(default_factory=list)
    program: ProgramRun | None = None
    took_turns: bool = True  # false where the builds ran one after the other
    throttled: bool = False  # the card throttled in every block, so it has no time
    used_by: list[str] = field(default_factory=list)  # the team's own cases that use its op

    @property
    def pair(self) -> tuple[str, str]:
        return self.baseline, self.candidate

    @property
    def key(self) -> tuple[str, str, str]:
        return self.case, self.baseline, self.candidate

    def mirrored(self) -> "Comparison":
        """Return it as if the builds had been given the other way round, without causes."""
        return replace(
            self,
            baseline=self.candidate,
            candidate=self.baseline,
            baseline_timing=self.candidate_timing,
            candidate_timing=self.baseline_timing,
            changes={metric: change.mirrored() for metric, change in self.changes.items()},
            together=self.together and self.together.mirrored(),
            causes={},
            diagnosis=Diagnosis(),
            results=self.results and self.results.mirrored(),
            warnings=[],
            phases=[],
        )

    def renamed(self, baseline: str, candidate: str, case: str | None = None) -> "Comparison":
        """Return the comparison with other names for its two builds, and perhaps for its case."""
        case = case or self.case
        if self.key == (case, baseline, candidate):
            return self
        names, failure = {self.baseline: baseline, self.candidate: candidate}, self.failure
        if failure:
            builds = [names.get(build, build) for build in failure.builds]
            failure = CaseFailure(failure.failure, builds, names.get(failure.works_in or ""))
        return replace(self, case=case, baseline=baseline, candidate=candidate, failure=failure)

    @property
    def outputs(self) -> Outputs:
        return self.results.outputs if self.results else "unchecked"

    @property
    def time(self) -> Change | None:
        return self.changes.get("time")

    @property
    def leading(self) -> Change | None:
        """The time of a program's step, or else the case's time."""
        step, time = self.changes.get("step"), self.time
        if step and time and self.program and self.program.stopped:
            # Both are the time of one step, so the one that bears on the answer stands for both.
            return max(step, time, key=lambda change: (change.is_worse, change.leaves_doubt))
        return step or time

    @property
    def time_verdict(self) -> Verdict:
        return self.time.verdict if self.time else "unsure"

    @property
    def ratio(self) -> float | None:
        """The candidate's time over the baseline's, between `low` and `high`."""
        return self.time.ratio if self.time else None

    @property
    def low(self) -> float | None:
        return self.time.ratio_low if self.time else None

    @property
    def high(self) -> float | None:
        return self.time.ratio_high if self.time else None

    @property
    def rounds(self) -> int:
        return self.time.trials if self.time else 0

    @property
    def seconds(self) -> tuple[float | None, float | None]:
        """The time of a call in the baseline and in the candidate."""
        if self.time:
            return self.time.baseline, self.time.candidate
        before, after = self.baseline_timing, self.candidate_timing
        return before.seconds if before else None, after.seconds if after else None

    @property
    def is_slower(self) -> bool:
        return self.time is not None and self.time.is_worse

    @property
    def newly_fails(self) -> bool:
        return self.failure is not None and self.failure.works_in == self.baseline

    @property
    def worse_changes(self) -> list[Change]:
        """The changes for the worse. Time is left out where its worse parts may hold half of it."""
        worse = [change for change in self.changes.values() if change.is_worse]
        in_parts = sum(self.time_added_by(change) for change in worse)
        if self.time and in_parts > 0 and not self.time.is_above(2 * in_parts):
            return [change for change in worse if change.metric != "time"]
        return worse

    def time_added_by(self, change: Change) -> float:
        """Return the seconds that a change in a part of a program adds to the case's time."""
        return self.program.time_added_by(change) if self.program else 0.0

    @property
    def piling_up(self) -> list[Change]:
        """New leaks and drift."""
        return [change for change in self.worse_changes if METRICS[change.metric].piles_up]

    @property
    def harms(self) -> list[Kind]:
        """Every way in which the case has got worse, the most serious first."""
        harms = {kind_of(change.metric) for change in self.worse_changes}
        if self.newly_fails:
            harms.add("broken")
        if self.results and self.results.decides and self.outputs == "differ":
            harms.add("differs")
        return sorted(harms, key=KINDS.index)

    def change_of(self, kind: Kind) -> Change | None:
        """Return the change behind a kind of harm. A failure and other results have none."""
        return None if kind in ("broken", "differs") else self.changes.get(metric_of(kind))

    def shows(self, kind: Kind) -> bool:
        """True if the case is worse in that way, even where a part of a program tells it."""
        change = self.change_of(kind)
        return change.is_worse if change else kind in self.harms

    def overlooks(self, earlier: "Comparison", kind: Kind) -> bool:
        """True if it may pass an earlier one's loss of speed only since its threshold is larger."""
        change = self.change_of(kind)
        if not (change and METRICS[change.metric].is_speed) or self.threshold <= earlier.threshold:
            return False
        return not change.has_worsened and not change.is_below(earlier.threshold * change.baseline)

    @property
    def regressed(self) -> bool:
        return bool(self.harms)

    @property
    def is_cleared_together(self) -> bool:
        """True if it has passed a screen, and the mean of those screened with it shows no harm."""
        if not (self.time and self.time.screened and self.together):
            return False
        return not (self.together.has_worsened or self.together.leaves_doubt)

    @property
    def doubtful_changes(self) -> list[Change]:
        """The changes that might hide harm, in a case that shows none."""
        doubtful = [change for change in self.changes.values() if change.leaves_doubt]
        if self.is_cleared_together:
            doubtful = [change for change in doubtful if change is not self.time]
        return [] if self.regressed else doubtful

    @property
    def leaves_results_in_doubt(self) -> bool:
        """True of a program whose results went unchecked, or whose checkpoint may not open."""
        if not (self.program and self.results and self.results.decides) or self.regressed:
            return False
        return self.outputs == "unchecked" or bool(self.results.checkpoints)

    @property
    def profiled_metric(self) -> Metric:
        """The metric whose cause the profiles tell: a part of a program, or else time."""
        parts: tuple[Metric, ...] = "step", "outside_steps"
        explained = [self.changes[metric] for metric in parts if metric in self.causes]
        return max(explained, key=lambda change: change.is_worse).metric if explained else "time"

    @property
    def profiled_steps(self) -> int:
        """How many steps the times of its ops and native functions are sums over."""
        return self.program.steps_in_time if self.program and self.profiled_metric == "step" else 1

    @property
    def cause(self) -> Cause | None:
        """Why the case lost time."""
        return self.causes.get(self.profiled_metric)

    @property
    def hides_a_loss(self) -> bool:
        cause = self.cause
        return isinstance(cause, HiddenLoss) or (isinstance(cause, RecordedCause) and cause.hidden)

    @property
    def blamed_ops(self) -> list[str]:
        """The ops to which it lost time, the worst first."""
        if isinstance(self.cause, OpCause):
            return [change.op for change in self.cause.ops]
        return [self.cause.op] if isinstance(self.cause, RecordedCause) and self.cause.op else []

    @property
    def blamed_op(self) -> str | None:
        return next(iter(self.blamed_ops), None)

    @property
    def losing_op(self) -> OpChange | None:
        """The op that is blamed, or whose loss is hidden by a gain."""
        ops = self.diagnosis.ops
        return ops[0] if ops and (self.blamed_op or self.hides_a_loss) else None

    @property
    def is_notable(self) -> bool:
        """True if the case deserves a row even in a long report."""
        if self.failure or self.regressed or self.hides_a_loss or self.outputs == "differ":
            return True
        time = self.time
        if time and time.verdict != "same" and (time.is_above(0) or time.is_below(0)):
            return True
        return any(change.is_notable for change in self.changes.values() if change is not time)

    @property
    def rank(self) -> tuple[bool, bool, bool, int, float, str]:
        """A key that sorts regressions first: the team's own, then those in ops that it uses."""
        state = self.failure.failure.verdict if self.failure else self.time_verdict
        order = ["worse", "error", "better", "unsure", "unsupported", "same"].index(state)
        order = -1 if self.piling_up else 0 if self.is_slower else order
        size = self.low if self.is_slower and state == "unsure" else self.ratio
        relevance = not self.regressed, not self.own, not self.used_by
        return *relevance, order, -abs(math.log(size or 1)), self.case
