import sys
from pathlib import Path

import pytest

from tests.support.index import HOST_PYTHON, tag_for
from torchtrend.model.builds import BuildFacts
from torchtrend.releases.index import Release
from torchtrend.worker.environments import Environment
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.notes import differences
from torchtrend.worker.environments.pythons import Python, Pythons


@pytest.fixture
def choose(settings, monkeypatch):
    """The minors chosen for releases with these wheels, where 3.8 and 3.9 are installed too."""
    installed = {minor: Python(Path(minor), f"{minor}.18") for minor in ("3.8", "3.9")}
    monkeypatch.setattr(Pythons, "_find", lambda self, request: installed.get(request))

    def choose(*wheels):
        releases = [Release(f"2.{n}.0", pythons=minors) for n, minors in enumerate(wheels)]
        return [Pythons(Store(settings)).choose(release, releases).minor for release in releases]

    return choose


def test_the_hosts_python_is_preferred_where_it_serves_all(choose):
    assert choose(("3.9", HOST_PYTHON), ("3.8", "3.9", HOST_PYTHON)) == [HOST_PYTHON] * 2


def test_another_python_is_taken_where_only_that_serves_all(choose):
    assert choose(("3.8", "3.9"), ("3.8", "3.9", HOST_PYTHON)) == ["3.9", "3.9"]


def test_where_none_serves_all_as_many_as_can_share_one(choose):
    chosen = choose(("3.8", "3.9", "3.10"), ("3.8", "3.10"), ("3.10", HOST_PYTHON))
    assert chosen == ["3.8", "3.8", HOST_PYTHON]


def test_the_report_says_when_pythons_differ():
    ready = {
        name: Environment(Path(), "", BuildFacts(name, None, python, ""))
        for name, python in [("1.8.1", "3.9.18"), ("2.16.0", "3.11.7")]
    }
    [note] = differences(ready, [])
    assert "No one Python serves all builds (3.9.18 for 1.8.1, 3.11.7 for 2.16.0)" in note


@pytest.mark.slow
def test_a_release_for_a_python_that_cannot_be_had_names_it(index, opened):
    index.add_torch("9.0.0", tag=tag_for("3.29"))
    assert "wheels for Python 3.29, and none of those" in opened("9.0.0").failed["9.0.0"]


@pytest.mark.slow
def test_torchtrend_python_is_obeyed(index, opened):
    index.add_torch("2.8.0", tag=tag_for(HOST_PYTHON))
    index.add_torch("9.0.0", tag=tag_for("3.29"))
    result = opened("2.8.0", "9.0.0", python=sys.executable)
    assert result.ready["2.8.0"].python.resolve() == Path(sys.executable).resolve()
    assert f"but TORCHTREND_PYTHON is {HOST_PYTHON}" in result.failed["9.0.0"]
    assert "no such Python" in opened("2.8.0", python="3.28").failed["2.8.0"]
