import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.product import gone
from tests.support.services import wait_for
from torchtrend.errors import Stopped
from torchtrend.worker.environments.inventory import prune, take_inventory

OPEN = """
from torchtrend.model.builds import Build
from torchtrend.settings import load_settings
from torchtrend.worker.environments import open_environments
with open_environments([Build("a", version="2.8.0")], load_settings(), progress=len):
    pass
"""


class Gate:
    """Holds up the first installation of torch, but no resolver, which reads the wheel too."""

    def __init__(self, settings):
        self.settings = settings
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, filename):
        installing = any(self.settings.envs.glob("environments/*"))
        if filename.startswith("torch-") and installing and not self.reached.is_set():
            self.reached.set()
            self.released.wait(60)


@pytest.fixture
def gate(index, settings):
    index.add_torch("2.8.0")
    index.before_download = gate = Gate(settings)
    yield gate
    gate.released.set()


def states(settings):
    return [entry.state for entry in take_inventory(settings).entries]


def installers(pid):
    return [child for child in psutil.Process(pid).children() if "sync" in child.cmdline()]


def test_of_two_that_want_one_environment_one_builds_and_the_other_waits(gate, opened, settings):
    lines = []

    def release_once_waiting(line):
        lines.append(line)
        if sum(f"(pid {os.getpid()}) to build" in line for line in lines) == 2:
            gate.released.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(opened, "2.8.0")
        assert gate.reached.wait(60)
        assert states(settings) == ["building"]
        assert prune(settings, progress=len).removed == []
        second = opened("2.8.0", progress=release_once_waiting)
    assert second.ready["2.8.0"] == first.result().ready["2.8.0"]
    assert "2.8.0: installing" not in lines


@pytest.mark.parametrize("stop", [Stopped, KeyboardInterrupt])
def test_stopping_kills_uv_and_leaves_nothing_finished(gate, opened, settings, stop):
    running = []

    def stop_while_downloading(line):
        if gate.reached.is_set():
            running.extend(installers(os.getpid()))
            raise stop

    with pytest.raises(stop):
        opened("2.8.0", progress=stop_while_downloading)
    assert [gone(process) for process in running] == [True]
    assert states(settings) == ["unfinished"]
    assert len(prune(settings, progress=len).removed) == 1


def test_a_build_that_was_killed_is_done_again(gate, index, opened, settings, tmp_path):
    variables = os.environ | index.variables(tmp_path)
    with subprocess.Popen([sys.executable, "-c", OPEN], env=variables) as builder:
        try:
            assert gate.reached.wait(60)
            [uv] = installers(builder.pid)
        finally:
            builder.kill()
    wait_for(lambda: gone(uv))
    assert states(settings) == ["unfinished"]
    gate.released.set()
    assert opened("2.8.0").ready["2.8.0"].facts.version == "2.8.0"
    assert states(settings) == ["ready"]
