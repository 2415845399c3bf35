import os

import pytest
from typer.testing import CliRunner

from tests.support.index import serve_index
from torchtrend.cli.envs import app
from torchtrend.errors import UsageError
from torchtrend.model.builds import Build
from torchtrend.worker.environments import open_environments


@pytest.fixture
def index():
    with serve_index() as index:
        yield index


@pytest.fixture
def envs(index, tmp_path):
    return lambda *arguments: CliRunner().invoke(app, arguments, env=index.variables(tmp_path))


def test_with_no_environments_listing_and_pruning_say_so(envs):
    assert "No environments yet" in envs().output
    assert "Freed 0 B" in envs("prune", "--all").output


@pytest.mark.slow
def test_environments_are_listed_in_order_and_pruned_by_version_age_or_size(envs, index, tmp_path):
    versions = ["2.10.0", "2.9.0", "2.8.0"]
    index.add_torch(*versions)
    builds = [Build(version, version=version) for version in versions]
    with open_environments(builds, index.settings(tmp_path), progress=len) as opened:
        assert envs("prune", "--all").output.count("which is in use") == 3

    def listed():
        return [line.partition("-")[0] for line in envs().output.splitlines() if "ready" in line]

    assert "To remove more" in envs("prune").output
    assert listed() == ["2.8.0", "2.9.0", "2.10.0"]
    assert "Removed 2.9.0-py3" in envs("prune", "2.9.0").output
    os.utime(opened.ready["2.10.0"].python.parents[1] / "ready.json", (10**9, 10**9))
    envs("prune", "--unused-days", "30")
    assert listed() == ["2.8.0"]
    envs("prune", "--max-size", "1KB")
    assert listed() == []


def test_an_unknown_environment_or_size_is_wrong_usage(envs):
    assert isinstance(envs("prune", "2.8.0").exception, UsageError)
    assert envs("prune", "--max-size", "much").exit_code == 2
