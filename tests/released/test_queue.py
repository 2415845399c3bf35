"""A job that a release queued is measured after an upgrade."""

import pytest

from tests.released.fixtures import of_each_release, restore
from tests.support.lab import Lab
from torchtrend.model.testbeds import Testbed


@pytest.fixture
def lab(released, product, scripted_index, scripted_envs):
    (team := product.folder / "team").joinpath("w.py").write_text(released["workloads"])
    settings = scripted_index.settings(product.folder, envs=scripted_envs, workloads=[team])
    restore(settings, released["tables"])
    return Lab(settings)


@pytest.mark.slow
@of_each_release("queue")
def test_its_results_join_the_series_that_is_there(released, lab):
    lab.testbed = Testbed(**released["tables"]["testbeds"][0]["testbed"])
    lab.settle()
    (trend,) = lab.items("/trends", case="rows[text==plain]")
    assert len(trend["points"]) == 4
    assert trend["points"][-1]["run"] >= released["tables"]["runs"][-1]["id"]
