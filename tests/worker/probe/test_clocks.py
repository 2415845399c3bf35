"""The timers, against a device whose behaviour is scripted."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from tests.support import scripted_torch as scripted
from torchtrend import phase
from torchtrend.worker.probe import clocks, failures, syncs


@pytest.fixture(autouse=True)
def scripted_time(monkeypatch):
    monkeypatch.setattr(clocks, "perf_counter", scripted.perf_counter)


def near(value):
    return pytest.approx(value, rel=0.02, abs=5e-6)


@pytest.mark.parametrize("calls", [1, 4, 7])
def test_a_block_makes_exactly_its_calls(calls):
    assert clocks.Clock().block(lambda: scripted.spend(0.002), calls)["seconds"] == near(0.002)


def test_a_cuda_block_waits_for_its_own_kernels_and_not_for_earlier_ones():
    scripted.launch(5.0)
    block = clocks.CudaClock(scripted).block(lambda: scripted.launch(0.001), 10)
    assert (block["seconds"], block["host_seconds"]) == (near(0.001), near(1e-6))


def test_device_time_is_taken_cold_and_without_the_flush():
    found = clocks.CudaClock(scripted).device_time(lambda: scripted.launch(1e-4, when_cold=3e-4), 5)
    assert found == {"seconds": near(3e-4), "phases": {}}


def test_waiting_shows_in_the_hosts_time_and_work_in_the_devices():
    def call():
        with phase("conv"):
            scripted.launch(1.4)
        with phase("index"):
            scripted.item()
            scripted.launch(5e-5)

    clock = clocks.CudaClock(scripted)
    assert clock.block(call, 2)["phases"] == {"conv": near(0), "index": near(1.4)}
    assert clock.device_time(call, 3)["phases"] == {"conv": near(1.4), "index": near(5e-5)}


def test_syncs_are_counted_by_line_and_the_detector_is_switched_off_again(monkeypatch):
    monkeypatch.setattr(syncs, "NOT_THE_USERS", (*syncs.NOT_THE_USERS, scripted.__file__))

    def call():
        for _ in range(20):
            scripted.item()

    ((line, count),) = syncs.by_line(call, scripted.cuda).items()
    assert line == f"test_clocks.py:{call.__code__.co_firstlineno + 2}: scripted.item()"
    assert (count, scripted.state.sync_mode) == (20, 0)


def test_waits_that_only_the_profiler_saw_are_counted_too():
    events = [SimpleNamespace(name=name) for name in ["cudaStreamSynchronize"] * 3 + ["aten::add"]]
    assert [one["count"] for one in syncs.with_unplaced(Counter({"a.py:1": 1}), events)] == [1, 2]


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        (lambda: torch.linalg.cholesky(torch.eye(2).half()), "unsupported"),
        (lambda: torch.fft.fft(torch.ones(4).bfloat16()), "unsupported"),
        (lambda: torch.nn.functional.op_of_the_future, "unsupported"),
        (lambda: torch.ones(1).op_of_the_future, "unsupported"),
        (lambda: __import__("torch.of_the_future"), "unsupported"),
        (lambda: torch.ones(2) @ torch.ones(3), "error"),
        (lambda: __import__("torchvision_of_the_future"), "error"),
        (lambda: [].mean(), "error"),
    ],
)
def test_a_missing_feature_is_told_from_an_error(call, verdict):
    with pytest.raises(Exception) as raised:
        call()
    assert failures.describe(raised.value)["verdict"] == verdict


@pytest.mark.parametrize(("waits", "seconds"), [([0, 0], 0.002), ([0, 1], 0.005)])
def test_time_off_the_core_is_the_calls_own_only_where_it_waited(monkeypatch, waits, seconds):
    monkeypatch.setattr(clocks, "_waits", iter(waits).__next__)
    monkeypatch.setattr(clocks, "monotonic", iter([0, 0.005]).__next__)
    monkeypatch.setattr(clocks, "thread_time", iter([0, 0.002]).__next__)
    assert clocks.Clock().own_seconds(lambda: scripted.spend(0.005), 1) == near(seconds)
