"""Events of a card's profile, in the forms that torch's profiler gives them."""

from types import SimpleNamespace

from torchtrend import formatting
from torchtrend.model.causes import OpCause, OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.worker.probe.traces import Trace


def event(name, parent=None, id=0, **kernels):
    return SimpleNamespace(
        name=name,
        id=id,
        cpu_parent=parent,
        kernels=[SimpleNamespace(name=name, duration=time) for name, time in kernels.items()],
        time_range=SimpleNamespace(start=0, end=500),
        **dict.fromkeys(["thread", "sequence_nr", "self_cpu_time_total"], 0),
        input_shapes=[],
    )


def rows_of(host_events, device_events=()):
    trace = Trace()
    trace.host_events, trace.device_events = host_events, device_events
    return [(row["op"], row["calls"], row["kernels"]) for row in trace.op_times(1)]


def test_nccls_kernel_is_put_down_to_its_collective_which_the_cause_explains():
    op = event("c10d::allreduce_")
    details = event("record_param_comms", op, ncclDevKernel_AllReduce=2000)
    assert rows_of([op, details]) == [("c10d::allreduce_", 1, {"ncclDevKernel_AllReduce": 0.002})]
    causes = {"time": OpCause([OpChange(op.name, 0.001, 0.002, share=1.0)])}
    names = {"case": "c", "workload": "c", "baseline": "a", "candidate": "b"}
    cause = formatting.cause(Comparison(**names, threshold=0.05, causes=causes))
    assert cause.endswith("2.00 ms (a collective, so with any wait for slower ranks).")


def test_a_graphs_kernels_count_once_whether_or_not_an_op_replays_it():
    kernels = [event("gemm", id=7), event("gemm", id=8)]
    compiled = event("CompiledFunction", gemm=500)
    launches = [event("cudaGraphLaunch", id=7), compiled, event("cudaGraphLaunch", compiled, id=8)]
    assert rows_of(launches, kernels) == [
        ("CUDA graph", 1, {"gemm": 0.0005}),
        ("torch.compile's wrappers", 1, {"gemm": 0.0005}),
    ]
