"""The sentence on one program, and the rows that stand behind it."""

import re
from dataclasses import replace

import pytest

from tests.support.samples import change, comparison
from torchtrend import formatting
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import CaseFailure
from torchtrend.model.decisions import Gap
from torchtrend.model.deltas import marks_of
from torchtrend.model.measurements import Failure
from torchtrend.model.programs import ProgramRun
from torchtrend.secrets import Secrets
from torchtrend.stats.decision import decide
from torchtrend.worker.measuring.failures import checked_failure

MIB = 2**20
TIME = change("time", "same", 4.0, 4.02, 0.99, 1.02, limit=2.0)
STEP = change("step", "same", 0.0148, 0.0149, 0.99, 1.022)
TOLERATED_TIME = change("time", "worse", 4.0, 4.4, 1.08, 1.12, limit=2.0)
IMPORT = change("import", "worse", 2.0, 2.4, 1.15, 1.25, limit=2.0)
OUTSIDE = change("outside_steps", "worse", 3.0, 6.1, 1.9, 2.1, limit=2.0)
LEAK = Change("memory_growth", 0, MIB, "worse", MIB, MIB, 4096, 3, per_step=True, over_run=2**31)
UNWATCHED = replace(LEAK, candidate=0, verdict="unsure", screened=True, low=None, high=None)
SAME = "train.py takes about as long a step in b as in a (14.8 ms to 14.9 ms, +1 %, at worst +3 %)"
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1\n    f()\nValueError: no\n'


def program(*changes, **run):
    run = {"steps_of": "loop", "steps": 100, "loop": "train.py:7"} | run
    ran = ProgramRun("python train.py", **run)
    return comparison(*changes, case="program", program=ran, outputs="agree")


def sentence(of, *gaps):
    return formatting.decision(decide("a", "b", [of], 1, gaps))


@pytest.mark.parametrize(
    ("measured", "words"),
    [
        (program(UNWATCHED, TIME, STEP), f"Safe: {SAME}. Its results are identical."),
        (
            program(TOLERATED_TIME, STEP, IMPORT, shortened=True),
            f"Safe: {SAME}. It takes 400 ms longer to import: too small to decide. "
            "Its results are identical. It ran shortened.",
        ),
        (
            program(TIME, change("step", "better", 0.02, 0.01, 0.48, 0.52)),
            "Safe: train.py takes 50 % less time a step in b than in a "
            "(20.0 ms to 10.0 ms, at worst -48 %). Its results are identical.",
        ),
        (
            program(LEAK, TOLERATED_TIME, STEP),
            f"Not safe: {SAME}, but it leaks 1.00 MiB a step (about 2.00 GiB over a plain run).",
        ),
        (
            program(TIME, STEP, OUTSIDE, shortened=True, plain_steps=5000),
            f"Not safe: {SAME}, but it takes 3.10 s longer outside its steps "
            "(an estimated 3.00 s to 6.10 s).",
        ),
        (
            program(change("time", "worse", 4.0, 5.0, 1.2, 1.3), steps_of=None),
            "Not safe: train.py takes 25 % longer in b than in a (4.00 s to 5.00 s).",
        ),
        (
            program(replace(STEP, metric="time"), STEP, stopped=True, unreached=["train.py:20"]),
            f"Not known: {SAME}, but it was stopped after 100 steps, so train.py:20 was not "
            "reached.",
        ),
        (
            program(replace(STEP, metric="time"), STEP, stopped=True),
            f"Not known: {SAME}, but it was stopped after 100 steps, so what comes later was not "
            "run.",
        ),
        (
            program(change("time", "unsure", 4, 4), change("step", "unsure", 1, 1.04, 0.9, 1.2)),
            "Not known: train.py may take up to 20 % longer a step in b than in a "
            "(1.00 s to 1.04 s, +4 %), and its whole time is not settled.",
        ),
        (program(), "Not known: train.py was not timed in both a and b."),
    ],
)
def test_the_sentence_leads_with_the_step_and_its_figures_stand_in_rows(measured, words):
    assert sentence(measured) == words
    rows = " ".join(cell for row in formatting.figures(measured) for cell in row.cells)
    assert all(figure in rows for figure in re.findall(r"[\d.]+ (?:%|m?s\b|[MG]iB)", words))


def test_a_cancelled_run_is_no_good_news():
    words = sentence(program(TIME, STEP), Gap("cancelled"))
    assert words == f"Not known: {SAME}, but the run was cancelled."


@pytest.mark.parametrize("reason", ["It exited.", "It exited. ValueError: no"])
def test_a_new_failure_is_told_with_its_last_line(reason):
    failure = CaseFailure(Failure("error", reason, TRACEBACK), ["b"], "a")
    assert sentence(replace(program(), failure=failure)) == (
        "Not safe: train.py newly fails in b, and ran in a. It exited. ValueError: no"
    )


def test_a_tolerated_time_is_no_regression_in_any_view():
    tolerated = program(TOLERATED_TIME, STEP, IMPORT)
    assert (marks_of(tolerated), formatting.tone(tolerated)) == (("same",), "same")
    assert formatting.verdict_counts([tolerated]) == "1 tolerated"
    verdicts = [row.verdict for row in formatting.figures(tolerated)]
    assert verdicts == ["same", *["too small to decide (under 2.00 s)"] * 2]
    assert formatting.comparison_document(tolerated).tolerated


@pytest.mark.parametrize(("plain_steps", "mark"), [(5000, "(estimated)"), (None, "(of what ran)")])
def test_an_estimate_is_marked(plain_steps, mark):
    shortened = program(LEAK, TIME, STEP, OUTSIDE, shortened=True, plain_steps=plain_steps)
    assert [row.title for row in formatting.figures(shortened)] == [
        "Time of a step",
        f"Whole time {mark}",
        f"Time outside steps {mark}",
        "Memory growth a step",
    ]
    assert formatting.change_document(shortened, LEAK).unit == "bytes a step"


def test_the_report_says_how_it_ran():
    assert formatting.remarks(program(TIME, STEP, threads=8, device="cuda:0")) == [
        "It ran whole with 8 threads on cuda:0.",
        "Its steps are 100 passes of the loop at train.py:7.",
    ]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -m acme.fit --lr 1", "python -m acme.fit --lr 1"),
        (f"python fit.py --lr 1 --data {'d' * 60}", "fit.py --lr 1 …"),
        (f"torchrun --standalone --rdzv-id {'7' * 30} fit.py", "torchrun … fit.py"),
        ("python -c 'import torch\nf()'", "python -c 'import torch f()'"),
    ],
)
def test_a_long_command_keeps_what_it_runs(command, name):
    assert formatting.short_command(command) == name


def test_a_traceback_is_kept_once_and_without_colours():
    ranks = ["".join(f"[rank{n}]: {line}\n" for line in TRACEBACK.splitlines()) for n in (0, 1)]
    coloured = ranks[1].replace("ValueError", "\x1b[1;35mValueError\x1b[0m")
    failure = checked_failure(Failure("error", "No.", ranks[0] + coloured), Secrets())
    assert failure.traceback == ranks[1]
    assert (
        formatting.printable("\x1b]8;id=1;file:///t.py\x1b\\t.py\x1b]8;;\x1b\\\ufffd[0m") == "t.py"
    )
