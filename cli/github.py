"""What `gate --github` reads from a GitHub Actions job, and what it reports back."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from torchtrend.cli.bearer import Bearer
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.projects import refs

MAX_COMMENT_CHARACTERS = 65_536  # GitHub refuses a longer one
# Under this event a job has the repository's secrets, even for a pull request from a fork.
PRIVILEGED_EVENT = "pull_request_target"


def check_checkout(project: Path, base: str) -> None:
    """Raise if the job has not checked out its event's change, or must not run that change.

    Without this, a job that has the base checked out would compare the base with itself.
    """
    event_name = os.environ.get("GITHUB_EVENT_NAME")
    if not (pull_request := _event().get("pull_request")):
        if refs.commit_of(project, "HEAD") == base and not refs.has_edits(project):
            raise UsageError(
                f"The job has checked out the base itself, commit {base[:8]}, so it cannot see "
                "the change. Run the workflow `on: pull_request`."
            )
        return
    head = pull_request["head"]
    is_fork = (head.get("repo") or {}).get("full_name") != os.environ.get("GITHUB_REPOSITORY")
    if event_name == PRIVILEGED_EVENT and is_fork:
        raise UsageError(
            f"This pull request comes from a fork, and under {PRIVILEGED_EVENT} its code would "
            "run with your secrets. Run the workflow `on: pull_request` instead."
        )
    trial_merge = os.environ.get("GITHUB_SHA", "") if event_name == "pull_request" else ""
    is_merged = head["sha"] in refs.parents_of_head(project)
    if not (is_merged or any(refs.contains(project, sha) for sha in (head["sha"], trial_merge))):
        raise UsageError(
            f"The checkout does not have the pull request's commit {head['sha'][:8]}, so the job "
            f"cannot see the change. Run the workflow `on: pull_request`, not {PRIVILEGED_EVENT}, "
            "and give actions/checkout no `ref`."
        )


def is_privileged() -> bool:
    """True if the job has the repository's secrets, whoever wrote the change."""
    return os.environ.get("GITHUB_EVENT_NAME") == PRIVILEGED_EVENT


def _event() -> dict[str, Any]:
    event: dict[str, Any] = json.loads(Path(_variable("GITHUB_EVENT_PATH")).read_bytes())
    return event


def _variable(name: str) -> str:
    if name not in os.environ:
        raise UsageError(f"--github works only in a GitHub Actions job, and {name} is not set.")
    return os.environ[name]


class Job:
    """A GitHub Actions job. `name` tells its comment from those of other jobs."""

    def __init__(self, name: str) -> None:
        self._event, self._api = _event(), _variable("GITHUB_API_URL")
        self._issues = f"{self._api}/repos/{_variable('GITHUB_REPOSITORY')}/issues"
        # Taken out of the environment, so that the pull request's code does not inherit it.
        self._token = os.environ.pop("GITHUB_TOKEN", "").strip()
        self._marker = f"<!-- torchtrend:{quote(name).replace('-', '%2D')} -->\n"

    def base(self, project: Path) -> str:
        """Return the commit that the change builds on, and fetch it if the checkout lacks it."""
        if pull_request := self._event.get("pull_request"):
            # The checkout is usually a trial merge, into a newer base than the event may name.
            parents = refs.parents_of_head(project)
            is_merge = parents[1:] == [pull_request["head"]["sha"]]
            commit = parents[0] if is_merge else pull_request["base"]["sha"]
        else:
            commit = self._event.get("merge_group", {}).get("base_sha") or self._event.get("before")
        if not commit or not commit.strip("0"):
            raise UsageError("This event has no base commit to compare with. Name one with --base.")
        if not refs.has_commit(project, commit):
            fetch = ["fetch", "--quiet", "--no-tags", "--depth=1", "--end-of-options", "origin"]
            if subprocess.run(["git", "-C", project, *fetch, commit]).returncode:
                raise TorchtrendError(
                    f"The base commit {commit[:8]} could not be fetched. Give actions/checkout "
                    "`fetch-depth: 0`."
                )
        return str(commit)

    def report(self, markdown: str, outputs: Mapping[str, str], *, only_update: bool) -> None:
        """Write the comment, the job's summary and the step's outputs.

        With `only_update`, an earlier comment is replaced but no new one is made.
        """
        try:
            if self._token and "pull_request" in self._event:
                self._comment((self._marker + markdown)[:MAX_COMMENT_CHARACTERS], only_update)
        except requests.RequestException as error:
            # This is only a warning, because the exit status still gives the answer.
            print(f"::warning title=torchtrend::{_comment_warning(error)}", file=sys.stderr)
        lines = "".join(f"{name}={value}\n" for name, value in outputs.items())
        for variable, text in [("GITHUB_STEP_SUMMARY", markdown), ("GITHUB_OUTPUT", lines)]:
            if name := os.environ.get(variable):
                with Path(name).open("a", encoding="utf-8") as file:
                    file.write(text)

    def _comment(self, body: str, only_update: bool) -> None:
        comments = f"{self._issues}/{self._event['pull_request']['number']}/comments"
        if own := next(filter(self._is_own, self._all_pages(comments)), None):
            self._send("PATCH", f"{self._issues}/comments/{own['id']}", json={"body": body})
        elif not only_update:
            self._send("POST", comments, json={"body": body})

    def _all_pages(self, url: str) -> Iterator[dict[str, Any]]:
        answer = self._send("GET", url, params={"per_page": 100})
        yield from answer.json()
        while next_page := answer.links.get("next"):
            answer = self._send("GET", next_page["url"])
            yield from answer.json()

    def _is_own(self, comment: Mapping[str, Any]) -> bool:
        """True if the comment has this job's marker, and was written with this token."""
        if not comment["body"].startswith(self._marker):
            return False
        author = comment["user"] or {}
        try:
            return bool(author.get("id") == self._send("GET", f"{self._api}/user").json()["id"])
        except requests.HTTPError:  # a job's own token may not ask who it is, and writes as a bot
            return author.get("type") == "Bot"

    def _send(self, method: str, url: str, **arguments: Any) -> requests.Response:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        answer = requests.request(
            method, url, headers=headers, auth=Bearer(self._token), timeout=30, **arguments
        )
        answer.raise_for_status()
        return answer


def _comment_warning(error: requests.RequestException) -> str:
    if (answer := error.response) is None:
        why = "GitHub's API could not be reached"
    elif answer.status_code == 403 and "rate limit" not in answer.text.lower():
        return (
            "The token may not comment, so the report is only in the job summary. That is normal "
            "for a pull request from a fork. Otherwise, give the job the permission "
            "`pull-requests: write`."
        )
    else:
        why = f"GitHub's API answered with {answer.status_code}"
    return f"The comment is not up to date, because {why}. The report is in the job summary."
