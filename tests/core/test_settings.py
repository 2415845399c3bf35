from pathlib import Path

import pytest

from torchtrend.errors import UsageError
from torchtrend.settings import load_settings


def test_lists_are_read_as_people_type_them(monkeypatch):
    monkeypatch.setenv("TORCHTREND_WORKLOADS", "/a b:/c, ~/d,")
    monkeypatch.setenv("TORCHTREND_BUILDS", "main = /x/python, pr=/y/python")
    monkeypatch.setenv("TORCHTREND_PASS_ENV", "A B,C")
    monkeypatch.setenv("TORCHTREND_DATABASE_URL", "")
    settings = load_settings()
    assert settings.workloads == [Path("/a b"), Path("/c"), Path.home() / "d"]
    assert settings.builds == {"main": Path("/x/python"), "pr": Path("/y/python")}
    assert (settings.pass_env, settings.database_url) == (["A", "B", "C"], None)


def test_a_bad_value_is_named_and_not_repeated(monkeypatch):
    monkeypatch.setenv("TORCHTREND_BUILDS", "hunter2")
    with pytest.raises(UsageError, match="TORCHTREND_BUILDS: write name=") as refused:
        load_settings()
    assert "hunter2" not in str(refused.value)
