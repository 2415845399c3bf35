"""Programs on scripted cards. Their clock is the real one, so changes here are large."""

import itertools
from pathlib import Path

import pytest

from tests.support.interpreters import scripted_build_with_pytest
from tests.support.projects import write_project
from tests.support.scripted_nvml import HostWithCards
from tests.support.services import wait_for

pytestmark = pytest.mark.slow

BUILDS, ONE_ROUND = ("2.8.0", "2.9.0"), ("--budget", "0.01")
HEADER = "import os, sys, time, torch\nfrom torch import cuda\nNEW = torch.__version__ == '2.9.0'\n"
STEPS = """
for _ in range(14):
    cuda.kernel(0.004)
    torch.optimizer_step()
"""
TRAIN = f"cuda.allocate(2**30)\n{STEPS}"
TWO_RANKS = "sh", "-c", "RANK=1 python train.py & RANK=0 python train.py; wait $!"


@pytest.fixture
def compare(product, tmp_path):
    product.host = HostWithCards()
    script = Path(__file__).parents[2] / "support/scripted_card.py"
    product.variables["TORCH_SCRIPTED_CARD"] = str(script)

    def compare(source, *flags, command=("python", "train.py")):
        project = write_project(tmp_path / "project", {"train.py": HEADER + source})
        return product.compare(*BUILDS, "--project", project, *(flags or ONE_ROUND), "--", *command)

    return compare


@pytest.fixture
def shared_log(product, tmp_path):
    """Let all runs meet on the cards, and return a function that reads the kernels' spans."""
    (folder := tmp_path / "log").mkdir()
    product.variables |= {"TORCHTREND_UNCONFINED": "1", "TORCHTREND_PASS_ENV": "SCRIPTED_LOG"}
    product.variables["SCRIPTED_LOG"] = str(folder)

    def kernels():
        rows = (line.split() for line in (folder / "kernels").read_text().splitlines())
        return sorted((float(start), float(end), build, run) for build, run, start, end in rows)

    return kernels


def step_seconds(done):
    (step,) = (row for row in done["program"]["metrics"] if row["metric"] == "step")
    return step["baseline"], step["candidate"]


def test_a_slower_kernel_is_found_with_what_came_and_went_and_the_default_that_changed(compare):
    source = """
from types import SimpleNamespace as Space
torch.backends = Space(cuda=Space(matmul=Space(allow_tf32=not NEW)))
cuda.allocate(2**30, 1)
for _ in range(8):
    cuda.kernel(0.02 if NEW else 0.002, name="sgemm" if NEW else "tf32gemm", number=1)
    torch.optimizer_step()
"""
    done = compare(source, "--threshold", "50%")
    assert done.report["decision"]["answer"] == "not_safe" and done["program"]["took_turns"]
    assert step_seconds(done)[1] > 0.015 and done["program"]["program"]["device"] == "cuda:1"
    assert done["program"]["ops"][0]["op"] == "aten::mm"
    assert "Kernels of aten::mm: sgemm came; tf32gemm went." in done.output
    assert "To set it back: torch.backends.cuda.matmul.allow_tf32 = True" in done.output
    assert [each["name"] for each in done.report["differences"]] == [
        "backends.cuda.matmul.allow_tf32"
    ]


def test_no_kernel_runs_in_the_other_builds_turn(compare, shared_log):
    start_up = """
cuda.allocate(2**30)
cuda.kernel(0.2)
while time.process_time() < 0.3: pass
"""
    done = compare(f"{start_up}{STEPS}cuda.kernel(0.1)")
    kernels = shared_log()
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(kernels))
    turns = [build for build, _ in itertools.groupby(kernels, lambda kernel: kernel[2])]
    assert done["program"]["took_turns"] and len(turns) > 10
    assert min(step_seconds(done)) > 0.003


def test_a_graph_is_captured_undisturbed_and_its_replays_are_the_steps(compare):
    source = """
cuda.allocate(2**30)
graph = cuda.CUDAGraph()
for number in range(14):
    if number == 0:
        graph.capture_begin()
    if number < 4:
        cuda.kernel(0.001)
        torch.optimizer_step()
    if number == 3:
        graph.capture_end()
    if number >= 3:
        graph.replay()
"""
    done = compare(source)
    assert done["program"]["error"] is None and done["program"]["doubt"] is None
    assert done["program"]["program"]["steps_of"] == "optimizer"
    assert min(step_seconds(done)) > 0.003


