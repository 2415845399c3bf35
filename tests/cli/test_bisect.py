"""The command and its route, on releases and nightlies of a scripted torch."""

import json

import pytest

from tests.support.index import serve_index
from tests.support.product import Product, add_scripted_torch, write_workloads
from tests.support.services import wait_for
from torchtrend.catalog import list_catalog, one_op
from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options
from torchtrend.runs import reports
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.subjects.workloads.subject import Workloads

RELEASES = ["1.12.1", "2.1.0", "2.1.1", "2.1.2", "2.2.0", "2.3.0"]
NIGHTLIES = [f"2.4.0.dev2026010{day}+cpu" for day in range(1, 5)]
WORKLOADS = f"""
BUILDS = {RELEASES + NIGHTLIES}

def costs(name, *millis):
    @workload(name=name)
    def case(device):
        return lambda: torch.op("aten::sort", millis[BUILDS.index(torch.__version__)] * 1e-3)

costs("in_a_patch", 1, 1, 1, 3, 3, 3)
costs("in_two_steps", 1, 1, 2, 2, 2, 4)
costs("behind_a_gap", 1, 1, None, 3, 3, 3)
costs("breaks", 1, 1, 1, 1, None, None)
costs("steady", *[1] * 6)
costs("overnight", *[1] * 8, 2, 2)
"""


@pytest.fixture(scope="module")
def index():
    with serve_index() as served:
        add_scripted_torch(served, *RELEASES, *NIGHTLIES)
        yield served


@pytest.fixture
def product(tmp_path, index, scripted_envs):
    team = write_workloads(tmp_path / "team" / "w.py", WORKLOADS).parent
    shared = {"TORCHTREND_ENVS": str(scripted_envs), "TORCHTREND_WORKLOADS": str(team)}
    return Product(tmp_path, index.variables(tmp_path) | shared)


def bisect(product, good, bad, selector):
    done = product.run("bisect", good, bad, "-w", selector, "--json", "b.json")
    assert done.returncode == 0, done.stdout
    bisection = json.loads((product.folder / "b.json").read_text())
    assert bisection["message"] in done.stdout
    return bisection


@pytest.mark.slow
def test_the_first_bad_patch_release_is_found_with_its_cause(product):
    bisection = bisect(product, "2.1.0", "2.3", "in_a_patch,steady")
    assert (bisection["case"], bisection["last_good"], bisection["first_bad"]) == (
        "in_a_patch",
        "2.1.1",
        "2.1.2",
    )
    assert bisection["cause"].startswith("aten::sort") and not bisection["several_steps"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("selector", "last_good", "first_bad", "message"),
    [
        ("in_two_steps", "2.1.0", "2.1.1", "came in several steps"),
        ("behind_a_gap", "2.1.0", "2.1.2", "may have begun in 2.1.1"),
        ("breaks", "2.1.2", "2.2.0", "breaks fails there"),
        ("steady", None, None, "2.1.0 and 2.3.0 do not differ"),
    ],
)
@pytest.mark.thorough
def test_what_is_not_one_clean_step_is_said(product, selector, last_good, first_bad, message):
    bisection = bisect(product, "2.1.0", "2.3.0", selector)
    assert (bisection["last_good"], bisection["first_bad"]) == (last_good, first_bad)
    assert message in bisection["message"]


@pytest.mark.slow
@pytest.mark.thorough
def test_the_service_finds_the_first_bad_nightly_after_a_release(product):
    with product.serving() as server:
        started = server.post("/bisections", good="2.3.0", bad="nightly+cpu", workloads="overnight")
        assert started["state"] == "running"
        wait_for(lambda: server.get("/bisections/1")["state"] != "running")
        bisection = server.get("/bisections/1")
        assert (bisection["last_good"], bisection["first_bad"]) == tuple(NIGHTLIES[1:3])
        server.post("/bisections", good="2.1.0", bad="2.3.0", workloads="in_a_patch")
        assert server.post("/bisections/2/cancel")["state"] == "cancelled"
        swapped = server.post("/bisections", good="2.3.0", bad="2.1.0", workloads="steady")
        assert "must be the older" in swapped["detail"]


@pytest.mark.slow
def test_a_build_from_before_the_profiler_says_so(product):
    cause = product.compare("1.12.1", "2.1.2", "-w", "in_a_patch")["in_a_patch"]["cause"]
    assert cause == "The cause is not available: 1.12.1 is older than torch 1.13."


def test_a_metric_in_which_the_ends_do_not_differ_is_not_bisected(product):
    done = product.run("bisect", "2.1.0", "2.3.0", "-w", "in_a_patch", "--metric", "drift")
    assert "2.3.0 is no worse than 2.1.0 in drift, so there is nothing" in done.stdout


def test_ends_that_cannot_be_compared_in_the_metric_fail_the_bisection(product):
    done = product.run("bisect", "2.1.0", "2.3.0", "-w", "breaks", "--metric", "drift")
    assert done.returncode == 3 and "The ends could not be compared. In 2.3.0" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op_is_slow_from", "is_kept", "real_steps"),
    [
        ("2.1.2", True, ["2.3.0", "2.1.2", "2.1.1"]),
        pytest.param(
            "2.3.0", True, ["2.3.0", "2.2.0", "2.1.1", "2.1.2"], marks=pytest.mark.thorough
        ),
        ("2.1.2", False, None),
    ],
    ids=["agrees", "misleads", "on another worker"],
)
def test_a_reproducer_guides_the_search_and_the_case_gives_the_answer(
    tmp_path, index, scripted_envs, monkeypatch, op_is_slow_from, is_kept, real_steps
):
    setup = [f"slow = torch.__version__ >= '{op_is_slow_from}'", f"# {tmp_path.name}"]
    call = OpCall("aten::sort", "default", setup, "torch.op('aten::sort', 3e-3 if slow else 1e-3)")
    monkeypatch.setattr(Workloads, "record_op_calls", lambda *_: [call])
    if not is_kept:
        monkeypatch.setattr(one_op, "keep", lambda *_: None)
    settings = index.settings(tmp_path, envs=scripted_envs)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)
    database = open_database(settings)
    worker = LocalWorker(settings, database, Options(), len)
    bisection = worker.bisect(catalog, ["2.1.0", "2.3.0"], ["in_a_patch"])
    assert (bisection.last_good, bisection.first_bad) == ("2.1.1", "2.1.2")
    guiding = [step for step in bisection.steps if step.of_reproducer]
    assert guiding and not any(reports.in_history(database, step.run).cases for step in guiding)
    if is_kept:
        real = [step.build for step in bisection.steps if not step.of_reproducer]
        assert (real[:2], set(real)) == (real_steps[:2], set(real_steps))
    else:
        assert [step.outcome for step in guiding] == ["skipped"]
