"""Whether two builds compute the same, and where they first do not."""

import math
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal

from torchtrend.model.op_calls import OpCall

ResultVerdict = Literal["identical", "round_off", "random_stream", "changed", "unchecked"]
Outputs = Literal["agree", "differ", "unchecked"]  # the same, in short
Quantity = Literal[
    "batch",  # from a loader
    "input",  # of a model
    "output",
    "loss",
    "gradient",
    "setting",  # of an optimizer, such as its learning rate
    "weights",
    "optimizer",  # what that holds for each weight
    "value",  # that the program reads from a tensor, or prints
    "variable",  # of a program without a model
    "draw",  # of random numbers
    "result",  # of a workload's call
]
Value = float | str  # text is a shape, a dtype, or a number that JSON lacks, such as "nan"
BAND_STEPS = 10  # two curves that cross are no closer for it, so a band looks back so far


@dataclass(frozen=True)
class Difference:
    """How one tensor differs between two runs."""

    how: Literal["values", "not_finite", "shape", "dtype"]
    baseline: Value  # of an element that has moved far
    candidate: Value
    size: float = math.inf  # of the move, as a share of the tensor's own size
    share: float = 1.0  # of the elements, those that have moved
    dtype: str = ""


@dataclass(frozen=True)
class Curves:
    """A program's losses, in runs that were left to themselves."""

    baseline: list[float | None]  # None where it was not finite
    candidate: list[float | None]
    control: list[float | None]  # the baseline's, with a nudge
    has_other_seeds: bool = False  # the control also drew other random numbers

    def band(self) -> list[tuple[float, float]]:
        """Return, around each loss of the baseline, the control's largest distance of late."""
        pairs = list(
            takewhile(lambda pair: None not in pair, zip(self.baseline, self.control, strict=False))
        )
        losses = [own or 0.0 for own, _ in pairs]
        distances = [abs((own or 0.0) - (other or 0.0)) for own, other in pairs]
        reaches = (max(distances[max(0, n - BAND_STEPS) : n + 1]) for n in range(len(pairs)))
        return [(loss - reach, loss + reach) for loss, reach in zip(losses, reaches, strict=True)]


@dataclass(frozen=True)
class BrokenCheckpoint:
    """A file that a program saved under the baseline, and that only the baseline opens."""

    name: str
    source: str | None  # the line that saved it
    error: str
    is_loaded: bool  # the program has a `torch.load`. Otherwise torch's defaults were tried


@dataclass(frozen=True)
class ResultCheck:
    """A verdict on results, with the first difference if it is `changed` or `random_stream`."""

    verdict: ResultVerdict
    reason: str | None = None  # why it is `unchecked`; or a difference that is on record in words
    decides: bool = True  # false where the builds run other code of the project, or compute nothing
    what: Quantity | None = None
    name: str | None = None  # of the tensor
    step: int | None = None  # outside the steps, the last one before
    in_step: bool = True
    how: Literal["values", "not_finite", "shape", "dtype"] = "values"
    baseline: Value | None = None
    candidate: Value | None = None
    size: float | None = None  # as in `Difference`
    allowed: float | None = None  # the size that the controls would explain
    op: str | None = None
    only_in: Literal["baseline", "candidate"] | None = None  # the other build does not run the op
    source: str | None = None  # the op's line, or else that at which the difference was seen
    module: str | None = None
    reproducer: OpCall | None = None  # which was seen to give other results by itself
    judged_by: Literal["draws", "seeds"] | None = None  # where the random numbers were others
    curves: Curves | None = None
    checkpoints: list[BrokenCheckpoint] = field(default_factory=list)

    @classmethod
    def of_change(
        cls, difference: Difference, what: Quantity, name: str = "", allowed: float = 0.0
    ) -> "ResultCheck":
        is_sized = difference.how == "values"
        return cls(
            "changed",
            what=what,
            name=name or None,
            how=difference.how,
            baseline=_storable(difference.baseline),
            candidate=_storable(difference.candidate),
            size=difference.size if is_sized else None,
            allowed=allowed if is_sized else None,
        )

    def mirrored(self) -> "ResultCheck":
        """Return the check as if the builds had been given the other way round."""
        return replace(
            self,
            reason=self.reason if self.verdict == "unchecked" else None,
            baseline=self.candidate,
            candidate=self.baseline,
            only_in=self.only_in and ("baseline" if self.only_in == "candidate" else "candidate"),
            curves=None,
            checkpoints=[],
        )

    @property
    def outputs(self) -> Outputs:
        verdict = self.verdict
        return (
            "differ" if verdict == "changed" else "unchecked" if verdict == "unchecked" else "agree"
        )


def _storable(value: Value) -> Value:
    return value if isinstance(value, str) or math.isfinite(value) else str(value)
