"""Which change of compiled code is named as the cause, from made-up compilations and profiles."""

import pytest

from tests.support.samples import change, comparison
from torchtrend import formatting
from torchtrend.diagnosis.compiled import compile_time, compiling_in_steps, lost_time
from torchtrend.diagnosis.remedies import for_compiled_code
from torchtrend.model import compilations
from torchtrend.model.causes import CompiledCodeCause, OpCause, OpChange, UnknownCause
from torchtrend.model.compilations import (
    GUARDS,
    KERNELS,
    WRAPPERS,
    Break,
    Compilation,
    Loop,
    Recompiled,
)
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.worker.probe import compiled_parts

FUSED = Loop("fused_mul_tanh", ["mul", "tanh"], ["m.py:3", "m.py:4"], 1)
OTHER = Loop("fused_sum", ["sum"], ["m.py:9"], 1)
BEFORE = Compilation(1, loops=[FUSED, OTHER])
BREAK = Break("m.py:4", "Encountered x.item().")


def profile(guards=1, **kernels):
    ops = [
        OpSample(KERNELS, f"cpp_{name}_0", None, 1, seconds) for name, seconds in kernels.items()
    ]
    return Profile([OpSample(GUARDS, "", None, guards, 1e-6), *ops], 1.0)


USUAL = profile(fused_mul_tanh=1.0, fused_sum=5.0)


def blamed(name, **more):
    return OpCause(
        [OpChange(name, 1e-3, 3e-3, **{"baseline_calls": 1, "candidate_calls": 1} | more)]
    )


def said(cause, after, new_profile=USUAL, before=BEFORE):
    found = lost_time(cause, (before, after), [(USUAL, new_profile)] * 3)
    return formatting.cause(comparison(change("time", "worse", 1, 3), causes={"time": found}))


def test_the_probe_and_the_host_have_the_same_names_for_the_parts():
    names = [name for name in vars(compiled_parts) if name.isupper()]
    assert names and all(getattr(compilations, n) == getattr(compiled_parts, n) for n in names)


def test_a_new_break_is_named_with_its_line_and_reason():
    assert said(blamed(WRAPPERS), Compilation(2, [BREAK]), profile(guards=2)).startswith(
        "The graph breaks anew at m.py:4, which leaves 2 graphs, against 1: Encountered x.item(). "
        "In the profile, torch.compile's wrappers: 1.00 ms → 3.00 ms"
    )


def test_a_break_is_no_cause_if_it_is_old_or_the_steps_run_the_same_graphs():
    spread, broken = UnknownCause("spread"), Compilation(2, [BREAK])
    assert said(spread, broken) == "The time is spread over many ops."
    reworded = Compilation(1, [Break("m.py:4", "call_method item")])
    assert "break" not in said(spread, broken, profile(guards=2), before=reworded)


@pytest.mark.parametrize(
    "cause",
    [blamed("aten::mm"), blamed("aten::sort", change="appeared"), UnknownCause("noisy_profiles")],
)
def test_a_change_of_the_graphs_takes_no_blame_that_the_profiles_put_elsewhere(cause):
    after, pairs = Compilation(2, [BREAK]), [(USUAL, profile(guards=2))]
    assert lost_time(cause, (BEFORE, after), pairs) is cause


@pytest.mark.parametrize("was_at_limit", [False, True])
def test_the_limit_of_recompiles_is_the_cause_only_if_it_is_new(was_at_limit):
    def compiled(graphs, is_at_limit):
        function = Recompiled("m.py:2", "forward", "self.calls == 7", graphs, is_at_limit)
        return Compilation(graphs, recompiles=[function], loops=[FUSED])

    before = compiled(64, True) if was_at_limit else compiled(2, False)
    text = said(blamed("aten::tanh", change="appeared"), compiled(8, True), profile(), before)
    told = "limit of 8 compilations, and then runs uncompiled. This guard fails: self.calls == 7."
    assert (told in text) != was_at_limit


def test_a_lost_fusion_is_named_at_the_lines_that_lost_the_time_and_not_at_the_largest_kernel():
    halves = [
        Loop("fused_tanh", ["tanh"], ["m.py:3"], 1),
        Loop("fused_mul", ["mul"], ["m.py:4"], 1),
    ]
    after = Compilation(1, loops=[*halves, OTHER])
    text = said(blamed(KERNELS), after, profile(fused_tanh=2.0, fused_mul=1.0, fused_sum=5.1))
    assert text.startswith("A fusion is lost: tanh, mul at m.py:3, m.py:4 now run in 2 loops, ")


def test_a_kernel_that_got_slower_by_itself_has_its_ops_and_lines():
    text = said(blamed(KERNELS), BEFORE, profile(fused_mul_tanh=1.0, fused_sum=7.0))
    assert text.startswith("The time is in generated code for sum at m.py:9.")


def test_an_op_that_is_no_longer_generated_falls_back():
    after = Compilation(1, loops=[FUSED, Loop(None, ["sum"], ["m.py:9"], 1)])
    text = said(blamed("aten::fill_", inside="aten::sum", change="appeared"), after)
    assert text.startswith("Inductor no longer generates code for sum at m.py:9, and falls back")


def test_guards_are_not_blamed_where_the_baseline_shows_none():
    assert said(blamed(GUARDS), BEFORE).startswith("Its guards take longer to check.")
    assert "not explained" in said(blamed(GUARDS, change="appeared"), BEFORE)


@pytest.mark.parametrize(
    ("after", "text"),
    [
        ({"tracing": 1.0, "processor": 9.0}, "instruction sets take 9.00 s, against 2.00 s."),
        ({"tracing": 4.0, "processor": 4.0, "kernels": 3.0}, "It compiles 1 graph, against 1."),
        ({"tracing": 1.0, "processor": 2.5}, None),
    ],
)
def test_a_stage_is_named_only_if_it_holds_half_of_the_time_added(after, text):
    slower = change("first_call", "worse", 4.0, 12.0)
    before = Compilation(1, stage_seconds={"tracing": 1.0, "processor": 2.0})
    cause = compile_time(slower, (before, Compilation(1, stage_seconds=after)))
    if text is None:
        assert cause is None
    else:
        row = comparison(slower, causes={"first_call": cause})
        assert formatting.cause(row, "first_call").endswith(text)


def test_the_defaults_that_differ_are_set_back_alone_and_together():
    inline, padding = "torch._dynamo.config.inline", "torch._inductor.config.padding"
    unrelated = "torch._inductor.config.fx_graph_cache", "torch._inductor.config.triton.tiling"
    before = dict.fromkeys([inline, padding, *unrelated], "False") | {"same": "1", "gone": "1"}
    after = dict.fromkeys([inline, padding, *unrelated], "True") | {"same": "1"}
    first, second, both = for_compiled_code(CompiledCodeCause("fallback"), before, after, "cpu")
    assert [first.description, second.description] == [
        f"add {n} = False" for n in (padding, inline)
    ]
    assert both.code == (
        "import torch\nimport torch._dynamo.config\nimport torch._inductor.config\n"
        f"{padding} = False\n{inline} = False\n"
    )


@pytest.mark.parametrize(("step_seconds", "what"), [(1.5, "recompiles"), (0.5, None)])
def test_recompiles_within_the_timed_steps_are_the_cause_if_they_hold_half(step_seconds, what):
    again = Recompiled("m.py:2", "forward", "x.size(0) == 7", 5, False)
    after = Compilation(5, recompiles=[again], step_seconds=step_seconds)
    cause = compiling_in_steps(change("step", "worse", 1, 3), (BEFORE, after))
    assert (cause and cause.what) == what
