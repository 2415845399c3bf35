"""Commands under a scripted torch. Their clock is the real one, so changes here are tenfold."""

import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.product import gone
from tests.support.projects import TRAIN, commit, git, snapshot, write_project
from tests.support.services import free_port, wait_for

pytestmark = pytest.mark.slow

BUILDS = "2.8.0", "2.9.0"
ONE_ROUND = "--budget", "0.01"


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "my project", {"train.py": TRAIN})


def run(product, project, *words, flags=ONE_ROUND, builds=BUILDS):
    return product.compare(*builds, "--project", project, *flags, "--", *words)


def printed(done, build):
    return done.measurement("program", build)["printed"]


def test_slower_steps_are_found_with_their_op(product, project):
    done = run(product, project, "python", "train.py", flags=["--strict", "--markdown", "-"])
    found = done["program"]
    metrics = {one["metric"]: one for one in found["metrics"]}
    assert done.status == 1 and set(metrics) == {
        *("import", "first_step", "step", "outside_steps", "peak_memory", "memory_growth", "drift")
    }
    assert metrics["step"]["verdict"] == "worse" and metrics["step"]["candidate"] >= 0.02
    assert found["ops"][0]["op"] == "aten::sinh" and found["cause"].endswith(
        "Those are the times of one step."
    )
    assert (
        "Its steps are 14 passes of the loop at train.py:4." in done.output
        and "```sh\npython train.py" in done.output
    )


@pytest.mark.parametrize(
    ("loop", "steps_of"),
    [
        ("for _ in torch.utils.data.DataLoader(range(9)): Net()()", "loader"),
        ("for _ in range(9): Net()()", "module Net"),
        ("Net()()", None),
    ],
)
def test_steps_are_batches_or_else_calls_of_the_top_module(product, project, loop, steps_of):
    source = f"""
        import time, torch
        class Inner(torch.nn.Module):
            def forward(self): time.sleep(0.001)
        class Net(torch.nn.Module):
            def forward(self): Inner()(), Inner()()
        {loop}
    """
    done = run(product, write_project(project, {"infer.py": source}), "infer.py")
    found = done["program"]["program"]
    assert (found["steps_of"], found["steps"]) == (steps_of, 9 * bool(steps_of))
    assert ("step" in done.measurement("program", "2.9.0")["trials"]) == bool(steps_of)


def test_a_sleep_is_charged_in_full_though_the_builds_take_slices(product, project):
    busy = "import time, torch\nwhile time.process_time() < 0.3: pass\ntime.sleep(0.5)"
    done = run(product, write_project(project, {"wait.py": busy}), "wait.py")
    assert min(done["program"][f"{side}_seconds"] for side in ("baseline", "candidate")) > 0.7


def test_a_program_that_fails_in_one_build_newly_fails_with_the_end_of_its_output(product, project):
    source = """
        import torch
        print("ImportError: no apex; epoch 1")
        assert torch.__version__ == "2.8.0", "no such op"
    """
    files = {"train.py": "import model", "model.py": source}
    done = run(product, write_project(project, files), "python", "train.py")
    assert done["program"]["newly_fails"] and done.report["decision"]["answer"] == "not_safe"
    assert "exited with status 1: AssertionError: no such op" in done.output
    assert "epoch 1" in done.output and "timed_load" not in done.output


def test_each_run_has_files_of_its_own_and_the_checkout_stays_as_it_was(product, project):
    source = """
        import os, pathlib, shutil, sys, torch
        here = pathlib.Path(__file__).resolve().parent
        assert os.path.getsize("big.pt") == 9 * 2**20 and open("log.txt").read() == "old"
        (here / "runs").mkdir()
        open("big.pt", "w").write("new")
        open(sys.argv[1], "a").write("more")
        open("shared/last.pt", "w").write("new")
        os.remove("images/0.jpg")
        shutil.rmtree("images")
    """
    outside = write_project(project.parent / "outside", {"last.pt": "old"})
    files = {f"images/{n}.jpg": "" for n in range(1001)} | {"big.pt": "x" * 9 * 2**20}
    write_project(project, files | {"save.py": source, "log.txt": "old"})
    (project / "shared").symlink_to(outside)
    before = snapshot(project) | snapshot(outside)
    done = run(product, project, "python", "save.py", project / "log.txt")
    assert done["program"]["ratio"] and done["program"]["took_turns"], done.output
    assert snapshot(project) | snapshot(outside) == before


