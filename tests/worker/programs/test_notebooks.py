"""Notebooks under a scripted torch."""

import pytest

from tests.support.projects import commit, notebook, write_project

pytestmark = pytest.mark.slow

TRAIN = """
%%time
for _ in range(100_000):
    time.sleep(0.002)
    torch.optimizer_step()
"""


def run(product, project, name="demo.ipynb", builds=("2.8.0", "2.9.0")):
    return product.compare(*builds, "--project", project, "--budget", "0.01", "--", name)


def test_cells_run_as_in_jupyter_are_shortened_and_are_named(product, tmp_path):
    start = """
        %matplotlib inline
        from __future__ import annotations
        import asyncio, inspect, os, pickle, time, torch, warnings, beside
    """
    checks = """
        def step(batch: Undefined): return batch
        assert pickle.loads(pickle.dumps(step)) is step and "Undefined" in inspect.getsource(step)
        assert os.path.exists("beside.py") and os.environ["MPLBACKEND"] == "agg"
        await asyncio.sleep(0)
        if torch.__version__ == "2.9.0": warnings.warn("going away", FutureWarning)
    """
    text = notebook("# Title", start, checks, TRAIN, "display('the end')")
    project = write_project(tmp_path / "acme", {"docs/my demo.ipynb": text, "docs/beside.py": ""})
    done = run(product, project, "docs/my demo.ipynb")
    program = done["program"]["program"]
    assert (program["ran"], program["plain_steps"]) == ("shortened", 100_000), done.output
    assert program["loop"] == "docs/my demo.ipynb:cell 4:2"
    assert [w["source"] for w in done["program"]["warnings"]] == ["docs/my demo.ipynb:cell 3:5"]
    assert "the end" in done.measurement("program", "2.9.0")["printed"]


def test_a_failure_names_its_cell_and_shows_its_line(product, tmp_path):
    text = notebook("import torch", "# Check", "x = 1\nassert torch.__version__ == '2.8.0', 'new'")
    done = run(product, write_project(tmp_path / "acme", {"demo.ipynb": text}))
    assert done["program"]["newly_fails"]
    assert "at demo.ipynb:cell 3:2: AssertionError: new" in done.report["decision"]["sentence"]
    assert "assert torch.__version__" in done.output and "probe" not in done["program"]["error"]


def test_each_ref_runs_its_own_cells_and_a_new_cell_keeps_the_steps(product, tmp_path):
    (project := tmp_path / "acme").mkdir()
    commit(project, "old", {"demo.ipynb": notebook("import time, torch", TRAIN)})
    commit(project, "new", {"demo.ipynb": notebook("# Title", "import time, torch", TRAIN)})
    done = run(product, project, builds=("a=2.8.0", "b=2.8.0", "--ref", "a:old"))
    loops = [done.measurement("program", build)["program"]["loop"] for build in "ab"]
    assert loops == ["demo.ipynb:cell 2:2", "demo.ipynb:cell 3:2"]
    assert "step" in {metric["metric"] for metric in done["program"]["metrics"]}
