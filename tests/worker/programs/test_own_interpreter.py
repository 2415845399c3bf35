"""A user's own interpreter imports as cheaply as one of ours, or it would seem to be slower."""

import venv

import pytest

from tests.support.index import HOST_PYTHON
from tests.support.product import SCRIPTED_TORCH
from tests.support.projects import snapshot, write_project

pytestmark = pytest.mark.slow

# An `open` with a mode goes through the supervisor. The shortcut's `os.open` has none.
IMPORTS = """
import sys, torch
from torchtrend.worker.probe.program import channel

def watch(event, arguments):
    compiles = event == "compile" and "layers" in str(arguments[1])
    if compiles or (event == "open" and "layers" in str(arguments[0]) and arguments[1]):
        sys.exit(f"A later run did {event}")

if "first" not in channel.read_plan():
    sys.addaudithook(watch)
import torch.layers
"""
PATCHES = """
import torch
open(torch.__path__[0] + "/layers.py", "w").write("N = 70")
import torch.layers
assert torch.layers.N == 70
"""


@pytest.mark.parametrize(
    ("torch_parent", "program"),
    [
        pytest.param("venv/{site}", IMPORTS, id="installed"),
        pytest.param("pytorch", IMPORTS, id="built in place"),
        pytest.param("pytorch", PATCHES, id="built in place, and patched by the program"),
    ],
)
def test_it_is_compiled_once_and_read_by_the_shortcut(product, tmp_path, torch_parent, program):
    mine, site = tmp_path / "mine", f"lib/python{HOST_PYTHON}/site-packages"
    venv.create(mine / "venv", symlinks=True)
    parent = mine / torch_parent.format(site=site)
    write_project(parent / "torch", {"__init__.py": SCRIPTED_TORCH, "layers.py": "N = 1"})
    (mine / "venv" / site / "editable.pth").write_text(str(parent))
    project, before = write_project(tmp_path / "acme", {"train.py": program}), snapshot(mine)
    builds = (f"{label}={mine}/venv" for label in "ab")
    flags = "--project", project, "--budget", "0.01"
    done = product.compare(*builds, *flags, "--", "python", "train.py")
    assert done["program"]["ratio"] and "A later run" not in done.output, done.output
    assert snapshot(mine) == before
