"""Cases that misbehave, and runs that are suspended, cancelled or started again."""

import os
import signal
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest

from tests.support.lab import Lab
from tests.support.product import gone, write_workloads
from tests.support.services import wait_for
from torchtrend.diagnosis import variant_results
from torchtrend.errors import Stopped
from torchtrend.runs import queue
from torchtrend.server.tasks import sweeper
from torchtrend.stats import schedule
from torchtrend.store import jobs
from torchtrend.store.columns import now

WORKLOADS = """
import pathlib, subprocess
HERE = pathlib.Path(__file__).parent
NEW = torch.__version__ == "2.9.0"
KEPT = []

def note(file, word):
    with (HERE / file).open("a") as log:
        print(word, file=log)

# Behind a lambda, the listing sees that there are no variants, and so calls no set-up.
def steady():
    torch.spend(0.004)

def start_children():
    for own_session in (False, True):
        pid = subprocess.Popen(["sleep", "99"], start_new_session=own_session).pid
        note("children", pid)
        note(f"children-{NEW}", pid)

def living():
    # Of this build's, since the other may have set up already. A number may be used again.
    own = HERE / f"children-{NEW}"
    pids = own.read_text().split() if own.exists() else []
    files = [pathlib.Path(f"/proc/{pid}/cmdline") for pid in pids]
    return [file for file in files if file.exists() and file.read_bytes().startswith(b"sleep")]

@workload(params={"how": ["forks", "moves", "hoards", "spawns"]})
def rude(device, how):
    assert os.getcwd() != "/" and not KEPT and not living(), "the case before has left its mark"
    if how == "forks" and os.fork() == 0:
        sys.exit()
    if how == "moves":
        os.chdir("/")
    if how == "hoards":
        sys.modules["torchtrend.worker.probe.stage"].MAX_LEFTOVER_BYTES = {"cpu": 2**24}
        KEPT.append(b"x" * 2**25)
    if how == "spawns":
        start_children()
    return lambda: steady()

@workload()
def waits(device):
    start_children()
    while not (HERE / "go").exists():
        time.sleep(0.02)
    return lambda: steady()

@workload()
def level(device):
    return lambda: steady()

@workload()
def regressed(device):
    return lambda: torch.op("aten::sort", 0.004 * (1 + NEW))

@workload()
def two_ways(device):
    return {"fast": steady, "slow": lambda: torch.spend(0.008)}

@workload()
def undecided(device):
    import random
    noise = not (HERE / "calm").exists()
    cost = 0.004 * (1 + noise * random.SystemRandom().random())
    return lambda: torch.spend(cost)
"""
BUILDS = ["2.8.0", "2.9.0"]


@pytest.fixture
def team(tmp_path, product):
    folder = write_workloads(tmp_path / "team" / "w.py", WORKLOADS).parent
    yield folder
    for child in children(folder):
        child.kill()


@pytest.fixture
def lab(tmp_path, team, scripted_index, scripted_envs, monkeypatch):
    monkeypatch.setattr(variant_results, "compare", lambda *_: "agree")  # there are no tensors
    return Lab(scripted_index.settings(tmp_path, envs=scripted_envs, workloads=[team], lanes=1))


def children(team):
    found = []
    for pid in (team / "children").read_text().split() if (team / "children").exists() else ():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            found += [process] * (not gone(process) and process.cmdline() == ["sleep", "99"])
    return found


def on_progress(words, action):
    return lambda text: text.startswith(words) and action()


@pytest.mark.slow
def test_a_rude_case_harms_no_other_and_leaves_no_process(lab, team):
    run = lab.post("/runs", builds=BUILDS, workloads="rude")["id"]
    lab.work()
    found = lab.client.get(f"/runs/{run}").json()["comparisons"]
    assert [(one["verdict"], one["error"]) for one in found] == [("same", None)] * 4
    assert children(team) == []


@pytest.mark.slow
def test_the_children_of_a_case_end_when_compare_is_killed(team, product):
    with product.running("compare", *BUILDS, "-w", "waits") as compare:
        wait_for(lambda: len(children(team)) == 2)
        compare.kill()
    wait_for(lambda: not children(team), 10)


@pytest.mark.slow
def test_compare_goes_on_after_ctrl_z(team, product, lab, monkeypatch):
    product.variables["TORCHTREND_HOME"] = str(lab.service.settings.home)
    with product.running("compare", *BUILDS, "-w", "waits", "--timeout", "3") as compare:
        wait_for(lambda: len(children(team)) == 2)
        compare.send_signal(signal.SIGTSTP)
        wait_for(lambda: psutil.Process(compare.pid).status() == psutil.STATUS_STOPPED)
        stopped = now()
        with monkeypatch.context() as later:
            later.setattr(jobs, "now", lambda: stopped + timedelta(minutes=10))
            sweeper.sweep(lab.service)
        wait_for(lambda: now() - stopped > timedelta(seconds=3.5))  # longer than its timeout
        os.kill(compare.pid, signal.SIGCONT)
        (team / "go").touch()
        compare.wait()
    report = lab.client.get("/runs/1").json()
    assert (report["state"], report["error"]) == ("finished", None)
    assert report["comparisons"][0]["verdict"] == "same"


@pytest.mark.slow
def test_a_job_that_starts_again_keeps_the_cases_that_were_decided(lab, team, monkeypatch):
    def hand_back():
        monkeypatch.setattr(jobs, "waiting", lambda *_: (one for one in ()))
        raise Stopped

    monkeypatch.setattr(schedule, "scatters", lambda *_: False)  # one set-up a round is quicker
    monkeypatch.setattr(queue, "LIKELY_WORKERS", 1)  # so that all cases are in one job
    waiting, cases = jobs.waiting, "level,regressed,two_ways,undecided"
    run = lab.post("/runs", builds=BUILDS, workloads=cases, threshold=0.01)["id"]
    lab.work(on_progress("Round 7: starting", hand_back))
    (team / "calm").touch()
    monkeypatch.setattr(jobs, "waiting", waiting)
    said = []
    lab.work(said.append)
    measured = {text.split()[-1] for text in said if text.startswith(("First calls", "Round 1,"))}
    assert measured == {"undecided"}
    assert [job["attempt"] for job in lab.items(f"/runs/{run}/jobs")] == [2]
    report = lab.client.get(f"/runs/{run}").json()
    found = {one["case"]: one for one in report["comparisons"]}
    assert (found["undecided"]["verdict"], found["undecided"]["rounds"]) == ("same", 3)
    assert (found["level"]["verdict"], found["regressed"]["verdict"]) == ("same", "slower")
    assert found["regressed"]["cause"].startswith("aten::sort")
    assert [one["kind"] for one in report["findings"]] == ["faster_variant"] * 2


@pytest.mark.slow
def test_a_cancelled_run_keeps_its_findings(lab):
    run = lab.post("/runs", builds=BUILDS, workloads="two_ways")["id"]
    lab.work(on_progress("Looking for a hidden loss", lambda: lab.post(f"/runs/{run}/cancel")))
    report = lab.client.get(f"/runs/{run}").json()
    assert report["state"] == "cancelled"
    assert [(one["kind"], one["variant"]) for one in report["findings"]] == [
        ("faster_variant", "fast")
    ] * 2
