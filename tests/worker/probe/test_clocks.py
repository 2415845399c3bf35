"""The timers, against a device whose behaviour is scripted."""

import warnings
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import scripted_torch as scripted
from torchtrend import phase
from torchtrend.worker.probe import call_sites, clocks, profiles, syncs


@pytest.fixture(autouse=True)
def scripted_device(monkeypatch):
    for module in (clocks, profiles, syncs):
        monkeypatch.setattr(module, "torch", scripted)
    monkeypatch.setattr(clocks, "perf_counter", scripted.perf_counter)


def near(value):
    return pytest.approx(value, rel=0.02, abs=5e-6)


@pytest.mark.parametrize("calls", [1, 4, 7])
def test_a_block_makes_exactly_its_calls(calls):
    assert clocks.Clock().block(lambda: scripted.spend(0.002), calls)["seconds"] == near(0.002)


def test_a_cuda_block_waits_for_its_own_kernels_and_not_for_earlier_ones():
    scripted.launch(5.0)
    block = clocks.CudaClock().block(lambda: scripted.launch(0.001), 10)
    assert (block["seconds"], block["host_seconds"]) == (near(0.001), near(1e-6))


def test_device_time_is_taken_cold_and_without_the_flush():
    timing = clocks.CudaClock().time_on_device(lambda: scripted.launch(1e-4, when_cold=3e-4), 5)
    assert timing == {"seconds": near(3e-4), "ahead": True, "phases": {}}


def test_device_time_leaves_out_the_wait_for_launches():
    def call():
        for _ in range(10):
            with phase("all"):
                scripted.spend(1e-3)
                scripted.launch(1e-5)

    timing = clocks.CudaClock().time_on_device(call, 3)
    assert timing == {"seconds": near(1e-4), "ahead": True, "phases": {"all": near(1e-4)}}


def test_a_call_that_syncs_is_known_not_to_have_been_queued_ahead():
    assert not clocks.CudaClock().time_on_device(scripted.item, 3)["ahead"]


@pytest.fixture
def profile(monkeypatch):
    monkeypatch.setattr(profiles, "sleep", scripted.spend)
    monkeypatch.setattr(call_sites, "marking", nullcontext)
    monkeypatch.setattr(scripted.state, "losses", 0)
    return lambda call: profiles.profile_calls(call, 1, clocks.CudaClock(), "cuda")["ops"]


def test_the_profilers_own_work_is_no_op_and_has_no_kernels(profile):
    def call():
        scripted.op("aten::add", 1e-3, "add_kernel")
        scripted.op("Lazy Function Loading", 1e-3, "add_kernel")

    assert [row["op"] for row in profile(call)] == ["aten::add"]


def test_a_profile_that_lost_a_kernel_is_taken_again_and_at_last_refused(profile):
    call = partial(scripted.op, "aten::add", 1e-3, "add_kernel")
    scripted.state.losses = 4
    assert profile(call)[0]["kernels"] == {"add_kernel": near(1e-3)}
    scripted.state.losses = 6
    with pytest.raises(RuntimeError, match="lost 1 of the CUDA kernels"):
        profile(call)


def test_a_sync_is_not_charged_to_the_warnings_module_of_python_3_14():
    file = str(Path(warnings.__file__).with_name("_py_warnings.py"))
    inside = compile("line = syncs._current_user_line()", file, "exec")
    exec(inside, scope := {"syncs": syncs})
    assert scope["line"].startswith("test_clocks.py:")


def test_waiting_shows_in_the_hosts_time_and_work_in_the_devices():
    def call():
        with phase("conv"):
            scripted.launch(1.4)
        with phase("index"):
            scripted.item()
            scripted.launch(5e-5)

    clock = clocks.CudaClock()
    assert clock.block(call, 2)["phases"] == {"conv": near(0), "index": near(1.4)}
    assert clock.time_on_device(call, 3)["phases"] == {"conv": near(1.4), "index": near(5e-5)}


def test_syncs_are_counted_by_line_and_the_detector_is_switched_off_again(monkeypatch):
    monkeypatch.setattr(syncs, "LIBRARY_PATHS", (*syncs.LIBRARY_PATHS, scripted.__file__))

    def call():
        for _ in range(20):
            scripted.item()

    ((line, count),) = syncs.count_by_line(call).items()
    assert line == f"test_clocks.py:{call.__code__.co_firstlineno + 2}: scripted.item()"
    assert (count, scripted.state.sync_mode) == (20, 0)


def test_waits_that_only_the_profiler_saw_are_counted_too():
    events = [SimpleNamespace(name=name) for name in ["cudaStreamSynchronize"] * 3 + ["aten::add"]]
    assert [sync["count"] for sync in syncs.combine(Counter({"a.py:1": 1}), events)] == [1, 2]
    assert [sync["count"] for sync in syncs.combine(None, events)] == [3]


def test_syncs_are_unknown_only_without_both_the_detector_and_a_profile():
    assert (syncs.combine(None, []), syncs.combine(Counter(), [])) == (None, [])


@pytest.mark.parametrize(("waits", "seconds"), [([0, 0], 0.002), ([0, 1], 0.005)])
def test_time_off_the_core_is_the_calls_own_only_where_it_waited(monkeypatch, waits, seconds):
    monkeypatch.setattr(clocks, "_voluntary_switches", iter(waits).__next__)
    monkeypatch.setattr(clocks, "monotonic", iter([0, 0.005]).__next__)
    monkeypatch.setattr(clocks, "thread_time", iter([0, 0.002]).__next__)
    assert clocks.Clock().unpreempted_seconds(lambda: scripted.spend(0.005), 1) == near(seconds)