@pytest.mark.parametrize("overlay", ["1", "0"])
def test_builds_that_want_one_port_take_turns_only_with_namespaces(product, project, overlay):
    source = f"""
        import socket, time, torch
        address = "127.0.0.1", {free_port()}
        try: server = socket.create_server(address)
        except OSError as error: print(error)
        socket.create_connection(address)
        for _ in range(6): torch.optimizer_step()
    """
    product.variables["TORCHTREND_OVERLAY"] = overlay
    done = run(product, write_project(project, {"serve.py": source}), "serve.py", flags=ONE_ROUND)
    assert not done["program"]["error"] and done["program"]["took_turns"] == (overlay == "1")
    assert ("one after the other" in done.output) == (overlay == "0")


@pytest.mark.thorough
def test_builds_that_cannot_take_turns_still_get_the_op_of_their_slower_steps(product, project):
    server = f"import socket\nserver = socket.create_server(('127.0.0.1', {free_port()}))"
    product.variables["TORCHTREND_OVERLAY"] = "0"
    done = run(product, write_project(project, {"serve.py": server + TRAIN}), "serve.py", flags=[])
    comparison = done["program"]
    assert (comparison["took_turns"], comparison["doubt"]) == (False, None), done.output
    assert comparison["cause"].startswith("aten::sinh")


@pytest.mark.thorough  # end_to_end/test_real_releases.py has the same on real torch
def test_a_slower_test_gets_its_op(product, project):
    source = """
        import time, torch
        def test_slower():
            time.sleep(seconds := 0.01 if torch.__version__ == "2.8.0" else 0.1)
            torch.op("aten::sinh", seconds)
    """
    builds = [scripted_build_with_pytest(product.folder, version) for version in BUILDS]
    write_project(project, {"test_it.py": source})
    done = product.compare(*builds, "--project", project, "--pytest", "test_it.py")
    slower = done["test_it.py::test_slower"]
    assert slower["verdict"] == "slower" and slower["cause"].startswith("aten::sinh")


def test_a_console_script_runs_from_a_src_layout_with_the_projects_packages(product, project):
    files = {
        "pyproject.toml": """
            [project]
            name = "acme"
            version = "1.2"
            dependencies = ["torch==1.13.1", "numpy"]
            scripts.acme-train = "acme.cli:main"
        """,
        "uv.lock": '[[package]]\nname = "numpy"\nversion = "1.26.4"\nsource.registry = "x"',
        "src/acme/cli.py": """
            import importlib.metadata, numpy, torch
            def main():
                print(torch.__version__, numpy.__version__, importlib.metadata.version("acme"))
        """,
    }
    done = run(product, write_project(project, files), "acme-train")
    assert [printed(done, build) for build in BUILDS] == ["2.8.0 1.26.4 1.2", "2.9.0 1.26.4 1.2"]


def test_a_conflict_with_a_build_is_named(product, project):
    write_project(project, {"requirements.txt": "numpy>=2"})
    done = run(product, project, "train.py", builds=["1.13.1", "2.8.0"])
    assert done.status == 3 and "numpy>=2" in done.output and "numpy<2" in done.output