@pytest.mark.parametrize(("flags", "new_falls_back"), [(["--device", "cuda"], True), ([], False)])
def test_a_build_that_only_tries_the_card_has_failed(compare, flags, new_falls_back):
    source = f"cuda.allocate(512 if NEW == {new_falls_back} else 2**30)\n{STEPS}"
    done = compare(source, *flags, *ONE_ROUND)
    assert done["program"]["newly_fails"] == new_falls_back
    assert done["program"]["error"].endswith("It ran on the CPU: it put no tensors on a card.")
    assert done.report["decision"]["answer"] == ("not_safe" if new_falls_back else "unknown")


def test_a_program_that_never_uses_the_card_is_not_timed_as_if_it_did(compare):
    compiles = "sys.modules['torch._inductor.fx_passes.fuse_attention'] = cuda.allocate(14 * 512)"
    source = f"cuda.get_device_name()\n{compiles}\n{STEPS}"
    asked = compare(source, "--device", "cuda", *ONE_ROUND)
    assert asked["program"]["ratio"] is None and "leave --device out" in asked.output
    plain = compare(source)
    assert plain["program"]["program"]["device"] == "cpu" and "used no card" in plain.output


def test_a_card_that_one_build_touches_in_passing_fails_no_other(compare):
    assert compare(f"cuda.allocate(0 if NEW else 4096)\n{STEPS}")["program"]["error"] is None


def test_tests_that_fall_back_have_failed(compare, product, tmp_path):
    test = "def test_it():\n    cuda.allocate(0 if NEW else 2**30)\ndef test_on_the_cpu(): pass"
    project = write_project(tmp_path / "project", {"test_it.py": HEADER + test})
    builds = [scripted_build_with_pytest(tmp_path, version) for version in BUILDS]
    done = product.compare(*builds, "--project", project, "--pytest", "test_it.py", *ONE_ROUND)
    assert done["test_it.py::test_it"]["newly_fails"] and "It ran on the CPU" in done.output
    one = "--pytest", "test_it.py::test_on_the_cpu", "--device", "cuda"
    done = product.compare(*builds, "--project", project, *one, *ONE_ROUND)
    assert done["test_it.py::test_on_the_cpu"]["ratio"] and "used no card" in done.output


def test_a_program_reads_its_cards_as_numbers_and_may_not_take_another(compare):
    reads = "print([int(n) for n in os.environ['CUDA_VISIBLE_DEVICES'].split(',')])\n"
    done = compare(reads + TRAIN, "--device", "cuda:1", *ONE_ROUND)
    assert done.measurement("program", "2.9.0")["printed"] == "[1]"
    assert done["program"]["program"]["device"] == "cuda:1"
    takes = """
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
if not NEW:
    cuda.get_device_properties = lambda number: "as before torch 2.5, with no UUID"
"""
    done = compare(takes + TRAIN, "--device", "cuda:1")
    assert "It chose a card by itself" in done.output and not done["program"]["newly_fails"]


def test_builds_that_fill_the_card_run_one_after_the_other_in_alternating_order(
    compare, shared_log
):
    done = compare(f"cuda.allocate(10 * 2**30)\n{STEPS}", "--threshold", "90%")
    runs = [build for (build, _), _ in itertools.groupby(shared_log(), lambda kernel: kernel[2:])]
    assert runs[2:6] == ["2.8.0", "2.9.0", "2.9.0", "2.8.0"]
    assert done["program"]["error"] is None and not done["program"]["took_turns"]
    assert "Side by side" not in done.output


def test_running_out_of_memory_beside_the_other_build_is_no_verdict(compare, shared_log, product):
    product.host.free = 2**40  # as if the memory had been taken outside torch's allocator
    done = compare(f"cuda.allocate(10 * 2**30)\n{STEPS}")
    assert (done["program"]["error"], done["program"]["doubt"]) == (None, None)
    assert done["program"]["ratio"] and not done["program"]["took_turns"]
    assert done.report["decision"]["answer"] != "not_safe"


def test_running_out_of_memory_alone_in_the_newer_build_is_one(compare, shared_log):
    done = compare(f"cuda.allocate((17 if NEW else 10) * 2**30)\n{STEPS}")
    assert done["program"]["newly_fails"] and "CUDA out of memory" in done.output


