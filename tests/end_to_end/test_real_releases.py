"""Two real torch releases, compared by the service and from the command line.

The code under test makes each slowdown itself, so that no test depends on the processor.
"""

import pytest
from playwright.sync_api import expect

from tests.support.product import Product, write_workloads
from tests.support.projects import write_project
from tests.support.services import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

RELEASES = ["2.6.0", "2.7.1"]
WORKLOADS = """
@workload()
def planted(device):
    x, runs = torch.randn(20_000), 5 if torch.__version__.startswith("2.7") else 1
    return lambda: [x.sort().values for _ in range(runs)][0]
"""
RANKING = """\
import torch

NEW = torch.__version__.startswith("2.7")
SCORES = torch.randn(400_000 if NEW else 400)

def rank():
    return SCORES.sort().indices
"""
SORTING_LINE = "ranking.py:7"
# The steps add about as much time as the imports take, so that the whole command is slower too.
TRAIN = """
import torch
from ranking import rank

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(60):
    rank()
    model(torch.ones(4)).backward()
    optimizer.step()
"""
TESTS = """
import time, torch
from ranking import NEW, rank

def test_slower():
    assert len(rank()) >= 400

def test_unchanged():
    time.sleep(0.02)
    assert torch.ones(2).sum() == 2

def test_breaks():
    assert not NEW, "the API has changed"
"""


def test_a_regression_between_releases_is_charted(tmp_path, postgres_url, redis_url, page):
    team = write_workloads(tmp_path / "team" / "w.py", WORKLOADS).parent
    settings = {"DATABASE_URL": postgres_url, "BROKER_URL": redis_url, "WORKLOADS": str(team)}
    product = Product(tmp_path, {f"TORCHTREND_{name}": value for name, value in settings.items()})
    with product.serving("--no-worker") as server, product.running("worker"):
        workloads = ["planted", "token_logprobs.gather"]
        server.post("/runs", builds=RELEASES, workloads=workloads, threshold=0.5)
        wait_for(lambda: server.get("/runs/1/overview")["seconds_left"] is not None, 1500)
        report = server.outcome(1, seconds=1500)
        assert report["state"] == "finished", report["error"]
        page.goto(f"{server.address}/?run=1")
        card = page.locator(".card.regressed", has_text="planted")
        verdicts = [(c["case"], c["verdict"], c["low"], c["high"]) for c in report["comparisons"]]
        expect(card.locator(".annotation-text"), str(verdicts)).to_contain_text("x slower")
        assert card.locator(".xtick").all_text_contents() == RELEASES
        assert card.locator(".scatterlayer .point").count() == 2
    assert [build["version"].partition("+")[0] for build in report["builds"]] == RELEASES
    assert all(len(build["git"]) == 40 and build["libraries"] for build in report["builds"])
    assert [row["outputs"] for row in report["comparisons"]] == ["agree", "agree"]


def compare_releases(folder, files, *arguments):
    project = write_project(folder / "project", {"ranking.py": RANKING, **files})
    product = Product(folder, {"TORCHTREND_HOME": str(folder / "home")})
    # The run ends with its verdicts. The large budget only keeps a busy machine from cutting it.
    # Beside the other tests, threads would spend most of their time spinning for each other.
    flags = "--strict", "--budget", 900, "--threads", 1
    return product.compare(*RELEASES, "--project", project, *flags, *arguments)


def assert_not_safe_because_of_sorting(done, case):
    assert done.status == 1, done.output
    assert done.report["decision"]["answer"] == "not_safe"
    assert done[case]["verdict"] == "slower", done.output
    blamed = done[case]["ops"][0]
    assert (blamed["op"], blamed["source"]) == ("aten::sort", SORTING_LINE), done.output
    assert "aten::sort" in done[case]["cause"]


def test_a_slower_command_is_not_safe_and_its_op_and_line_are_named(tmp_path):
    done = compare_releases(tmp_path, {"train.py": TRAIN}, "--", "python", "train.py")
    assert_not_safe_because_of_sorting(done, "program")
    program = done["program"]["program"]
    assert (program["steps_of"], program["steps"]) == ("optimizer", 60)


@pytest.mark.thorough
def test_pytest_tells_a_slower_test_from_an_unchanged_one_and_one_that_newly_fails(tmp_path):
    flags = "--pytest", "test_it.py", "--threshold", "50%"
    done = compare_releases(tmp_path, {"test_it.py": TESTS}, *flags)
    assert_not_safe_because_of_sorting(done, "test_it.py::test_slower")
    assert done["test_it.py::test_unchanged"]["verdict"] == "same", done.output
    assert done["test_it.py::test_breaks"]["verdict"] == "error"
    assert "newly fails" in done.output and "the API has changed" in done.output
