"""The exit statuses, and how a run's decision leads to one."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchtrend.model.decisions import Decision
    from torchtrend.model.report import State


class Status(IntEnum):
    OK = 0
    REGRESSED = 1  # never given for a failure of torchtrend
    WRONG_USAGE = 2
    FAILED = 3
    UNKNOWN = 4
    INTERRUPTED = 130  # as a shell gives for SIGINT
    PIPE_CLOSED = 141  # as a shell gives for SIGPIPE


def run_status(
    decision: "Decision", state: "State", *, strict: bool, fail_on_regression: bool
) -> Status:
    """Return the status of a run. With both flags, it passes only if it would pass with each."""
    if state == "cancelled" and not strict:
        return Status.INTERRUPTED
    if fail_on_regression and decision.regressed_cases:
        return Status.REGRESSED
    if strict and decision.answer != "safe":
        return Status.REGRESSED if decision.answer == "not_safe" else Status.UNKNOWN
    has_answer = decision.timed_cases or decision.regressed_cases  # a new failure has no time
    if not strict and (state == "failed" or not has_answer):
        return Status.FAILED
    return Status.UNKNOWN if fail_on_regression and not decision.is_complete else Status.OK
