"""Ranks, graphs and extensions, in the tests' own torch."""

from pathlib import Path

import pytest

from tests.support.product import real_torch
from tests.support.projects import snapshot, write_project
from tests.support.services import free_port

pytestmark = pytest.mark.slow

RANKS = """
import os, torch

def run(rank):
    torch.distributed.init_process_group("gloo", rank=rank, world_size=2)
    for batch in torch.utils.data.DataLoader(torch.randn(24, 4), batch_size=2):
        torch.distributed.all_reduce(batch)
    torch.save(batch, "big.pt")
    torch.distributed.barrier()
    os._exit(0)

os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="{port}")
torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
"""


@pytest.mark.thorough
def test_two_ranks_take_turns_with_two_others_on_one_fixed_port(product, tmp_path):
    project = write_project(
        tmp_path / "acme", {"ddp.py": RANKS.format(port=free_port()), "big.pt": "x" * 9 * 2**20}
    )
    before, product.variables["TORCHTREND_OVERLAY"] = snapshot(project), "0"
    sides = [real_torch(tmp_path, side) for side in "ab"]
    done = product.compare(*sides, "--project", project, "--budget", "0.01", "--", "ddp.py")
    comparison = done["program"]
    assert comparison["took_turns"] and comparison["ratio"] and snapshot(project) == before, (
        done.output
    )
    assert (comparison["program"]["steps_of"], comparison["program"]["steps"]) == ("loader", 12)
    assert done.measurement("program", "b")["trials"]["step"]


GRAPH = """
import os, torch
from emulated_graph import Graph
model, x, graph = torch.nn.Linear(8, 8), torch.zeros(4, 8), Graph()
limit = torch.tensor(9.0)
graph.capture_begin()
model(x).clamp(max=limit).square().mean().backward()
graph.capture_end()
for step in range(1, 21):
    x.copy_(torch.randn(4, 8))
    limit.fill_(0.1 if step > 9 and os.environ["SIDE"] == "b" else 9)
    graph.replay()
"""
UNEVEN_RANKS = """
import datetime, os, time, torch
torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=100))
group = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
is_first_run = '"is_first": true' in open(os.environ["TORCHTREND_RUN"] + "/plan.json").read()
assert (group.options._timeout.total_seconds() == 100) == is_first_run
is_slow = os.environ["SIDE"] == "b" and torch.distributed.get_rank() == 1
for batch in torch.utils.data.DataLoader(torch.randn(24, 4)):
    time.sleep(0.02 if is_slow else 0.001)
torch.distributed.barrier()
"""
EXTENSION = """
import os, torch.utils.cpp_extension as extension
source = f"int side() {{ return {ord(os.environ['SIDE'])}; }}"
file = extension._get_build_directory("mine", False) + "/mine.cpp"
if not os.path.exists(file):
    open(file, "w").write(source)
    assert '"is_first": true' in open(os.environ["TORCHTREND_RUN"] + "/plan.json").read()
assert open(file).read() == source
"""


def one_round(product, tmp_path, files, *command):
    project, sides = write_project(tmp_path / "acme", files), "ab"
    builds = [real_torch(tmp_path, side) for side in sides]
    return product.compare(*builds, "--project", project, "--budget", "0.01", *command)


@pytest.mark.thorough
def test_what_a_graph_computes_is_checked_at_each_replay(product, tmp_path):
    emulation = (Path(__file__).parents[2] / "support/emulated_graph.py").read_text()
    files = {"train.py": GRAPH, "emulated_graph.py": emulation}
    done = one_round(product, tmp_path, files, "--", "train.py")
    results = done["program"]["results"]
    assert (results["verdict"], results["what"], results["step"]) == ("changed", "loss", 10)
    assert done["program"]["program"]["steps_of"] == "module Linear"


@pytest.mark.thorough
def test_the_slowest_rank_is_timed_and_our_pauses_time_out_no_collective(product, tmp_path):
    command = "--whole", "--no-results", "--", "torchrun", "--nproc-per-node", "2", "train.py"
    done = one_round(product, tmp_path, {"train.py": UNEVEN_RANKS}, *command)
    assert done["program"]["error"] is None
    assert done.measurement("program", "b")["trials"]["step"][0]["value"] > 0.015


@pytest.mark.thorough
@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_each_build_compiles_its_extensions_once_and_for_itself(product, tmp_path, flags):
    product.variables["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "of the user")
    done = one_round(product, tmp_path, {"x.py": EXTENSION}, *flags, "--no-results", "--", "x.py")
    assert (done["program"]["error"], done["program"]["doubt"]) == (None, None)
    assert done["program"]["ratio"] and not (tmp_path / "of the user").exists()
