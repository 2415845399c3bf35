"""The table of exit statuses in the manual."""

import pytest

from torchtrend.cli.statuses import run_status
from torchtrend.model.decisions import Decision

# The run's state, its answer, its regressed and its timed cases, and whether it is complete; then
# its status with neither flag, with --fail-on-regression, with --strict, and with both.
RUNS = {
    "safe": ("finished", "safe", 0, 2, True, [0, 0, 0, 0]),
    "a case is slower": ("finished", "not_safe", 1, 2, True, [0, 1, 1, 1]),
    "a case is unsure": ("finished", "unknown", 0, 2, True, [0, 0, 4, 4]),
    "a case has no comparison": ("finished", "unknown", 0, 1, False, [0, 4, 4, 4]),
    "the only case newly fails": ("finished", "not_safe", 1, 0, False, [0, 1, 1, 1]),
    "a build in between is slower": ("finished", "safe", 1, 2, True, [0, 1, 0, 1]),
    "a build in between is missing": ("finished", "safe", 0, 2, False, [0, 4, 0, 4]),
    "small changes add up": ("finished", "not_safe", 0, 2, True, [0, 0, 1, 1]),
    "nothing ran": ("failed", "unknown", 0, 0, False, [3, 3, 4, 4]),
    "interrupted": ("cancelled", "unknown", 0, 1, False, [130, 130, 4, 4]),
    "interrupted after a regression": ("cancelled", "not_safe", 1, 1, False, [130, 130, 1, 1]),
}


@pytest.mark.parametrize("run", RUNS)
def test_the_status_follows_from_the_decision_and_the_state(run):
    state, answer, regressed, timed, is_complete, expected = RUNS[run]
    decision = Decision(
        answer=answer,
        baseline="2.8.0",
        candidate="2.9.0",
        cases=2,
        regressed_cases=regressed,
        timed_cases=timed,
        is_complete=is_complete,
    )
    statuses = [
        run_status(decision, state, strict=strict, fail_on_regression=fail_on_regression)
        for strict in (False, True)
        for fail_on_regression in (False, True)
    ]
    assert statuses == expected