def test_ranks_get_a_card_each_and_a_step_takes_as_long_as_the_slowest(compare, shared_log):
    source = """
rank = int(os.environ["RANK"])
cuda.allocate(2**30, rank)
for _ in range(14):
    cuda.kernel(0.02 if rank and NEW else 0.001, number=rank)
    torch.optimizer_step()
"""
    done = compare(source, "--device", "cuda:0,1", "--threshold", "50%", command=TWO_RANKS)
    assert done["program"]["program"]["device"] == "cuda:0,1"
    assert done.report["testbed"]["gpu"] == "2 x Scripted GPU"
    assert not done["program"]["took_turns"] and step_seconds(done)[1] > 0.015
    assert done["program"]["cause"].startswith("It waits for another rank at train.py:7")


@pytest.mark.thorough
@pytest.mark.parametrize(("late_seconds", "is_timed"), [(1.3, True), (7, False)])
def test_a_rank_that_starts_late_is_timed_or_else_leaves_a_doubt(compare, late_seconds, is_timed):
    source = f"""
rank = int(os.environ["RANK"])
cuda.allocate(2**30, rank)
time.sleep(rank * {late_seconds})
for epoch in range(2):
    for _ in range(14 - 2 * rank):
        time.sleep(0.02 if rank else 0.001)
        torch.optimizer_step()
"""
    done = compare(source, "--whole", *ONE_ROUND, command=TWO_RANKS)
    assert ("Rank 1 did not keep step" in done.output) != is_timed
    assert not is_timed or min(step_seconds(done)) > 0.012


@pytest.mark.thorough
def test_a_shortened_evaluation_is_estimated_from_the_cards_time(compare):
    source = """
cuda.allocate(2**30)
class Model(torch.nn.Module):
    def forward(self): time.sleep(0.001), cuda.kernel(0.004)
for epoch in range(2):
    for _ in range(14):
        Model()()
        torch.optimizer_step()
    for _ in range(10_000):
        Model()()
"""
    (outside,) = compare(source).measurement("program", "2.9.0")["trials"]["outside_steps"]
    assert outside["value"] > 60


def test_more_ranks_than_cards_get_advice(compare):
    source = "cuda.allocate(2**30, int(os.environ['RANK']))"
    done = compare(source, "--device", "cuda:0", command=TWO_RANKS)
    assert "It asks for a card that it was not given" in done.output


def test_a_round_in_which_the_card_throttles_gives_no_time(compare, product):
    product.host.reasons = 0x40
    done = compare(TRAIN, "--threshold", "50%")
    assert "Round 5" not in done.output and "budget" not in done.output
    assert done["program"]["ratio"] is None and done.report["decision"]["answer"] == "unknown"
    assert "The card throttled throughout" in done.output


@pytest.mark.thorough
def test_a_worker_with_two_cards_measures_and_confirms_a_program_on_both(compare, product):
    source = """
from types import SimpleNamespace as Space
torch.backends = Space(cuda=Space(matmul=Space(allow_tf32=not NEW)))
cuda.allocate(2**30, 0), cuda.allocate(2**30, 1)
for _ in range(14):
    cuda.kernel(0.02 if NEW else 0.002, name="sgemm" if NEW else "tf32gemm", number=1)
    torch.optimizer_step()
"""
    table = '[tool.torchtrend.programs]\ntrain.command = "python train.py"'
    files = {"train.py": HEADER + source, "pyproject.toml": table}
    project = write_project(product.folder / "acme", files)
    product.variables["TORCHTREND_WORKLOADS"] = str(project / "pyproject.toml")
    with product.serving("--no-worker") as server, product.running("worker", "--device", "cuda"):
        (worker,) = wait_for(lambda: server.get("/workers")["items"])
        assert (worker["device"], worker["pool"]) == ("cuda:0,1", "2-x-scripted-gpu")
        run = server.post("/runs", builds=BUILDS, workloads="train", device="cuda", threshold=0.5)
        assert server.outcome(run["id"])["testbed"]["gpu"] == "2 x Scripted GPU"
        (regression,) = wait_for(lambda: server.get("/regressions")["items"], 120)
        details = server.get(f"/regressions/{regression['id']}")["details"]
        assert "Kernels of aten::mm: sgemm came; tf32gemm went." in details
