"""A program of several ranks, in the tests' own torch."""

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
