"""What the loops of rounds and of profiles ask of a kind of case.

A new kind is a subclass of `Subject` with the four abstract methods, which `subjects.subject_class`
returns for its cases. A job calls them in this order:

    with open_lanes(first=True): run_first
    for each round, with open_lanes(): take_turns for each undecided set-up, then retry what failed

Verdicts, budgets, failures and saving then come for free. Every other method has a default.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from torchtrend.diagnosis.op_changes import Pair
from torchtrend.model.cases import Case
from torchtrend.model.causes import UnknownCause
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.compilations import Compilation
from torchtrend.model.op_calls import OpCall
from torchtrend.secrets import Secrets
from torchtrend.stats.schedule import Need
from torchtrend.worker.measuring.budget import Budget
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import FailurePolicy
from torchtrend.worker.measuring.results import Results
from torchtrend.worker.sides import Requirements

Lane = TypeVar("Lane")  # what a subject needs to run its builds on one set of cores
Pairs = Generator[Pair, None, None]

STEPS_FOR_SHAPES = 3  # show which dimensions vary

read_op_calls = TypeAdapter(list[OpCall]).validate_python  # from a probe's reply
_read_compilation = TypeAdapter(Compilation).validate_python


def read_compilation(fields: object, secrets: Secrets) -> Compilation:
    """Return a probe's reply as a compilation. A guard may quote any of the user's values."""
    found = _read_compilation(fields)
    mask = secrets.mask_output
    return replace(
        found,
        breaks=[replace(each, reason=mask(each.reason)) for each in found.breaks],
        recompiles=[replace(each, guard=mask(each.guard)) for each in found.recompiles],
    )


class NoProfile(Exception):
    """No further profile can be taken."""

    def __init__(self, cause: UnknownCause) -> None:
        self.cause = cause


@dataclass(frozen=True)
class ProfilePlan(Generic[Lane]):
    comparison: Comparison
    change: Change  # in the time that is profiled: the case's, or that of a step
    pairs: Callable[[Lane], Pairs]  # yields a profile of each build for as long as it is asked
    seeks_cause: bool  # or else a hidden loss
    max_pairs: int
    patience_seconds: float  # after which the fewest pairs will do
    repeats_if_unclear: bool = False  # in a second pair of processes


@dataclass(frozen=True)
class CallsRequest:
    """Which calls to record. The fields are the arguments of the probe's `start_recording`."""

    op: str
    shapes: str
    inside: str | None
    shapes_vary: bool  # from one step to the next
    nested: bool = False

    @property
    def steps(self) -> int:
        return STEPS_FOR_SHAPES if self.shapes_vary else 1


class Subject(ABC, Generic[Lane]):
    """The cases of one job, which are all of one kind.

    It writes what it measures to `results`, and gives every failure to `failures.report`.
    """

    # If its cases run in probes, they are profiled between rounds and can be sampled whole.
    runs_in_probes = False
    hidden_loss_seconds = 10.0  # for profiles of all its cases that are not slower

    def __init__(self, context: Context, results: Results) -> None:
        self.context, self.results = context, results
        self.failures = FailurePolicy(results, context.notes)

    @abstractmethod
    def open_lanes(
        self, builds: Sequence[str], count: int = 1, *, first: bool = False
    ) -> AbstractContextManager[list[Lane]]:
        """Hold `lanes.host_turn`, and get ready to run the builds. `first` is for first runs."""

    @abstractmethod
    def run_first(self, lanes: Sequence[Lane], budget: Budget) -> None:
        """Run each case alone in each build, and then call `failures.settle`.

        Only a case that gets a `results.edit(case, build).survey` here is timed in that build.
        """

    @abstractmethod
    def take_turns(self, lane: Lane, cases: Sequence[Case], round: int, seconds: float) -> None:
        """Time each case in its `results.working_builds`, and call `results.add_sample`.

        The builds should alternate, so that noise hits them alike. `seconds` is a hint for each.
        """

    @abstractmethod
    def retry(self, lane: Lane, build: str, cases: Sequence[Case]) -> None:
        """Repeat the cases' turns alone, in a fresh process. Report failures and keep no sample."""

    # How the rounds go.

    @staticmethod
    def requirements(case: Case) -> Requirements:
        return Requirements()

    def count_lanes(self, setups: Sequence[Sequence[Case]]) -> int:
        """Return how many lanes may work on these groups of cases at once."""
        return 1

    def count_lanes_for_causes(self, cases: Iterable[Case]) -> int:
        """Return how many lanes may look into these cases at once. A program gets one."""
        shares_cores = self.runs_in_probes and not self.failures.conflicts
        return self.count_lanes([[case] for case in cases]) if shares_cores else 1

    def open_round(self, builds: Sequence[str], count: int) -> AbstractContextManager[list[Lane]]:
        return self.open_lanes(builds, count)

    def needs(self, cases: Sequence[Case]) -> dict[str, Need]:
        """Return, by case, the further rounds that the undecided cases of one set-up need."""
        return self.results.rounds_needed(cases)

    def has_time(self, budget: Budget) -> bool:
        """True if a round may start or go on: until something is timed, or if it fits whole."""
        is_timed = any(record.samples for record in list(self.results.records.values()))
        return not is_timed or budget.seconds_left >= budget.last_round_seconds

    def check_results(self, seeks_causes: bool) -> None:
        """Compare the results of the builds. It is called after the first round."""

    def add_findings(self) -> None:
        """Measure whatever else gives findings. It is called after the last round."""

    # How a slower case gets its cause.

    def plan_profiles(self, case: Case, comparison: Comparison) -> ProfilePlan[Lane] | None:
        """Return how to profile the two builds, or None if profiles would show nothing."""
        return None

    def restart(self, lane: Lane) -> None:
        """End the processes that the lane keeps from one profile to the next."""

    def record_op_calls(
        self, lane: Lane, case: Case, comparison: Comparison, request: CallsRequest
    ) -> list[OpCall]:
        """Run the case in the candidate, and record its calls of an op."""
        return []
