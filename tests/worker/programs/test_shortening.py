"""A shortened program must reach all that a whole one does, and come to the same cost."""

import itertools

import pytest

from tests.support.rewritten import run
from torchtrend.worker.probe.program.lengths import length_of

# Each has its main loop in line 2, and any loop around that in line 1.
PROGRAMS = {
    "epochs": """
        for epoch in range(9):
            for _ in range(700): step()
            evaluate()
    """,
    "a rare heavy step": """
        pass
        for number in range(1, 6001):
            step()
            if number % 2000 == 0: predict(9000)
    """,
    "a while loop that evaluates and saves": """
        n = 0
        while n < 8000:
            step(); n += 1
            if not n % 1000: evaluate()
            if n % 4000 == 0: save()
    """,
    "an end within the loop": """
        n = 0
        while True:
            step(); n += 1
            if n >= 5000:
                save()
                break
    """,
    "nested conditions": """
        pass
        for n in range(1, 8001):
            step()
            if n % 1000 == 0:
                evaluate()
                if n % 4000 == 0: save()
    """,
    "a guard in a function": """
        pass
        for n in range(1, 6001): step(); maybe(n)
    """,
    "a threshold that moves on": """
        due = 1000
        for n in range(1, 6001):
            step()
            if n >= due:
                evaluate(); due += 1000
    """,
    "a later phase, and milestones": """
        pass
        for n in range(6000):
            step()
            if n > 3000: predict(10)
            if n in (4500,): save()
            if n == 5999: evaluate()
    """,
    "a counter that spans epochs": """
        for epoch in range(20):
            for _ in range(400):
                step(); total[0] += 1
                if total[0] % 2000 == 0: evaluate()
    """,
    "a counter that spans three epochs": """
        for epoch in range(3):
            for _ in range(2000):
                step(); total[0] += 1
                if total[0] % 5000 == 0: evaluate()
    """,
    "every tenth epoch": """
        for epoch in range(1, 31):
            for _ in range(300): step()
            if epoch % 10 == 0: save()
    """,
    "a limit on the steps of all epochs": """
        for epoch in range(1000):
            for _ in range(500):
                step(); total[0] += 1
                if total[0] >= 6000: break
            evaluate()
            if total[0] >= 6000: break
    """,
    "a limit that only the outer loop tests": """
        while total[0] < 6000:
            for _ in range(500): step(); total[0] += 1
            evaluate()
    """,
    "accumulation": """
        pass
        for n in range(1, 8001):
            step()
            if n % 8 == 0:
                total[0] += 1
                if total[0] % 250 == 0: evaluate()
    """,
    "a checkpoint by the clock": """
        last = 0.0
        for n in range(7000):
            step()
            if time() - last > 20:
                last = time(); save()
    """,
    "conditions that a plain run never meets": """
        for epoch in range(6):
            for n in range(1, 900):
                step()
                if n % 5000 == 0: evaluate()
                if n > 10**6: save()
    """,
}
HELPERS = """
total = [0]
def maybe(n):
    if n % 1500: return
    evaluate()
"""


def whole_and_shortened(monkeypatch, name):
    lines = PROGRAMS[name].strip("\n").split("\n")
    source = HELPERS.lstrip() + "\n".join(line[8:] for line in lines)
    first = HELPERS.count("\n")
    caps = {first + 1: 40} | ({first: 2} if lines[1].startswith(" " * 12) else {})
    return (run(monkeypatch, source, each, main=first + 1) for each in ({}, caps))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_shortened_run_reaches_the_same_work_and_tells_its_cost(monkeypatch, name):
    whole, short = whole_and_shortened(monkeypatch, name)
    assert short.calls["step"] < whole.calls["step"] / 10 and not whole.events["cut"]
    assert short.calls.keys() == whole.calls.keys() and not short.unreached
    assert short.plain_seconds == pytest.approx(whole.seconds, rel=0.03)
    assert short.account["steps"] == pytest.approx(whole.calls["step"], rel=0.01)
    assert short.account["seconds"] == pytest.approx(whole.account["seconds"], rel=0.01)


@pytest.mark.parametrize(
    ("name", "step_seconds"),
    [("a rare heavy step", 0.0145), ("a while loop that evaluates and saves", 0.01)],
)
def test_a_rare_pass_counts_as_a_step_unless_it_evaluates_or_saves(monkeypatch, name, step_seconds):
    for done in whole_and_shortened(monkeypatch, name):
        mean = done.account["seconds"] / (done.account["steps"] - 1)
        assert mean == pytest.approx(step_seconds, rel=0.002)


def test_the_cost_of_a_first_evaluation_counts_once(monkeypatch):
    source = """
        warm = False
        for n in range(1, 50_001):
            step()
            if n % 1000 == 0:
                evaluate(1 if warm else 9); warm = True
    """
    assert run(monkeypatch, source, {2: 40}).plain_seconds == pytest.approx(500 + 250 + 40)


def test_a_loop_that_also_serves_evaluation_has_steps_only_where_it_trains(monkeypatch):
    source = """
        for trains in (True, False, True, False):
            for _ in range(1000): step() if trains else predict()
    """
    done = run(monkeypatch, source, {2: 40})
    assert (done.account["steps"], done.plain_seconds) == (2000, pytest.approx(22))


def test_work_that_cannot_be_brought_on_is_named(monkeypatch):
    source = """
        pass
        for n in range(5000):
            step()
            if len(str(n)) == 1 and n >= 3000: evaluate()
    """
    assert run(monkeypatch, source, {2: 40}).unreached == ["train.py:4"]


def test_arithmetic_on_the_step_is_never_steered(monkeypatch):
    source = """
        rates = []
        for n in range(5000):
            step()
            if n < 2000: rate = n / 2000
            else: rate = max(0.1, 1 - n / 5000); assert n >= 2000
    """
    assert run(monkeypatch, source, {2: 40}).calls["step"] == 40


def test_a_rewritten_program_computes_what_it_did(monkeypatch):
    source = """
        seen = []
        for n in range(9):
            step()
            while n % 3:
                n -= 1
                if n == 4: continue
                seen.append("%d" % n == "3")
            else: seen.append(sum(k for k in range(n)))
            if n in {0: 1} or n > 6.5: seen.append([k % 2 != 0 for k in range(2)])
    """
    plain = {"step": int}
    exec("if True:" + source, plain)
    assert run(monkeypatch, source).variables["seen"] == plain["seen"]


@pytest.mark.parametrize(
    ("iterable", "length"),
    [
        (enumerate(range(7)), 7),
        (zip(itertools.count(), "abc", strict=False), 3),
        (map(str, enumerate([1, 2])), 2),
        ((n for n in range(3)), None),
        (itertools.cycle("ab"), None),
    ],
)
def test_a_length_is_found_through_wrappers(iterable, length):
    assert length_of(iterable) == length
