"""The comment, the summary and the base commit, against a stand-in for GitHub's API."""

import os

import pytest

from tests.support.github import PERSON, pull_request, serve_github
from tests.support.projects import commit, git
from torchtrend.cli.github import Job, check_checkout
from torchtrend.errors import UsageError
from torchtrend.projects.refs import commit_of


@pytest.fixture
def github():
    with serve_github() as served:
        yield served


@pytest.fixture
def job(github, tmp_path, monkeypatch):
    def start(token="job-token", name="torchtrend", event=None, event_name="pull_request"):
        event = pull_request("a", "b") if event is None else event
        for variable, value in github.variables(tmp_path, event, token, event_name).items():
            monkeypatch.setenv(variable, value)
        return Job(name)

    return start


def texts(github):
    return [comment["body"].partition("\n")[2] for comment in github.comments]


@pytest.mark.parametrize("token", ["job-token", "personal-token"])
def test_one_comment_is_kept_up_to_date_even_beyond_the_first_page(github, job, token):
    for _ in range(101):
        github.add("Looks good.", PERSON)
    for text in ("first", "second"):
        job(token).report(text, {}, only_update=False)
    assert texts(github)[101:] == ["second"]
    assert "GITHUB_TOKEN" not in os.environ


def test_the_comments_of_other_jobs_and_of_people_are_left_alone(github, job):
    job(name="cuda -->").report("on a card", {}, only_update=False)
    assert github.comments[0]["body"].count("-->") == 1
    github.add("<!-- torchtrend:cpu -->\npasted", PERSON)
    job(name="cpu").report("on a processor", {}, only_update=False)
    assert texts(github) == ["on a card", "pasted", "on a processor"]


def test_news_that_is_worth_no_comment_still_replaces_an_old_answer(github, job):
    job().report("unchanged", {}, only_update=True)
    assert github.comments == []
    job().report("not safe", {}, only_update=False)
    job().report("unchanged", {}, only_update=True)
    assert texts(github) == ["unchanged"]


@pytest.mark.parametrize(
    ("token", "down", "message"),
    [("fork-token", False, "from a fork"), ("expired", False, "401"), ("job-token", True, "503")],
)
def test_without_a_comment_there_is_a_warning_and_the_summary(
    github, job, tmp_path, capsys, token, down, message
):
    github.down = down
    job(token).report("not safe", {"answer": "not_safe"}, only_update=False)
    assert message in capsys.readouterr().err and github.comments == []
    assert (tmp_path / "summary.md").read_text() == "not safe"
    assert (tmp_path / "output.txt").read_text() == "answer=not_safe\n"


def test_the_base_is_what_the_checkout_was_merged_into_and_is_fetched(job, tmp_path):
    origin = tmp_path / "origin"
    origin.mkdir()
    commit(origin, "old", {"a": ""})
    commit(origin, "change", {"b": ""})
    git(origin, "checkout", "old")
    commit(origin, "newer", {"c": ""})
    git(origin, "checkout", "-b", "merged")
    git(origin, "merge", "change")
    old, change, newer = (commit_of(origin, name) for name in ("old", "change", "newer"))
    for branch, base in [("merged", newer), ("change", old)]:
        git(tmp_path, "clone", "--depth=1", "--branch", branch, origin.as_uri(), branch)
        fetched = job(event=pull_request(old, change)).base(tmp_path / branch)
        assert commit_of(tmp_path / branch, fetched) == base
    assert job(event={"merge_group": {"base_sha": old}}).base(origin) == old
    with pytest.raises(UsageError, match="--base"):
        job(event={"before": "0" * 40}).base(origin)


@pytest.mark.parametrize("event_name", ["pull_request", "pull_request_target"])
def test_a_checkout_must_have_the_pull_requests_commit(job, tmp_path, event_name):
    (origin := tmp_path / "origin").mkdir()
    commit(origin, "main", {"a": ""})
    commit(origin, "change", {"b": ""})
    git(origin, "checkout", "-b", "merged", "main")
    git(origin, "merge", "--no-ff", "change")
    commit(origin, "formatted", {"c": ""})
    base, head = commit_of(origin, "main"), commit_of(origin, "change")
    job(event=pull_request(base, head), event_name=event_name)
    for branch, depth in [("change", 1), ("merged", 1), ("formatted", 9)]:
        git(tmp_path, "clone", f"--depth={depth}", "--branch", branch, origin.as_uri(), branch)
        check_checkout(tmp_path / branch, base)
    git(origin, "checkout", "main")
    with pytest.raises(UsageError, match="cannot see the change"):
        check_checkout(origin, base)


def test_another_events_job_may_not_compare_the_base_with_itself(job, tmp_path):
    (clone := tmp_path / "clone").mkdir()
    commit(clone, "main", {"requirements.txt": "torch==2.8.0"})
    job(event={"comment": {}}, event_name="issue_comment")
    with pytest.raises(UsageError, match="the base itself"):
        check_checkout(clone, commit_of(clone, "main"))
    (clone / "requirements.txt").write_text("torch==2.9.0")
    check_checkout(clone, commit_of(clone, "main"))
