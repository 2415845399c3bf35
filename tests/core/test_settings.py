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


@pytest.mark.parametrize("between", [",", ", ", " ", "\n", "; "])
def test_webhooks_are_read_as_people_type_them_and_kept_out_of_errors(monkeypatch, between):
    urls = ["https://a.example/T1/hunter2,x", "http://b.example:81/?key=hunter2"]
    monkeypatch.setenv("TORCHTREND_SLACK_URL", f'"{between.join([*urls, urls[0]])},"\r')
    settings = load_settings()
    assert [url.get_secret_value() for url in settings.slack_url] == urls
    message = f"{settings!r} {urls[1]} Max retries exceeded with url: /T1/hunter2,x"
    assert "hunter2" not in settings.redacted(message)


@pytest.mark.parametrize("url", ["a.example/hunter2", "https://a:hunter2/", "https://a/hunter2 b"])
def test_a_bad_webhook_is_refused_at_the_start(monkeypatch, url):
    monkeypatch.setenv("TORCHTREND_WEBHOOK_URL", url)
    with pytest.raises(UsageError, match="TORCHTREND_WEBHOOK_URL: write the webhook") as refused:
        load_settings()
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("form", ["{}", " {} ", "{}\r", '"{}"', "'{}'\r"])
def test_values_may_keep_the_quotes_and_line_ends_of_an_env_file(monkeypatch, form):
    typed = {"HOME": "/a b", "PRIVATE": "yes", "ENVS_MAX_SIZE": "20 GB", "WORKLOADS": "/x, /y z"}
    typed |= {"DATABASE_URL": "postgres://db/x", "ALERT_TO": "a@b.example", "PYTHON": ""}
    for name, value in typed.items():
        monkeypatch.setenv(f"TORCHTREND_{name}", form.format(value))
    read = load_settings()
    assert (str(read.home), read.private, read.envs_max_size) == ("/a b", True, 20 * 10**9)
    assert (list(map(str, read.workloads)), read.alert_to) == (["/x", "/y z"], ["a@b.example"])
    assert (read.database_url.get_secret_value(), read.python) == ("postgres://db/x", None)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("TORCHTREND_DATABSE_URL", "Did you mean TORCHTREND_DATABASE_URL?"),
        ("TORCHTREND_SMTP", "Did you mean TORCHTREND_SMTP_URL?"),
        ("TORCH_TREND_HOME", "Did you mean TORCHTREND_HOME?"),
        ("TORCHTRENDS_WORKLOAD", "Did you mean TORCHTREND_WORKLOADS?"),
        ("TORCHTREND_COLOUR", "The settings: HOME, "),
        ("TORCHTREND_SERVICE_HOST", None),
        ("TORCH_TRACE", None),
        ("torchtrend_python", None),
    ],
)
def test_a_misspelt_variable_is_pointed_out_without_its_value(
    monkeypatch, caplog, variable, message
):
    monkeypatch.setenv(variable, "s3cret")
    load_settings()
    assert (message in caplog.text if message else not caplog.text) and "s3cret" not in caplog.text
