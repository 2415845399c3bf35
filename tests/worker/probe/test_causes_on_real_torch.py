"""Call sites, recorded calls and rewrites, with the tests' own torch in this process."""

import json

import pytest
import torch
from torch import nn

from torchtrend.exports.minimal import program
from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options
from torchtrend.worker.probe import kernels, op_calls, profiles, remedy, traces
from torchtrend.worker.probe.clocks import Clock


class Wave(nn.Module):
    def forward(self, x):
        y = x.sinh()  # first
        return y / x.abs()  # second


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(4, 4), Wave())

    def forward(self, x):
        return self.blocks(x).sum()  # third


def line(name):
    with open(__file__) as file:  # noqa: PTH123
        number = next(n for n, text in enumerate(file, 1) if text.endswith(f"# {name}\n"))
    return f"test_causes_on_real_torch.py:{number}"


def test_each_op_has_its_line_and_module_and_a_backward_op_those_of_its_forward_op():
    net, x = Net(), torch.randn(3, 4)
    ops = profiles.profile_calls(lambda: net(x).backward(), 2, Clock(), "cpu")["ops"]

    def sites(op, backward=False):
        rows = (row for row in ops if row["op"] == op and row["backward"] == backward)
        return {(row["source"].rpartition("/")[2], row["module"]) for row in rows}

    assert sites("aten::sinh") == {(line("first"), "Net.blocks.1")}
    assert sites("aten::abs") == {(line("second"), "Net.blocks.1")}
    assert sites("aten::addmm") == {(line("third"), "Net.blocks.0")}
    assert sites("aten::sum") == {(line("third"), "Net")}
    assert sites("aten::cosh", backward=True) == {(line("first"), "Net.blocks.1")}
    assert sites("aten::mm", backward=True) == {(line("third"), "Net.blocks.0")}


TABLE, IDS = torch.randn(50, 8), torch.randint(50, (40,))
CALLS = {
    "aten::sinh": lambda: torch.randn(6, 9, dtype=torch.complex64).t()[::2].sinh(),
    "aten::bernoulli_": lambda: nn.functional.dropout(torch.ones(9, 9), 0.25),
    "aten::index": lambda: TABLE[IDS],
    "aten::cat": lambda: torch.cat([TABLE, TABLE.half().float()], 1),
    "aten::masked_fill_": lambda: TABLE.masked_fill(TABLE > 0, float("-inf")),
    "aten::_embedding_bag_forward_only": lambda: nn.functional.embedding_bag(
        IDS, TABLE, torch.arange(0, 40, 5)
    ),
    "aten::gelu_backward": lambda: (
        nn.functional.gelu(TABLE.clone().requires_grad_(), approximate="tanh").sum().backward()
    ),
}


def shapes_in(call, op):
    events = profiles.trace_calls(call, 1, Clock(), "cpu").host_events
    return [traces.input_shapes(event) for event in events if event.name == op]


@pytest.mark.parametrize("op", CALLS)
def test_a_recorded_call_runs_the_same_op_on_the_same_shapes(op):
    (shapes,) = shapes_in(CALLS[op], op)
    stop = op_calls.start_recording("cpu", op, shapes)
    CALLS[op]()
    call, scope = stop(1)[0], {"torch": torch}
    exec("\n".join(call["setup"]), scope)
    assert shapes_in(lambda: eval(call["statement"], scope), op) == [shapes]
    if op == "aten::sinh":
        assert (scope["x"].stride(), scope["x"].dtype) == ((2, 9), torch.complex64)


@pytest.mark.parametrize("op", ["sinh", "sinh_"])
def test_a_rewrite_converts_that_op_alone_and_gives_the_result_back_as_it_was(op, monkeypatch):
    order = {
        "op": f"aten::{op}",
        "overload": "default",
        "dtype": "float32",
        "to": {"dtype": "float64"},
    }
    monkeypatch.setenv(remedy.REMEDY_VARIABLE, json.dumps(order))
    remedy.apply()
    try:
        assert len(shapes_in(lambda: getattr(TABLE.clone(), op)(), "aten::to")) >= 1
        assert shapes_in(lambda: getattr(TABLE.double(), op)().cosh(), "aten::to") == ["[50, 8]"]
        result = getattr(TABLE.clone(), op)()
    finally:
        kernels._libraries.popitem()[1]._destroy()
    assert torch.equal(result, TABLE.double().sinh().float())


def test_a_rewrite_leaves_indices_their_dtype(monkeypatch):
    order = {"op": "aten::sort", "overload": "default", "dtype": "uint8", "to": {"dtype": "int64"}}
    monkeypatch.setenv(remedy.REMEDY_VARIABLE, json.dumps(order))
    remedy.apply()
    try:
        values, indices = torch.ops.aten.sort.default(torch.zeros(1000, dtype=torch.uint8))
    finally:
        kernels._libraries.popitem()[1]._destroy()
    assert (values.dtype, indices.max().item()) == (torch.uint8, 999)


def test_the_exported_program_runs_and_leaves_its_inputs_as_they_were():
    stop = op_calls.start_recording("cpu", "aten::clamp_", "")
    (TABLE + 9).masked_fill(TABLE > 1, float("inf")).clamp_(min=TABLE - 1, max=TABLE + 1)
    text = program(OpCall(**stop(1)[0]), Options(threads=torch.get_num_threads()))
    exec(text.replace("timer.autorange()", "1, 0"), scope := {})
    assert scope["x"].min() > 4
