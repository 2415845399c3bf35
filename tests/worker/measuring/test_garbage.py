"""Calls that leave memory in reference cycles, on a scripted card, against a plain loop."""

import subprocess
import sys
from functools import partial

import pytest

from tests.support.product import write_workloads
from tests.support.scripted_nvml import ScriptedNvml
from torchtrend.catalog import list_catalog
from torchtrend.model.options import Options
from torchtrend.store.database import open_database
from torchtrend.worker import machine
from torchtrend.worker.gpu import Card
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.subjects.workloads import watch

pytestmark = pytest.mark.slow

SIZE_BYTES, CALLS = 2**19, 300
# Each node is in use until the next call, so some live through a collection and grow old.
NODES = f"""
class Node:
    live = most = 0
    last = None

    def __init__(self, in_cycle):
        self.data, self.parts = b"x" * {SIZE_BYTES}, [[] for _ in range(100)]
        self.cycle = self if in_cycle else None
        Node.live += 1
        Node.most, Node.last = max(Node.most, Node.live), self
        assert Node.live < 80, "garbage piles up while the collector is off"

    def __del__(self):
        type(self).live -= 1
"""
PLAIN_LOOP = f"""
imported = [[] for _ in range(200_000)]
import gc
gc.collect()
for _ in range({CALLS}):
    Node(True)
print(Node.most)
"""
WORKLOADS = f"""
torch.cuda.memory_allocated = lambda: Node.live * {SIZE_BYTES}
torch.cuda.max_memory_allocated = lambda: Node.most * {SIZE_BYTES}
torch.cuda.reset_peak_memory_stats = lambda: setattr(Node, "most", Node.live)

@workload(params={{"since": ["2.8.0", "2.9.0"]}})
def cycles(device, since):
    def call():
        Node(torch.__version__ >= since)
        torch.launch(0.0101)
    return call
"""


def test_garbage_is_the_peak_of_a_plain_loop_and_no_leak(
    tmp_path, monkeypatch, scripted_index, scripted_envs
):
    plain_bytes = SIZE_BYTES * int(
        subprocess.check_output([sys.executable, "-c", NODES + PLAIN_LOOP])
    )
    monkeypatch.setattr(watch, "PLAIN_LOOP_CALLS", CALLS)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "Card", partial(Card, nvml=ScriptedNvml()))
    settings = scripted_index.settings(tmp_path, envs=scripted_envs, lanes=1)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", NODES + WORKLOADS)], built_in=False)
    worker = LocalWorker(settings, open_database(settings), Options(device="cuda:1"), len)
    report = worker.compare(catalog, ["2.8.0", "2.9.0"], ["all"])
    equal, planted = sorted(report.comparisons, key=lambda row: row.case)
    assert (equal.failure, planted.failure) == (None, None)
    assert not equal.worse_changes
    assert {change.metric for change in planted.worse_changes} == {"peak_memory", "device_memory"}
    for change in planted.worse_changes:
        assert change.candidate == pytest.approx(plain_bytes, rel=0.15)
        assert equal.changes[change.metric].verdict == "same"