@pytest.mark.parametrize("unconfined", ["0", "1"])
def test_sides_differ_by_ref_variable_and_package(product, project, unconfined):
    show = """
        import os, numpy, torch, lib
        print(lib.N, os.environ["MODE"], numpy.__version__, os.path.exists("new"))
    """
    commit(project, "main", {"show.py": show, "lib.py": "N = 1"})
    commit(project, "work", {"lib.py": "N = 2", "new": ""})
    before = snapshot(write_project(project, {"lib.py": "N = 3"}))
    product.variables |= {"TORCHTREND_UNCONFINED": unconfined, "KMP_BLOCKTIME": "0"}
    flags = [
        *ONE_ROUND,
        "--ref",
        "a:main",
        "--ref",
        "b:work",
        "--env",
        "MODE=x",
        "--env",
        "b:MODE=y",
    ]
    done = run(
        product,
        project,
        "show.py",
        flags=[*flags, "--with", "a:numpy<2"],
        builds=["a=2.8.0", "b=2.8.0"],
    )
    assert [printed(done, side) for side in "ab"] == ["1 x 1.26.4 False", "2 y 2.3.0 True"]
    assert {"--env", "--with", "--ref"} <= {one["name"] for one in done.report["differences"]}
    assert "speed may depend on it: KMP_BLOCKTIME" in done.output and snapshot(project) == before


@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_an_absolute_path_into_the_project_leads_to_the_files_of_the_ref(product, project, flags):
    show = """
        import os, sys, torch
        names = sys.argv[1].removeprefix("--config="), os.environ["CONFIG"], *sys.argv[2:]
        print("old", *(open(name).read().strip() for name in names))
    """
    commit(project, "main", {"show.py": show, "config": "1"})
    commit(project, "work", {"show.py": show.replace("old", "new"), "config": "2"})
    write_project(project, {"untracked": "data"})
    beside = write_project(Path(f"{project} too"), {"config": "beside"})
    config = project / "config"
    words = project / "show.py", f"--config={config}", project / "untracked", beside / "config"
    flags = [*flags, *ONE_ROUND, "--ref", "a:main", "--env", f"CONFIG={config}"]
    done = run(product, project, "python", *words, flags=flags, builds=["a=2.8.0", "b=2.8.0"])
    assert [printed(done, side) for side in "ab"] == ["old 1 1 data beside", "new 2 2 data beside"]


def test_a_workload_file_imports_the_project_at_each_ref(product, project):
    source = """
        import torch
        from acme import SECONDS, SIZES
        from torchtrend import workload
        @workload(params={"n": SIZES})
        def step(device, n):
            return lambda: torch.spend(SECONDS)
    """
    library = "SIZES, SECONDS = [3], {}; open(__file__.replace('__init__.py', 'untracked'))"
    commit(project, "main", {"bench/w.py": source, "src/acme/__init__.py": library.format(1e-3)})
    commit(project, "work", {"src/acme/__init__.py": library.format(2e-3)})
    git(project, "checkout", "main")
    (project / "src/acme/untracked").touch()
    flags = ["--project", project, "--ref", "b:work", "-w", project / "bench/w.py"]
    done = product.compare("a=2.8.0", "b=2.8.0", *flags)
    assert done["step[n=3]"]["ratio"] == pytest.approx(2, rel=0.01)


def test_a_command_that_brings_its_own_torch_is_no_comparison(product, project):
    source = "import sys, types; sys.path.insert(0, 'vendor'); import torch"
    own = "__version__ = '0.4.1'\nprofiler = None"
    write_project(project, {"old.py": source, "vendor/torch.py": own})
    done = run(product, project, "old.py")
    assert done.status == 3 and "the command loaded torch 0.4.1" in done.output


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--"], "no command after"),
        (["--", "uv", "run", "train.py"], "would bring its own torch"),
        (["--", sys.executable, "train.py"], "would bring its own torch"),
        (["--", "python train.py"], "without the quotes"),
        (["--", "python", "a.py", "&&", "python", "b.py"], "No shell reads the command"),
        (["--pytest", "nowhere"], "no test file or folder"),
        (["--project", "nowhere", "--", "train.py"], "no project folder"),
        (["--server", "localhost:1", "--", "train.py"], "A server takes no command"),
    ],
)
def test_wrong_usage_is_refused_at_once(product, words, said):
    done = product.compare(*BUILDS, *words)
    assert done.status == 2 and said in done.output


