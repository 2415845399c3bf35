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


def test_addresses_are_read_as_people_type_them(monkeypatch):
    monkeypatch.setenv("TORCHTREND_ALERT_TO", 'a@x.example b@x; "Lee, C" <c+t@x.example>,')
    assert load_settings().alert_to == ["a@x.example", "b@x", "c+t@x.example"]


@pytest.mark.parametrize("url", ["mail.example:25", "smtp://me:hunter2/x@host", "http://hunter2"])
def test_a_bad_mail_server_is_refused_at_the_start(monkeypatch, url):
    monkeypatch.setenv("TORCHTREND_SMTP_URL", url)
    with pytest.raises(UsageError, match="TORCHTREND_SMTP_URL: write smtp://") as refused:
        load_settings()
    assert "hunter2" not in str(refused.value)
