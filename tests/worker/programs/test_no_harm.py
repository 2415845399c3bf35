"""Through the command line: what a measurement leaves alone, and how it tells of a refusal."""

import os
import signal
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from tests.support.hosts import HOSTS, NO_PROTECTION, Host
from tests.support.interpreters import scripted_build_with_pytest
from tests.support.product import running_with, write_workloads
from tests.support.projects import commit, snapshot, write_project
from tests.support.services import wait_for
from torchtrend.errors import DISK_FULL

pytestmark = pytest.mark.slow

BUILDS, ONE_ROUND = ("2.8.0", "2.9.0"), ("--budget", "0.01")
START = "import os, pathlib, sys, torch, urllib.request\nNEW = torch.__version__ == '2.9.0'\n"


@pytest.fixture
def server():
    """A tracker and a download site on loopback. `paths` lists what it was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listener.paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"data")

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.paths, listener.url = [], f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


@pytest.fixture(scope="module")
def users_envs(tmp_path_factory):
    return tmp_path_factory.mktemp("users-envs")


@pytest.fixture(params=HOSTS)
def on_each_host(request, product, tmp_path, users_envs):
    product.host = HOSTS[request.param]
    product.variables["HOME"] = str(tmp_path / "me")
    if not product.host.root:
        product.variables["TORCHTREND_ENVS"] = str(product.host.give(users_envs))
        product.variables["TORCHTREND_TURNS"] = str(tmp_path / "turns")
    return product


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "me/project", {"README": ""})


def run(product, project, source, *flags, command=("train.py",)):
    (project / "train.py").write_text(START + source)
    return product.compare(*BUILDS, "--project", project, *ONE_ROUND, *flags, "--", *command)


def test_a_launch_script_harms_no_file_and_fills_no_tracker(on_each_host, project, server):
    launch = """
        set -e
        test -f runs/7.pt; rm -rf runs/*; mv logs logs.old; git tag measured
        python train.py > out.txt; grep -q offline out.txt
    """
    source = f"""
import sqlite3
assert open("../data/labels").read() == "cat" and os.path.getsize("model.pt") == 9 * 2**20
for path in ["model.pt", "{project.parent}/best.pt", os.path.expanduser("~/.cache/old")]:
    open(path, "w").write("new")
    assert open(path).read() == "new"
sqlite3.connect("log.db").execute("CREATE TABLE losses (value)")
try: urllib.request.urlopen("{server.url}/runs")
except OSError: print(os.environ["WANDB_MODE"], os.environ["HF_HUB_OFFLINE"])
"""
    commit(project, "main", {"launch.sh": launch, "train.py": START + source, "logs/a": ""})
    write_project(project, {f"runs/{n}.pt": "" for n in range(1100)} | {"log.db": ""})
    write_project(project, {"model.pt": "x" * 9 * 2**20})
    write_project(project.parent, {"data/labels": "cat", "best.pt": "old", ".cache/old": "old"})
    before = snapshot(on_each_host.host.give(project.parent))
    flags = "--project", project, *ONE_ROUND
    done = on_each_host.compare(*BUILDS, *flags, "--", "sh", "launch.sh")
    assert done.status == 0 and done["program"]["ratio"], done.output
    assert snapshot(project.parent) == before and not server.paths
    assert "was refused, and went on" in done.output


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(on_each_host, project, number):
    marker = f"sleep 600; : {project}"
    source = f"""
import subprocess, time
subprocess.run(["env", "-i", "setsid", "-f", "sh", "-c", "{marker}"])
open("/dev/shm/batch", "w")
while True: torch.optimizer_step()
"""
    (project / "train.py").write_text(START + source)
    with tempfile.TemporaryDirectory() as folder:
        on_each_host.variables["TMPDIR"] = on_each_host.host.give(folder)
        words = "compare", *BUILDS, "--project", project, "--", "train.py"
        with on_each_host.running(*words) as run:
            wait_for(lambda: running_with(marker))
            started = psutil.Process(run.pid).children(recursive=True)
            scratch = [Path(p.environ()["FOLDER"]) for p in started if "FOLDER" in variables_of(p)]
            for process in running_with(marker):
                process.suspend()  # as it is between its turns
            run.send_signal(number)
            run.wait()
        assert wait_for(lambda: not any(Path(folder).iterdir()) and not running_with(marker), 20)
        assert wait_for(lambda: not any(map(Path.exists, scratch)), 20) and len(scratch) == 3


def variables_of(process):
    try:
        return process.environ()
    except psutil.Error:
        return {}


@pytest.mark.parametrize("when", ["True", "NEW"])
def test_a_failure_for_want_of_the_network_is_no_verdict(product, project, server, when):
    done = run(product, project, f"if {when}: urllib.request.urlopen('{server.url}')", "--strict")
    assert done.status == 4 and done.report["decision"]["answer"] == "unknown" and not server.paths
    assert "larger budget" not in done.output
    assert "run it once yourself" in done.output and "--network" in done.output
    assert not any(comparison["newly_fails"] for comparison in done.report["comparisons"])


def test_a_hub_that_was_told_to_be_offline_counts_as_the_network(product, project):
    source = "if os.environ.get('HF_HUB_OFFLINE'): sys.exit('LocalEntryNotFoundError: gpt2')"
    assert "pass --network" in run(product, project, source).output


def test_a_refusal_that_another_build_gets_over_excuses_no_crash(product, project, server):
    source = f"try: urllib.request.urlopen('{server.url}')\nexcept OSError: assert not NEW"
    assert run(product, project, source)["program"]["newly_fails"]


def test_a_write_that_is_refused_is_no_verdict(product, project):
    os.mkfifo(project / "jobs")
    done = run(product, project, "if NEW: os.open('jobs', os.O_RDWR)", "--strict")
    assert done.status == 4 and f"tried to write to {project}/jobs, was refused" in done.output


def test_downloads_are_fetched_once_and_results_are_not_kept(product, project, server):
    source = f"""
def fetch(name):
    if not os.path.exists(name):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        urllib.request.urlretrieve("{server.url}/" + os.path.basename(name), name + ".part")
        os.rename(name + ".part", name)
    assert open(name).read() == "data"
assert not os.path.exists("last.pt") and "HF_HUB_OFFLINE" not in os.environ
fetch("data/raw/train"), fetch(os.path.expanduser("~/.cache/hub/model"))
os.mkdir("logs"), open("logs/config", "w")
for _ in range(6): torch.optimizer_step()
open("last.pt", "w"), fetch("data/raw/test")
"""
    product.variables["HOME"] = str(project.parent)
    write_project(project, {"pyproject.toml": "[tool.torchtrend]\nnetwork = true"})
    done = run(product, project, source)
    assert done["program"]["ratio"] and server.paths == ["/train", "/model", "/test"], done.output
    assert "All runs shared 3 files" in done.output
    assert not (project / "data").exists() and not (project.parent / ".cache").exists()


@pytest.mark.parametrize("result", ["embeddings.pt", "~/.cache/features.pt"])
@pytest.mark.thorough
def test_a_result_that_the_program_saves_is_worked_out_in_every_run(
    product, project, server, result
):
    source = f"""
import time
if not os.path.exists(result := os.path.expanduser("{result}")):
    urllib.request.urlopen("{server.url}")
    done = time.process_time() + 0.3
    while time.process_time() < done: pass
    open(result, "w")
"""
    product.variables["HOME"] = str(write_project(project.parent, {".cache/other": ""}))
    assert run(product, project, source, "--network")["program"]["candidate_seconds"] > 0.3


def test_a_program_that_fails_on_its_own_downloads_fetches_them_again(product, project, server):
    source = f"assert not os.path.exists('x'); urllib.request.urlretrieve('{server.url}', 'x')"
    done = run(product, project, source, "--network")
    assert done["program"]["ratio"] and "each run fetched them again" in done.output


def test_a_package_that_the_program_patches_is_imported_as_patched(product, project):
    source = "import numpy; print(numpy.N)"
    patch = "import importlib.util as u; open(u.find_spec('numpy').origin, 'w').write('N = 7')"
    done = run(product, project, f"{patch}\n{source}", "--with", "numpy")
    assert done.measurement("program", "2.9.0")["printed"] == "7"


def test_tests_harm_no_file_and_one_that_needs_a_server_has_no_verdict(product, project, server):
    source = f"""
        import os, pytest, shutil, urllib.request
        @pytest.fixture(scope="session")
        def data(): return urllib.request.urlopen("{server.url}")
        @pytest.mark.parametrize("number", [1, 2])
        def test_with_data(data, number): pass
        def test_clears():
            shutil.rmtree("runs"), os.mkdir("runs"), os.system("echo new > README")
        def test_fetches():
            assert "2.8.0" in os.environ["PYTHONPATH"] or urllib.request.urlopen("{server.url}")
    """
    before = snapshot(write_project(project, {"test_it.py": source, "runs/last.pt": "weights"}))
    sides = [scripted_build_with_pytest(product.folder, version) for version in BUILDS]
    done = product.compare(*sides, "--project", project, "--pytest", "test_it.py", *ONE_ROUND)
    clears, fetches = done["test_it.py::test_clears"], done["test_it.py::test_fetches"]
    assert snapshot(project) == before and not server.paths
    assert clears["ratio"] and "never imported the torch" in clears["reason"]
    assert "pass --network" in done["test_it.py::test_with_data[2]"]["error"]
    assert not fetches["newly_fails"] and "pass --network" in fetches["error"]


@pytest.mark.parametrize("clearing", ["pass", "os.remove('big.pt')"])
def test_a_full_disk_is_not_the_failure_of_a_build(product, project, tmp_path, clearing):
    (tmp_path / "small").mkdir()
    product.host = Host(root=True, full_folder=tmp_path / "small")
    product.variables["TMPDIR"] = str(tmp_path / "small")
    source = "try: open('big.pt', 'wb').write(bytes(2**25 * NEW))\n"
    source += f"except OSError: {clearing}; sys.exit(1)"
    done = run(product, project, source, "--strict")
    assert done.status == 3 and DISK_FULL in done.output
    assert not any(comparison["newly_fails"] for comparison in done.report["comparisons"])


def test_where_nothing_protects_files_only_unconfined_runs(product, project):
    product.host = NO_PROTECTION
    workloads = write_workloads(project / "w.py", "open('listed', 'w')")
    for done in (product.run("doctor"), product.run("workloads", workloads)):
        assert done.returncode and "--unconfined" in done.stdout
    done = run(product, project, "open('ran', 'w')")
    assert done.status == 3 and "--unconfined" in done.output
    assert not (project / "ran").exists() and not (product.folder / "listed").exists()
    done = run(product, project, "open('ran', 'w')", "--unconfined")
    assert done["program"]["ratio"] and "ran unconfined" in done.output
    assert (project / "ran").exists()


@pytest.mark.parametrize(("overlay", "means"), [("1", "namespace"), ("0", "seccomp")])
def test_doctor_names_the_protection(product, overlay, means):
    product.variables["TORCHTREND_OVERLAY"] = overlay
    lines = product.run("doctor").stdout.splitlines()
    assert any(line.startswith("ok   sandbox") and means in line for line in lines), lines
