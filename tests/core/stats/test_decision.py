from dataclasses import replace

import pytest

from tests.support.samples import change, comparison, failed, record, timed
from torchtrend import formatting
from torchtrend.formatting.results import ONLY_COST
from torchtrend.model.cases import Case
from torchtrend.model.decisions import Gap, Harm
from torchtrend.model.programs import ProgramRun
from torchtrend.model.results import ResultCheck
from torchtrend.stats.comparisons import compare
from torchtrend.stats.decision import decide

SAME = timed("same", 1.0, 0.98, 1.02)


@pytest.mark.parametrize(
    ("other", "answer", "words"),
    [
        (SAME, "safe", "Nothing is more than 2 % slower in b than in a, in 2 cases."),
        (timed("better", 0.5, 0.4, 0.6), "safe", "more than 2 % slower"),
        (timed("unsure", 1.04, 1.0, 1.0712), "safe", "more than 8 % slower"),
        (
            timed("unsure", 1.04, 0.97, 1.11),
            "unknown",
            "1 of 2 cases is unsure and may be up to 11 %",
        ),
        (timed("unsure", 1.04, 0.97, 1.11, threshold=0.1), "safe", "more than 11 % slower"),
        (timed("unsure", 1.0), "unknown", "1 of 2 cases is unsure."),
        (timed("unsure", 15.0), "unknown", "it looks 15.0x slower"),
        (timed("unsure", 1.0, 1 / 1.5, 1.5, screened=True), "unknown", "rules out 50 % slower"),
        (comparison(), "unknown", "1 of 2 cases has no comparison"),
        (failed("unsupported", None), "unknown", "has no comparison"),
        (timed("unsure", 8.57, 5.94, 12.3), "not_safe", "1 of 2 cases is 8.57x slower"),
        (timed("worse", 1.3, 1.2, 1.4), "not_safe", "From a to b, 1 of 2 cases is 1.30x slower."),
        (failed(), "not_safe", "newly fails"),
        (replace(SAME, results=ResultCheck("changed")), "not_safe", "gives other results"),
    ],
)
def test_the_worst_case_decides(other, answer, words):
    found = decide("a", "b", [SAME, other], 2)
    assert (found.answer, found.last_good) == (answer, "b" if answer == "safe" else None)
    assert words in formatting.decision(found)


def test_missing_evidence_is_never_safe_and_hides_no_harm():
    assert decide("a", "b", [], 0).answer == "unknown"
    assert decide("a", "b", [SAME], 2).answer == "unknown"
    assert decide("a", "b", [SAME], 1, [Gap("cancelled")]).answer == "unknown"
    harms = [timed("worse", 2.0, 1.9, 2.1), failed()]
    assert formatting.decision(decide("a", "b", harms, 9, [Gap("cancelled")])) == (
        "Not safe: From a to b, 1 of 9 cases newly fails, and 1 is 2.00x slower; "
        "the run was cancelled."
    )


@pytest.mark.parametrize(
    ("ratio", "rounds", "verdict", "screened"),
    [
        (1, 1, "unsure", False),
        (1, 2, "unsure", True),
        (1, 6, "unsure", True),
        (1.5, 2, "unsure", False),
        (1.5, 6, "worse", False),
    ],
)
def test_what_was_only_screened_has_its_bound_and_is_never_same(ratio, rounds, verdict, screened):
    both = record(1.0, rounds=rounds), record(ratio, build="b", rounds=rounds)
    found = compare(Case("case", screen=1.5), *both, 0.05)
    assert (found.time.verdict, found.time.screened, found.high == 1.5) == (
        verdict,
        screened,
        screened,
    )


SLOWER_STEP = "takes 24 % longer a step in b than in a (14.8 ms to 18.3 ms)"
SAME_STEP = "takes about as long a step in b as in a (14.8 ms to 14.8 ms, 0 %, at worst +5 %)"
SLOWER_WHOLE = "takes 2.00x longer as a whole (4.00 s to 8.00 s)"


def bounds(ratio):
    return ratio / 1.05, ratio * 1.05


def program(whole, step=0.0148, imports=2.0):
    """From 4 s, with 2 s of imports and a hundred steps of 14.8 ms."""
    figures = [("time", 4.0, whole), ("step", 0.0148, step), ("import", 2.0, imports)]
    changes = [
        change(
            metric, "worse" if after > before else "same", before, after, *bounds(after / before)
        )
        for metric, before, after in figures
    ]
    return comparison(*changes, case="program", program=ProgramRun("train.py", "optimizer", 100))


@pytest.mark.parametrize(
    ("slow", "words", "verdicts"),
    [
        (
            program(4.35, step=0.0183),
            SLOWER_STEP,
            "1.24x slower a step",
        ),
        (  # within the noise of the whole, the steps may hold half of it
            program(4.8, step=0.0183),
            SLOWER_STEP,
            "1.24x slower a step",
        ),
        (
            program(5.0, imports=3.0),
            f"{SAME_STEP}, but it takes 1.00 s longer to import",
            "has slower imports",
        ),
        (program(8.0), f"{SAME_STEP}, but it {SLOWER_WHOLE}", "2.00x slower as a whole"),
        (  # the steps hold too little of it to stand for the whole
            program(8.0, step=0.0183),
            f"{SLOWER_STEP}, and it {SLOWER_WHOLE}",
            "2.00x slower as a whole, 1.24x slower a step",
        ),
    ],
)
def test_a_programs_lost_time_is_told_once(slow, words, verdicts):
    sentence = formatting.decision(decide("a", "b", [slow], 1))
    assert sentence == f"Not safe: train.py {words}. {ONLY_COST}"
    assert formatting.verdicts(slow) == verdicts


def test_the_decision_holds_its_harms_as_data():
    worst = timed("worse", 3.0, 2.9, 3.1)
    decision = decide("a", "b", [timed("worse", 2.0, 1.9, 2.1), worst, failed()], 3)
    assert decision.harms == [Harm("broken", 1, None), Harm("slower", 2, worst.time)]
    assert "2 are up to 3.00x slower" in formatting.decision(decision)


def test_steps_that_may_be_slower_are_a_doubt_in_any_number_of_cases():
    unsure = comparison(SAME.time, change("step", "unsure", 1.0, 1.04, 0.9, 1.2))
    sentence = formatting.decision(decide("a", "b", [unsure] * 2, 2))
    assert sentence == "Not known: From a to b, 2 of 2 cases perhaps have slower steps."
