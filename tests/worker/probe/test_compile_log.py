"""What the probe reads of torch.compile, with the tests' own torch in a process of its own."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """\
import json, sys, torch
from torchtrend.worker.probe import compile_log, imports, profiles
from torchtrend.worker.probe.clocks import Clock
imports.install_hook()
compile_log.install()
x = torch.ones(64, 64)
{code}
ops = profiles.profile_calls(call, 2, Clock(), "cpu")["ops"]
print(json.dumps([compile_log.read(), ops, compile_log.switch_defaults()]))
"""
BREAKS_AND_RECOMPILES = """\
def broken(x):
    y = x.sin()
    torch._dynamo.graph_break()
    return y.cos()
def by_name(x, name):
    return x + len(name)
broken, by_name = (torch.compile(f, backend="eager") for f in (broken, by_name))
for length in range(int(sys.argv[1])):
    by_name(x, "n" * length)
def call():
    broken(x)
    return x.sort()
call()
"""
GENERATES = """\
@torch.compile
def function(x):
    y = (x @ x).tanh()
    return (y * 2).sum(1)
call = lambda: function(x)
call()
"""


def run(folder, code, *arguments):
    (folder / "m.py").write_text(PROGRAM.format(code=code))
    caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "INDUCTOR_HEADERS"], str(folder / "cache"))
    command = [sys.executable, "-W", "ignore", "m.py", *arguments]
    return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | caches))


@pytest.mark.slow
@pytest.mark.parametrize("names", [8, 9])
def test_breaks_recompiles_and_the_lines_of_eager_ops_are_seen(tmp_path, names):
    log, ops, defaults = run(tmp_path, BREAKS_AND_RECOMPILES, str(names))
    assert "m.py:9" in [each["source"] for each in log["breaks"]]
    (again,) = log["recompiles"]
    assert (again["source"], again["graphs"], again["is_at_limit"]) == ("m.py:11", 8, names > 8)
    assert again["guard"].startswith("name == ")
    lines = {op["op"]: op["source"] for op in ops}
    assert (lines["aten::sort"], lines["aten::cos"]) == ("m.py:18", "m.py:17")
    assert log["graphs"] == 10  # and so none for our trace function
    assert sum(op["calls"] for op in ops if op["op"] == "torch.compile's guards") == 2
    assert defaults["torch._dynamo.config.capture_scalar_outputs"] == "False"


@pytest.mark.thorough
def test_a_generated_kernel_has_its_ops_lines_and_time(tmp_path):
    log, ops, _ = run(tmp_path, GENERATES)
    extern, fused = sorted(log["loops"], key=lambda loop: bool(loop["kernel"]))
    assert (extern["ops"], extern["lines"]) == (["mm"], ["m.py:9"])
    assert (fused["ops"], set(fused["lines"])) == (["mul", "sum", "tanh"], {"m.py:9", "m.py:10"})
    (kernel,) = (op for op in ops if op["op"] == "generated kernels")
    assert kernel["shapes"] == f"cpp_{fused['kernel']}_0"
    assert all(log["stage_seconds"][stage] > 0 for stage in ("tracing", "inductor", "kernels"))