@pytest.mark.thorough
def test_a_bisection_follows_a_command(product, project):
    write_project(
        project, {"train.py": "import torch; assert torch.__version__ in ('2.8.0', '2.9.0')"}
    )
    done = product.run("bisect", "2.8.0", "2.10.0", "--project", project, "--", "train.py")
    assert "2.9.1 is the first bad build" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_run(product, project, number):
    source = """
        import subprocess, sys
        rank = [sys.executable, "-c", "import time; time.sleep(600)"]
        subprocess.run(rank, start_new_session=True)
    """
    write_project(project, {"ranks.py": source})
    with product.running("compare", *BUILDS, "--project", project, "--", "ranks.py") as process:

        def ranks():
            every = psutil.Process(process.pid).children(recursive=True)
            return [one for one in every if sleeps_in_a_session(one)]

        (rank,) = wait_for(ranks)
        process.send_signal(number)
        assert wait_for(lambda: gone(rank))


def sleeps_in_a_session(process):
    try:
        return (
            "time.sleep(600)" in process.cmdline()[-1]
            and "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text()
        )
    except (psutil.Error, OSError, IndexError):
        return False


def test_a_program_that_hangs_says_where(product, project):
    write_project(project, {"hang.py": "import time\ndef wait(): time.sleep(600)\nwait()"})
    done = run(product, project, "hang.py", flags=["--timeout", "0.6"])
    assert "did not finish within" in done.output and "line 2 in wait" in done.output
    assert done.status == 3 and done.report["decision"]["answer"] == "unknown"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "for _ in range(2 if NEW else 20): torch.optimizer_step()",
            "ended after 2 steps under 2.9.0",
        ),
        ("if NEW and not MARK.exists(): MARK.touch(); os.abort()", "failed once under 2.9.0"),
        (None, "never ran the Python of 2.9.0"),
        ("", "never imported the torch of 2.9.0"),
    ],
)
def test_a_run_that_proves_nothing_is_not_safe(product, project, tmp_path, source, reason):
    product.variables["TORCHTREND_UNCONFINED"] = "1"  # so that the mark lasts from run to run
    start = f"import os, pathlib, torch\nMARK = pathlib.Path({str(tmp_path / 'mark')!r})\n"
    write_project(project, {"t.py": f"{start}NEW = torch.__version__ == '2.9.0'\n{source}"})
    command = {None: ["true"], "": ["python", "-c", "pass"]}.get(source, ["t.py"])
    done = run(product, project, *command, flags=["--strict", *ONE_ROUND])
    assert done.status == 4 and reason in done["program"]["reason"]


def test_a_ref_is_never_written_through_a_link(product, project, tmp_path):
    commit(
        project,
        "old",
        {"data/labels.txt": "old", "show.py": "print(open('data/labels.txt').read())"},
    )
    git(project, "rm", "-r", "data")
    commit(project, "main", {})
    (project / "data").symlink_to(write_project(tmp_path / "real", {"labels.txt": "precious"}))
    done = run(product, project, "show.py", flags=[*ONE_ROUND, "--ref", "2.8.0:old"])
    assert [printed(done, build) for build in BUILDS] == ["old", "precious"]
    assert (tmp_path / "real/labels.txt").read_text() == "precious"


def test_a_daemon_ends_with_its_run(product, project):
    done = run(product, project, "sh", "-c", "(setsid sleep 600 & echo $!); sleep 0.1")
    pid = int(printed(done, "2.8.0"))
    assert not psutil.pid_exists(pid) or gone(psutil.Process(pid))


def test_torchrun_gets_a_port_of_its_own(product, project):
    files = {
        "torch_run.py": """
            import os, sys
            def main(): print(*sys.argv[1:], os.environ["PET_MASTER_PORT"])
        """,
        "pyproject.toml": '[project]\nscripts.torchrun = "torch_run:main"',
    }
    done = run(product, write_project(project, files), "torchrun", "--master-port", "29500")
    _, port, default = printed(done, "2.8.0").split()
    assert port == default != "29500"
