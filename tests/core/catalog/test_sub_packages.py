"""Revisions of workloads that import from a package of the user's."""

import os

import pytest

from tests.support.product import write_workloads
from torchtrend.catalog import list_catalog

WORKLOADS = """
import dotted.inner
from deep.models.net import size
from registry import SIZES

@workload()
def by_name(device):
    return lambda: size()

@workload()
def by_attribute(device):
    return lambda: dotted.scale()

@workload()
def by_registry(device):
    return lambda: SIZES["large"]()
"""
FILES = {
    "deep/__init__.py": "import torch\ntorch.set_num_threads(1)\n",
    "deep/models/net.py": "def size(): return 2\ndef unused(): return 3\n",
    "dotted/__init__.py": "def scale(): return 4\n",
    "dotted/inner.py": "",
    "registry/__init__.py": "from .table import SIZES\nfrom . import entries\n",
    "registry/table.py": "SIZES = {}\ndef register(f): SIZES[f.__name__] = f\n",
    "registry/entries.py": "from .table import register\n@register\ndef large(): return 5\n",
}


def revisions(folder):
    catalog = list_catalog([folder / "w.py"], built_in=False)
    assert catalog.problems == []
    return {case.name: case.revision for case in catalog.cases["cpu"]}


@pytest.mark.slow
def test_an_edit_in_a_package_starts_a_new_series_without_a_restart(tmp_path):
    write_workloads(tmp_path / "w.py", WORKLOADS)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before = revisions(tmp_path)
    found = {}
    for digit in "12345":
        (file,) = [tmp_path / name for name, text in FILES.items() if digit in text]
        file.write_text(file.read_text().replace(digit, "9"))
        os.utime(file, (int(digit),) * 2)
        after = revisions(tmp_path)
        found[digit], before = {name for name in after if after[name] != before[name]}, after
    every = set(before)
    assert found == {"1": every, "2": {"by_name"}, "3": set(), "4": {"by_attribute"}, "5": every}


def test_a_plain_package_gives_the_revision_that_it_always_had(tmp_path):
    source = "from pkg.net import size\n@workload()\ndef w(device): return lambda: size()\n"
    write_workloads(tmp_path / "w.py", source)
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/__init__.py").write_text('"""Models."""\n')
    (tmp_path / "pkg/net.py").write_text(
        "import dataclasses\n@dataclasses.dataclass\nclass Other: pass\ndef size(): return 2\n"
    )
    assert revisions(tmp_path) == {"w": "53977364a4cd"}
