"""What the decision and the remarks make of each verdict on results."""

from dataclasses import replace

import pytest

from tests.support.samples import change, comparison
from torchtrend import formatting
from torchtrend.model.deltas import marks_of
from torchtrend.model.programs import ProgramRun
from torchtrend.model.results import BrokenCheckpoint, Curves, ResultCheck
from torchtrend.model.warnings import ProgramWarning, new_warnings
from torchtrend.stats.decision import decide

CHANGED = ResultCheck(
    "changed", what="loss", step=3, baseline=1.61, candidate=48.2, op="aten::mm", source="t.py:8"
)
STREAM = ResultCheck("random_stream", what="draw", step=1, op="aten::normal_", source="t.py:4")
CHECKPOINT = BrokenCheckpoint("last.pt", "t.py:20", "UnpicklingError: No.", is_loaded=False)


def faster(check):
    time = change("time", "better", 1.0, 0.5, 0.49, 0.51)
    return comparison(time, program=ProgramRun("python t.py"), results=check)


@pytest.mark.parametrize(
    ("check", "answer", "words"),
    [
        (ResultCheck("identical"), "safe", "Its results are identical."),
        (ResultCheck("round_off"), "safe", "differ only by round-off"),
        (replace(STREAM, judged_by="draws"), "safe", "other numbers (aten::normal_ at t.py:4)"),
        (replace(STREAM, judged_by="seeds"), "safe", "as closely as other seeds do"),
        (CHANGED, "not_safe", "at step 3 the loss is 48.2 in place of 1.61 (aten::mm at t.py:8)"),
        (replace(CHANGED, decides=False), "safe", "With its code, its results change: at step 3"),
        (ResultCheck("unchecked", "it hung"), "unknown", "not compared, since it hung"),
        (ResultCheck("identical", checkpoints=[CHECKPOINT]), "unknown", "last.pt no longer opens"),
        (None, "safe", "Only its cost was compared"),
    ],
)
def test_the_sentence_tells_of_results(check, answer, words):
    decision = decide("a", "b", [faster(check)], cases=1)
    assert decision.answer == answer and words in formatting.decision(decision)


def test_a_build_that_is_faster_and_changed_is_never_called_better():
    changed = faster(CHANGED)
    words = [formatting.decision(decide("a", "b", [changed], 1)), formatting.verdicts(changed)]
    words += [formatting.verdict_counts([changed]), formatting.tone(changed), *marks_of(changed)]
    words += [cell for row in formatting.figures(changed) for cell in (row.verdict, row.tone)]
    assert not any(praise in " ".join(words) for praise in ("faster", "better", "less time"))


def test_only_new_warnings_are_listed_and_each_once():
    def warning(message, line=1):
        return ProgramWarning("UserWarning", message, f"t.py:{line}")

    old = [
        warning("Slow (Triggered internally at a/b.cpp:3.)"),
        warning("x is old, so do use y", 2),
    ]
    new = [
        warning("Slow (Triggered internally at /c/b.cpp:77.)", 5),
        warning("x is old, so do use y now", 2),
        *(warning(f"Batch {number} is odd", 3) for number in (1, 2)),
    ]
    assert new_warnings(old, new) == [warning("Batch 1 is odd", 3)]


def test_the_band_lies_around_the_baseline_and_ends_where_a_loss_is_not_finite():
    curves = Curves([3.0, 2.0, 1.0, None], [3.0] * 4, control=[3.0, 2.5, 1.0, 1.0])
    assert curves.band() == [(3.0, 3.0), (1.5, 2.5), (0.5, 1.5)]


def test_builds_that_are_named_the_other_way_round_swap_their_values():
    turned = faster(replace(CHANGED, only_in="candidate")).mirrored()
    assert list(formatting.on_results(turned)) == [
        "The two builds compute different results: at step 3 the loss is 1.61 in place of 48.2.",
        "The first op that differs is aten::mm at t.py:8, which only b runs there.",
    ]
