"""Reproducers run on real torch, in a process that cannot import torchtrend or their neighbours."""

import subprocess
import sys

import pytest

from tests.support.product import write_workloads
from tests.support.projects import write_project
from torchtrend.catalog import list_catalog, reproducers, select
from torchtrend.catalog.snippet import snippet_source
from torchtrend.model.options import Options

WORKLOADS = """
import whole
from parts import scale, SIZE as renamed

OFFSET = 1

def unrelated():
    pass

@workload(params={"n": 3})
def plain(device, n):
    x = torch.arange(n)
    def call():
        with phase("all"):
            return scale(x).sum().item() + OFFSET
    return {"one": call, "other": call}

@workload(name="by_module")
def uses_a_module(device):
    return lambda: whole.TEXT

@workload()
def by_another_name(device):
    return lambda: renamed

@workload()
def on_the_path(device):
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "library"))
    from acme.model import ANSWER
    return lambda: ANSWER

for power in (2, 3):
    @workload(name=f"power{power}")
    def looped(device, power=power):
        return lambda: 2**power
"""
RUN_ALL = """
import runpy, sys
for file in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith(("torchtrend", "workloads"))]:
        del sys.modules[name]
    sys.meta_path[:] = [one for one in sys.meta_path if "torchtrend" not in repr(one)]
    print("\\n##", file)
    runpy.run_path(file, run_name="__main__")
"""
RESULTS = {
    "plain.one[n=3]": "7",
    "by_module": "'''\\n'",
    "by_another_name": "5",
    "power2": "4",
    "on_the_path": "42",
    "snippet": "12",
    "op_sum[dtype=float32,shape=256x256]": "tensor(",
    "token_logprobs.gather[seq=64]": "tensor(",
    "known_sinh": "tensor(",
    "model_recommender": "tensor(",
}


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    team = write_workloads(
        tmp_path_factory.mktemp("repository") / "team" / "my-cases.py", WORKLOADS
    ).parent
    files = {"__init__.py": "", "model.py": "from .deep import ANSWER", "deep.py": "ANSWER = 42"}
    write_project(team.parent / "library" / "acme", files)
    (team / "parts.py").write_text("SIZE = 5\nFACTOR = 2\ndef scale(x):\n    return x * FACTOR\n")
    (team / "whole.py").write_text("TEXT = \"'''\\\\n'\"")
    (team / "snippet.py").write_text(snippet_source("from math import *; x = 3", "x * isqrt(16)"))
    return list_catalog([team])


@pytest.mark.slow
@pytest.mark.thorough
def test_each_kind_of_workload_runs_alone_and_computes_its_result(catalog, tmp_path):
    cases = [select(catalog, [selector], "cpu")[0] for selector in RESULTS]
    programs = reproducers(cases, Options())
    files = [tmp_path / f"{number}.py" for number in range(len(cases))]
    for file, case in zip(files, cases, strict=True):
        file.write_text(programs[case.name])
    printed = subprocess.check_output([sys.executable, "-I", "-c", RUN_ALL, *files], text=True)
    for part, result in zip(printed.split("\n## ")[1:], RESULTS.values(), strict=True):
        assert f"result: {result}" in part and "ms a call" in part


def test_a_program_holds_only_what_its_workload_needs(catalog):
    cases = select(catalog, ["plain.one", "op_sum", "known_sinh"], "cpu")
    for program in reproducers(cases, Options()).values():
        assert not any(word in program for word in ("torchtrend", "unrelated", "FILES"))


@pytest.mark.slow
def test_every_built_in_case_has_a_program_that_compiles(catalog):
    cases = select(catalog, ["all"], "cuda")
    programs = reproducers(cases, Options(device="cuda"))
    for case in {case.workload: case for case in cases}.values():
        compile(programs[case.name], case.name, "exec")
        assert "torch.cuda.synchronize()" in programs[case.name]
