"""A workload, a command and a test that fail now and then get the same answer."""

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.product import write_workloads
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

BUILDS = "2.8.0", "2.9.0"
# Under the new build it counts its calls in a file, and fails at some of them.
FLAKE = """
import os, torch

def flake():
    if torch.__version__ == "2.9.0":
        with open({counter!r}, "a") as counter:
            counter.write("x")
        assert not {fails}(os.path.getsize({counter!r})), "bad luck"
"""
WORKLOAD = """
@workload()
def step(device):
    flake()
    return lambda: torch.spend(0.004 * ({factor} if torch.__version__ == "2.9.0" else 1))
"""
TEST = "def test_it():\n    flake()"


@pytest.fixture(params=["workload", "command", "test"])
def compare(request, product, tmp_path):
    """Return a function that compares a case which fails at the calls chosen by an expression."""
    product.variables |= {"TORCHTREND_UNCONFINED": "1", "TORCHTREND_LANES": "1"}

    def compare(fails, factor=1):
        # A test is called twice in its first run, so its first call in a round is the third.
        first_in_round = 3 if request.param == "test" else 2
        fails = f"(lambda call, in_round={first_in_round}: {fails})"
        source = FLAKE.format(counter=str(tmp_path / "calls"), fails=fails)
        if request.param == "workload":
            file = write_workloads(tmp_path / "w.py", source + WORKLOAD.format(factor=factor))
            return product.compare(*BUILDS, "-w", file, "--strict")
        files = {"train.py": f"{source}flake()", "test_it.py": source + TEST}
        flags = "--project", write_project(tmp_path / "acme", files), "--strict", "--budget", "0.01"
        if request.param == "command":
            return product.compare(*BUILDS, *flags, "--", "train.py")
        builds = [scripted_build_with_pytest(product.folder, version) for version in BUILDS]
        return product.compare(*builds, *flags, "--pytest", "test_it.py")

    return compare


@pytest.mark.parametrize("fails", ["call == 1", "call == in_round"])
@pytest.mark.thorough
def test_a_case_that_fails_once_is_unsure_and_says_why(compare, fails):
    done = compare(fails)
    (comparison,) = done.report["comparisons"]
    assert (comparison["verdict"], comparison["newly_fails"]) == ("unsure", False), done.output
    assert comparison["reason"].startswith("It failed once under 2.9.0, though not every time.")
    assert "bad luck" in comparison["reason"] and comparison["ratio"]
    assert (done.report["decision"]["answer"], done.status) == ("unknown", 4)


def test_a_case_that_fails_in_a_round_and_again_alone_newly_fails(compare):
    done = compare("call >= in_round")
    (comparison,) = done.report["comparisons"]
    assert (comparison["verdict"], comparison["newly_fails"]) == ("error", True), done.output
    assert done.report["decision"]["answer"] == "not_safe"


@pytest.mark.parametrize("compare", ["workload"], indirect=True)
def test_a_flaky_case_can_still_be_slower(compare):
    done = compare("call == in_round", factor=2)
    assert (done["step"]["verdict"], done["step"]["ratio"]) == ("slower", pytest.approx(2))
    assert "It failed once under 2.9.0" in done.output
