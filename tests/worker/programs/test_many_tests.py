"""A large suite's quick tests, on a clock that moves only as the tests tell it."""

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.projects import write_project
from torchtrend.worker.subjects.programs.quick_tests import MANY_TESTS
from torchtrend.worker.subjects.programs.tests import MAX_EXPLAINED

pytestmark = pytest.mark.slow

COUNT = MANY_TESTS + 20  # on a busy machine a few do not count as quick
SUITE = """
import os, sys, collections, pytest, torch
NEW = torch.__version__ == "2.9.0"
now, calls = [0.0], collections.Counter()
sys.modules["torchtrend.worker.probe.program.pytest_plugin"].perf_counter = lambda: now[0]

@pytest.mark.parametrize("n", range({count}))
def test_it(n):
    calls[n] += 1
    now[0] += 1e-4 * (1 + n % 7) * (({factor}) if NEW else 1)
    {more}
"""
BENCHMARK = """
def test_benchmarked(benchmark):
    benchmark(lambda: now.append(now.pop() + 1e-4))
"""


@pytest.fixture
def compare(product, tmp_path):
    def compare(*flags, factor="1", more="", count=COUNT, extra=""):
        files = {
            "test_it.py": SUITE.format(count=count, factor=factor, more=more) + extra,
            "pytest.ini": "[pytest]\naddopts = -p pytest_benchmark.plugin",
        }
        project = write_project(tmp_path / "acme", files)
        builds = [scripted_build_with_pytest(tmp_path, version) for version in ("2.8.0", "2.9.0")]
        return product.compare(*builds, "--project", project, "--pytest", "test_it.py", *flags)

    return compare


def name(number):
    return f"test_it.py::test_it[{number}]"


def cases_with(done, field, value=True):
    return {row["case"] for row in done.report["comparisons"] if row[field] == value}


def test_equal_tests_are_cleared_together_and_a_benchmark_by_itself(compare):
    done = compare("--strict", extra=BENCHMARK)
    assert (done.report["decision"]["answer"], done.status) == ("safe", 0), done.output
    assert "more than 50 % slower" in done.output and "only screened are at most 1 %" in done.output
    assert len(cases_with(done, "screened")) >= MANY_TESTS
    assert done["test_it.py::test_benchmarked"]["verdict"] == "same"


def test_a_slower_test_and_those_that_fail_in_a_batch_are_named_alone(compare):
    # A first run calls a test twice, so these fail only in the rounds.
    more = "assert not (NEW and n == 25 and calls[n] > 2)\n    "
    more += "if NEW and n == 47 and calls[n] > 2: os._exit(3)"
    done = compare(factor="{5: 1.5, 90: 2}.get(n, 1)", more=more)
    assert cases_with(done, "verdict", "slower") == {name(5), name(90)}, done.output
    assert cases_with(done, "newly_fails") == {name(25), name(47)}
    assert "status 3" in done[name(47)]["error"]
    assert cases_with(done, "doubt", None) == {name(n) for n in range(COUNT)}
    assert all(done[name(n)]["ratio"] for n in range(COUNT) if n not in (25, 47))
    screened = [done[case]["rounds"] for case in cases_with(done, "screened")]
    assert min(screened) < done[name(5)]["rounds"]


def test_a_small_slowdown_of_all_quick_tests_is_not_safe(compare):
    done = compare(factor="1.2")
    assert done.report["decision"]["answer"] == "not_safe", done.output
    assert len(cases_with(done, "verdict", "slower")) == COUNT
    assert f"Causes were sought for the {MAX_EXPLAINED} worst" in done.output


def test_a_small_suite_is_not_screened(compare):
    done = compare(count=3, factor="1.1 if n == 1 else 1")
    assert [done[name(n)]["verdict"] for n in range(3)] == ["same", "slower", "same"], done.output
