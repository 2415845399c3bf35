"""Programs that would run for minutes, under a scripted torch. A small budget gives one round."""

import pytest

from tests.support.projects import write_project

pytestmark = pytest.mark.slow

START = """
import time, torch
class Net(torch.nn.Module):
    def forward(self): time.sleep(0.002)
model, NEW = Net(), torch.__version__ == "2.9.0"
def step(): model(); torch.optimizer_step()
"""


def compare(product, tmp_path, source, *command, **files):
    files = {"t.py": START + "\n".join(line[8:] for line in source.split("\n")[1:])} | files
    flags = "--project", write_project(tmp_path / "acme", files), "--strict", "--budget", "0.01"
    done = product.compare("2.8.0", "2.9.0", *flags, "--", "python", *command or ["t.py"])
    return done, done["program"]["program"]


def test_a_long_program_goes_on_to_the_line_at_which_it_newly_fails(product, tmp_path):
    source = """
        for n in range(1, 10**5):
            step()
            if n % 50_000 == 0: model.train(False); evaluated = True
        assert evaluated and not NEW, "\x1b[1mno checkpoint\x1b[0m"
    """
    done, program = compare(product, tmp_path, source, "-m", "t")
    assert done.status == 1 and done["program"]["newly_fails"] and program["ran"] == "shortened"
    assert done.output.count("Traceback") == 1 and "AssertionError: no checkpoint" in done.output


def test_a_fault_that_only_shortening_causes_is_no_verdict(product, tmp_path):
    source = """
        losses = [step() for _ in range(10**5)]
        print(losses[99_999])
    """
    done, program = compare(product, tmp_path, source)
    assert done.status == 4 and not done["program"]["error"], done.output
    assert (program["ran"], program["unreached"]) == ("stopped", ["t.py:8"])
    assert "t.py:8 was not reached" in done.report["decision"]["sentence"]


def test_an_evaluation_that_cannot_be_cut_runs_whole(product, tmp_path):
    source = """
        for _ in range(10**5): step()
        scores = [model() for _ in range(250)]
        assert len(scores) == 250
    """
    done, program = compare(product, tmp_path, source)
    assert (program["ran"], program["plain_steps"]) == ("shortened", 10**5), done.output
    assert done.measurement("program", "2.9.0")["trials"]["outside_steps"][0]["value"] > 0.5


@pytest.mark.thorough
def test_a_loop_that_cannot_be_rewritten_is_stopped_and_never_safe(product, tmp_path):
    done, program = compare(product, tmp_path, "\n        exec('while True: step()')")
    assert (done.status, program["ran"], program["steps_of"]) == (4, "stopped", "optimizer")


@pytest.mark.parametrize(
    ("loops", "line", "steps"),
    [
        (["for _ in range(6):", "  for _ in range(8): step()"], 8, 48),
        (["for _ in range(6):", "  model()", "  for _ in range(8): torch.optimizer_step()"], 7, 6),
        (["for _ in range(6):", "  for _ in range(5): step()", "  step()"], 7, 6),
        (["for _ in range(6):", "  for _ in range(8): model()"], 7, 6),
    ],
    ids=["epochs", "many optimizers", "two models", "inference"],
)
def test_a_step_is_one_pass_of_the_main_loop(product, tmp_path, loops, line, steps):
    _, program = compare(product, tmp_path, "".join(f"\n        {loop}" for loop in loops))
    assert (program["ran"], program["loop"], program["steps"]) == ("whole", f"t.py:{line}", steps)


def test_a_step_is_a_request_where_another_process_does_the_work(product, tmp_path):
    client = """
        import subprocess, sys
        server = subprocess.Popen([sys.executable, "t.py"], stdin=-1, stdout=-1, bufsize=0)
        for _ in range(20):
            server.stdin.write(b"\\n"); server.stdout.readline()
        server.kill()
    """
    server = """
        while True: input(); model(); model(); print()
    """
    done, program = compare(product, tmp_path, server, "client.py", **{"client.py": client})
    assert (program["loop"], program["steps"]) == ("client.py:4", 20)
    assert done.measurement("program", "2.9.0")["trials"]["step"][0]["value"] > 0.004


def test_a_script_sees_what_python_gives_it_and_all_builds_draw_alike(product, tmp_path):
    source = """
        import os, random, sys
        assert __file__ == os.path.abspath("t.py") and __spec__ is __package__ is None
        assert sys.argv == ["t.py"] and sys.path[0] == os.getcwd() and __file__ not in sys.path
        print(random.random(), hash("a"))
    """
    done, _ = compare(product, tmp_path, source)
    printed = {done.measurement("program", build)["printed"] for build in ("2.8.0", "2.9.0")}
    assert len(printed) == 1 and done["program"]["ratio"], done.output
