from dataclasses import replace

import pytest

from tests.support.samples import record
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide


def row(verdict, ratio=None, low=None, high=None, **more):
    return Comparison("c", "c", "a", "b", verdict, ratio, low, high, **{"threshold": 0.05} | more)


SAME = row("same", 1.0, 0.98, 1.02)


@pytest.mark.parametrize(
    ("other", "answer", "words"),
    [
        (SAME, "safe", "Nothing is more than 2 % slower in b than in a, in 2 cases."),
        (row("faster", 0.5, 0.4, 0.6), "safe", "more than 2 % slower"),
        (row("unsure", 1.04, 1.0, 1.0712), "safe", "more than 8 % slower"),
        (replace(SAME, memory_grew=True), "safe", "though peak memory grew in 1"),
        (
            row("unsure", 1.04, 0.97, 1.11),
            "unknown",
            "1 of 2 cases is unsure and may be up to 11 %",
        ),
        (row("unsure", 1.04, 0.97, 1.11, threshold=0.1), "safe", "more than 11 % slower"),
        (row("unsure", 1.0), "unknown", "1 of 2 cases is unsure."),
        (row("unsure", 15.0), "unknown", "one looks 15.0x slower"),
        (row("unsure", 1.0, 1 / 1.5, 1.5, screened=True), "unknown", "rules out 50 % slower"),
        (row("unsure"), "unknown", "1 of 2 cases has no comparison"),
        (row("unsupported"), "unknown", "has no comparison"),
        (row("unsure", 8.57, 5.94, 12.3), "not_safe", "1 of 2 cases is 8.57x slower"),
        (row("slower", 1.3, 1.2, 1.4), "not_safe", "From a to b, 1 of 2 cases is 1.30x slower."),
        (row("error", newly_fails=True), "not_safe", "newly fails"),
        (replace(SAME, outputs="differ"), "not_safe", "gives other results"),
    ],
)
def test_the_worst_case_decides(other, answer, words):
    found = decide("a", "b", [SAME, other], 2)
    assert (found.answer, found.last_good) == (answer, "b" if answer == "safe" else None)
    assert words in found.sentence


def test_missing_evidence_is_never_safe_and_hides_no_harm():
    assert decide("a", "b", [], 0).answer == "unknown"
    assert decide("a", "b", [SAME], 2).answer == "unknown"
    assert decide("a", "b", [SAME], 1, ["the run was cancelled"]).answer == "unknown"
    harms = [row("slower", 2.0, 1.9, 2.1), row("error", newly_fails=True)]
    assert decide("a", "b", harms, 9, ["the run was cancelled"]).sentence == (
        "Not safe: From a to b, 1 of 9 cases is 2.00x slower, and 1 newly fails; "
        "the run was cancelled."
    )


@pytest.mark.parametrize(
    ("ratio", "rounds", "verdict", "screened"),
    [
        (1, 1, "unsure", False),
        (1, 2, "unsure", True),
        (1, 6, "unsure", True),
        (1.5, 2, "unsure", False),
        (1.5, 6, "slower", False),
    ],
)
def test_what_was_only_screened_has_its_bound_and_is_never_same(ratio, rounds, verdict, screened):
    both = record(1.0, rounds=rounds), record(ratio, build="b", rounds=rounds)
    found = compare(Case("case", screen=1.5), *both, 0.05)
    assert (found.verdict, found.screened, found.high == 1.5) == (verdict, screened, screened)
