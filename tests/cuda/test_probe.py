"""The probe's CUDA side, on a real card. It imports nothing that a bare GPU host lacks."""

import os

import pytest
import torch

from torchtrend.worker.probe import failures
from torchtrend.worker.probe.commands import Commands

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
if torch.cuda.is_available():  # as in a first pass, and before any test's first matmul
    os.environ["TORCH_CUBLAS_WORKSPACE_CACHE"] = "1"

WORKLOADS = """
import torch
from torchtrend import phase, workload

@workload()
def waits(device):
    x = torch.randn(4096, 4096, device=device)
    def call(read):
        with phase("matmul"):
            y = x @ x
        with phase("read"):
            if read:
                y[0, 0].item()
        return y
    return {"reads": lambda: call(True), "flows": lambda: call(False)}

@workload()
def launch_bound(device):
    x = torch.ones(8, device=device)
    def call():
        for _ in range(50):
            sum(range(10_000))
            x.mul_(1)
    return call

@workload()
def too_large(device):
    return lambda: torch.empty(2**50, device=device)
"""


@pytest.fixture
def probe():
    commands = Commands("cuda", torch.get_num_threads())
    yield commands
    assert commands.clear()


@pytest.fixture
def case(tmp_path):
    (tmp_path / "w.py").write_text(WORKLOADS)
    return lambda name: {"source": str(tmp_path / "w.py"), "workload": name, "params": {}}


def test_a_sync_is_counted_once_with_its_line(probe, case):
    probe.first_pass(case("waits"), "reads", False)
    assert probe.on_device("reads")["syncs"] == [{"line": "w.py:13: y[0, 0].item()", "count": 1}]


def test_a_call_with_no_sync_has_none_and_its_peak_is_its_result(probe, case):
    survey = probe.first_pass(case("waits"), "flows", False)["survey"]
    assert (probe.on_device("flows")["syncs"], survey["peak_bytes"]) == ([], 4096 * 4096 * 4)


def test_the_cards_peak_is_read_and_nothing_piles_up_on_it(probe, case):
    trial = probe.first_pass(case("waits"), "flows", False, True)["trial"]
    start, once, twice = (sizes["device"] for sizes in trial["in_use"])
    assert trial["peak"]["device"] >= once + 4096 * 4096 * 4 and start < once == twice


def test_the_wait_is_the_hosts_and_the_work_the_devices(probe, case):
    probe.set_up(case("waits"), 0)
    probe.warm_up("reads", 0.01)
    on_host, on_device = (
        probe.blocks("reads", 5, 1)[0]["phases"],
        probe.device_time("reads", 5)["phases"],
    )
    assert on_host["read"] > on_host["matmul"] and on_device["matmul"] > on_device["read"]


def test_a_profile_names_the_kernels_of_an_op(probe, case):
    probe.set_up(case("waits"), 0)
    rows = probe.profile("flows", 2)["ops"]
    assert {row["op"] for row in rows if row["kernels"]} == {"aten::mm"}


def test_a_launch_bound_call_is_queued_whole_before_the_device_begins(probe, case):
    probe.set_up(case("launch_bound"), 0)
    probe.warm_up(None, 0.01)
    on_device, block = probe.device_time(None, 9), probe.blocks(None, 5, 1)[0]
    assert on_device["ahead"] and on_device["seconds"] < block["host_seconds"] / 2
    assert 0 < probe.on_device(None)["kernel_seconds"] < block["host_seconds"] / 2


def test_running_out_of_memory_is_an_error_that_spoils_nothing(probe, case):
    with pytest.raises(RuntimeError) as raised:
        probe.first_pass(case("too_large"), None, False)
    described = failures.describe(raised.value)
    assert described["verdict"] == "error" and "out of memory" in described["reason"]
