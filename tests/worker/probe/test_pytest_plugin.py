"""The pytest plugin, with the tests' own pytest, pytest-benchmark and xdist."""

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

CONFIG = "[pytest]\naddopts = -p pytest_benchmark.plugin -p xdist.plugin -n 2 -x"
TESTS = """
import os, time, unittest, pytest, torch
NEW = torch.__version__ == "2.9.0"

@pytest.fixture(scope="module")
def slow_fixture():
    time.sleep(0.2 * NEW)

def test_benchmarked(benchmark, slow_fixture):
    time.sleep(0.02 * NEW)
    assert benchmark(lambda: time.sleep(0.001) or 7) == 7
    assert benchmark.stats["mean"] > 0

def test_pedantic(benchmark):
    benchmark.pedantic(list.pop, setup=lambda: (([1],), {}), rounds=3)

@pytest.mark.parametrize("name", ["a.b"])
def test_plain(tmp_path, name):
    (tmp_path / name).mkdir()
    time.sleep(0.04 if NEW else 0.001)

def test_crashes():
    if NEW:
        os._exit(3)

class Old(unittest.TestCase):
    def test_fails(self):
        self.assertFalse(NEW)

@pytest.mark.skip("needs a card")
def test_skipped():
    pass
"""


def test_each_kind_of_test_is_timed_without_its_fixtures_or_fails_alone(product, tmp_path):
    files = {"tests/test_it.py": TESTS, "tests/test_broken.py": "import nowhere"}
    project = write_project(tmp_path / "acme", {**files, "pytest.ini": CONFIG})
    builds = [scripted_build_with_pytest(tmp_path, version) for version in ("2.8.0", "2.9.0")]
    done = product.compare(*builds, "--project", project, "--pytest", "tests", "--budget", "0.01")
    tests = {row["case"].rpartition("::")[2]: row for row in done.report["comparisons"]}
    assert tests["test_plain[a.b]"]["ratio"] > 3 > tests["test_benchmarked"]["ratio"], done.output
    assert tests["test_pedantic"]["ratio"] and "nowhere" in tests["tests/test_broken.py"]["error"]
    assert tests["test_crashes"]["newly_fails"] and tests["test_fails"]["newly_fails"]
    assert "test_skipped" not in tests and "Every build skipped 1 test" in done.output
