"""Stands in for torch inside a probe: it starts at once, and its clocks follow a script.

A workload says what a call costs with `torch.spend(seconds)` on the host, or with
`torch.launch(seconds)` on a device that works through a queue as a GPU does. Verdicts are exact.
"""

import contextlib
import itertools
import os
import runpy
import sys
import time
import warnings
from types import SimpleNamespace

__version__ = "0.0.0"
version = SimpleNamespace(git_version="0" * 40, cuda="12.6")
__config__ = SimpleNamespace(show=lambda: "PyTorch built with:\n  - a script\n")
int32 = "int32"
FLUSH_SECONDS, HERTZ = 1e-4, 2e9

state = SimpleNamespace(host=0.0, device=0.0, sync_mode=0, spoilt=False, cold=False, events=None)
state.losses = 0  # so many of the next kernels are missing from a profile
_ids, _importer = itertools.count(1), os.getpid()


def perf_counter():
    state.host += 1e-10
    return state.host


if __name__ == "torch":
    time.perf_counter = perf_counter
    time.thread_time = time.monotonic  # or a busy machine's time would be taken off the script's


def spend(seconds):
    state.host += seconds


def launch(seconds, when_cold=None):
    spend(1e-6)
    seconds = when_cold if state.cold and when_cold else seconds
    state.device, state.cold = max(state.device, state.host) + seconds, False


def op(name, seconds, kernel=None):
    """What the profiler sees: work on the host, or with a `kernel`, on the device."""
    with _record(name, [SimpleNamespace(name=kernel, duration=seconds * 1e6)] * bool(kernel)):
        _launch_recorded(kernel, seconds) if kernel else spend(seconds)


def _launch_recorded(kernel, seconds):
    with _record("cudaLaunchKernel"):
        launch(seconds)
    if state.events is not None and state.losses:
        state.losses -= 1
    elif state.events is not None:
        span = SimpleNamespace(start=(state.device - seconds) * 1e6, end=state.device * 1e6)
        on_device = {"device_type": SimpleNamespace(name="CUDA"), "time_range": span}
        state.events.append(SimpleNamespace(name=kernel, id=state.events[-1].id, **on_device))


@contextlib.contextmanager
def _record(name, kernels=()):
    start = state.host
    yield
    if state.events is not None:
        state.events.append(
            SimpleNamespace(
                name=name,
                id=next(_ids),
                device_type=SimpleNamespace(name="CPU"),
                time_range=SimpleNamespace(start=start * 1e6, end=state.host * 1e6),
                thread=1,
                sequence_nr=-1,
                self_cpu_time_total=(state.host - start) * 1e6,
                input_shapes=[[8, 8], []],
                cpu_parent=None,
                kernels=kernels,
            )
        )


@contextlib.contextmanager
def _profile(**options):
    state.events = events = []
    yield SimpleNamespace(events=lambda: events, function_events=events)
    state.events = None


def item():
    if state.sync_mode:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
    _synchronize()


def device_side_assert():
    state.spoilt = True


def _synchronize():
    if state.spoilt:
        raise RuntimeError("CUDA error: device-side assert triggered")
    state.host = max(state.host, state.device)


def _flush():
    launch(FLUSH_SECONDS)
    state.cold = True


class _Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = max(state.device, state.host)

    def query(self):
        return self.at <= state.host

    def elapsed_time(self, end):
        assert end.at <= state.host, "the event has not happened yet"
        return (end.at - self.at) * 1e3


class Tensor:
    pass


def _nothing(*arguments):
    pass


def _in_bad_fork():
    return __version__ == "1.12.0" and os.getpid() != _importer


def ones(*shape, device):
    if _in_bad_fork():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    if __version__.startswith("1.13"):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    return SimpleNamespace(add_=lambda value: SimpleNamespace(item=_nothing))


def empty(*shape, dtype, device):
    return SimpleNamespace(zero_=_flush)


def get_rng_state():
    return SimpleNamespace(tolist=list)


_threads = []


def set_num_threads(threads):
    _threads[:] = [threads]
    if heap := sys.modules.get("torchtrend.worker.probe.heap"):
        heap.HEADROOM_BYTES = 0  # it is for tensors, and would take a fifth of a scripted run


def get_num_threads():
    return _threads[0] if _threads else int(os.environ.get("OMP_NUM_THREADS", 1))


manual_seed = save = set_flush_denormal = _nothing
profiler = SimpleNamespace(
    profile=_profile, record_function=_record, ProfilerActivity=SimpleNamespace(CPU=0, CUDA=1)
)
autograd = SimpleNamespace(profiler=profiler)
no_grad = contextlib.nullcontext
cuda = SimpleNamespace(
    is_available=lambda: bool(os.environ.get("CUDA_VISIBLE_DEVICES")),
    synchronize=_synchronize,
    Event=_Event,
    _sleep=lambda cycles: launch(cycles / HERTZ),
    _is_in_bad_fork=_in_bad_fork,
    empty_cache=_nothing,
    reset_peak_memory_stats=_nothing,
    memory_allocated=lambda: 1000,
    max_memory_allocated=lambda: 5000,
    max_memory_reserved=lambda: 2**20,
    get_rng_state=get_rng_state,
    get_device_name=lambda: "Scripted GPU",
    get_arch_list=lambda: ["sm_37"],
    get_sync_debug_mode=lambda: state.sync_mode,
    set_sync_debug_mode=lambda mode: setattr(state, "sync_mode", mode),
)


class _Module:
    def __init__(self):
        pass

    def __setstate__(self, state):
        vars(self).update(state)

    def train(self, mode=True):
        return self

    def __call__(self, *arguments):
        return self.forward(*arguments)


class _BaseDataLoaderIter:
    def __init__(self, batches):
        self._batches, self._num_yielded = iter(batches), 0

    def __iter__(self):
        return self

    def __next__(self):
        self._num_yielded += 1
        return next(self._batches)


def optimizer_step():
    for hook in _step_hooks:
        hook(_Module, (), {})


# What a program's steps are found by. A program is timed by the real clock.
_step_hooks = []
nn = SimpleNamespace(Module=_Module)
distributed = SimpleNamespace(is_available=bool)
utils = SimpleNamespace(
    data=SimpleNamespace(DataLoader=_BaseDataLoaderIter, get_worker_info=_nothing)
)
_utils = None
if __name__ == "torch":
    sys.modules["torch.optim.optimizer"] = SimpleNamespace(
        register_optimizer_step_post_hook=_step_hooks.append
    )
    sys.modules["torch.utils.data.dataloader"] = SimpleNamespace(
        _BaseDataLoaderIter=_BaseDataLoaderIter
    )
    if "TORCHTREND_RUN" in os.environ and (script := os.environ.get("TORCH_SCRIPTED_CARD")):
        runpy.run_path(script)
