"""Call sites and recorded calls, with the tests' own torch in this process."""

import pytest
import torch
from torch import nn

from torchtrend.exports.minimal import program
from torchtrend.model.options import Options
from torchtrend.worker.measuring.subject import read_op_calls
from torchtrend.worker.probe import kernels, op_recorder, profiles, traces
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
    stop = op_recorder.start_recording("cpu", op, shapes)
    CALLS[op]()
    call, scope = stop(1)[0], {"torch": torch}
    exec("\n".join(call["setup"]), scope)
    assert shapes_in(lambda: eval(call["statement"], scope), op) == [shapes]
    if op == "aten::sinh":
        assert (scope["x"].stride(), scope["x"].dtype) == ((2, 9), torch.complex64)


def test_the_exported_program_runs_and_leaves_its_inputs_as_they_were():
    stop = op_recorder.start_recording("cpu", "aten::clamp_", "")
    (TABLE + 9).masked_fill(TABLE > 1, float("inf")).clamp_(min=TABLE - 1, max=TABLE + 1)
    text = program(read_op_calls(stop(1))[0], Options(threads=torch.get_num_threads()))
    exec(text.replace("timer.autorange()[0]", "1"), scope := {})
    assert scope["x"].min() > 4


def recorded(call, op, **request):
    stop = op_recorder.start_recording("cpu", op, "", **request)
    call()
    return read_op_calls(stop(1))


def inputs_of(call):
    exec("\n".join(call.setup), scope := {"torch": torch})
    return scope


def test_a_reproducer_has_the_spread_the_ties_and_the_order_of_the_real_values():
    def like(x):
        return inputs_of(recorded(x.cosh, "aten::cosh")[0])["x"]

    torch.manual_seed(0)
    bell = 16 * torch.randn(256, 256)
    assert like(bell).std().item() == pytest.approx(16, rel=0.05)  # uniform values would have 40
    assert like(torch.rand(256, 256)).std().item() == pytest.approx(0.29, rel=0.05)
    assert len(like(torch.randint(8, (256, 256)).float()).unique()) == 8
    assert (like(bell.sort().values).diff() >= 0).all()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_call_on_a_sparse_matrix_is_recorded(layout):
    matrix = torch.eye(50).to_sparse(layout=layout)
    call = recorded(lambda: torch.mm(matrix, TABLE), "aten::mm")[0]
    scope = inputs_of(call)
    assert (scope["x"].layout, eval(call.statement, scope).shape) == (layout, TABLE.shape)


def test_the_composite_around_an_op_is_recorded_too():
    index = torch.randint(8, (50, 3))
    *_, outer = recorded(
        lambda: torch.take_along_dim(TABLE, index, 1), "aten::gather", inside="aten::take_along_dim"
    )
    assert outer.statement == "torch.take_along_dim(x, y, 1)"
    assert eval(outer.statement, inputs_of(outer)).shape == (50, 3)


def test_an_op_is_recorded_where_another_calls_it(monkeypatch):
    monkeypatch.setattr(kernels, "_libraries", {})
    monkeypatch.setattr(kernels, "_kernels", {})
    weights = TABLE.abs()
    (call,) = recorded(lambda: weights.multinomial(2), "aten::exponential_", nested=True)
    assert (call.op, call.signature.in_place) == ("aten::exponential_", True)


def test_calls_with_new_shapes_vary_only_the_dimension_that_the_program_varies():
    weight = torch.ones(2, 40, 3)

    def steps():
        for length in (100, 120, 140):
            nn.functional.conv1d(torch.randn(1, 40, length), weight)

    assert not any(call.new_shapes for call in recorded(steps, "aten::convolution"))
    *_, call = recorded(steps, "aten::convolution", shapes_vary=True)
    scope = inputs_of(call)
    shapes = {tuple(eval(call.statement, scope).shape) for _ in range(50)}
    assert len(shapes) == 50 and {shape[:2] for shape in shapes} == {(1, 2)}
