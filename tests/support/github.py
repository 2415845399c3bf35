"""Stand-ins for GitHub's REST API on loopback, and for a runner that runs the Action.

The API follows the pages "REST API endpoints for issue comments", "Using pagination in the REST
API" and "Automatic token authentication" of docs.github.com, for one pull request.
"""

import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
REPOSITORY, NUMBER = "acme/model", 7
BOT = {"id": 1, "login": "github-actions[bot]", "type": "Bot"}
PERSON = {"id": 2, "login": "ada", "type": "User"}
USERS = {"job-token": BOT, "fork-token": BOT, "personal-token": PERSON}
FORBIDDEN = 403, {"message": "Resource not accessible by integration"}


@dataclass
class GitHub:
    address: str = ""
    comments: list = field(default_factory=list)  # oldest first
    down: bool = False

    def add(self, body, user):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def answer(self, method, target, token, sent):
        """Return the status, the body, and perhaps the `Link` header."""
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        listing = f"/repos/{REPOSITORY}/issues/{NUMBER}/comments"
        if self.down:
            return 503, {"message": "Service Unavailable"}
        if token not in USERS:
            return 401, {"message": "Bad credentials"}
        if (method, path) == ("GET", "/user"):
            return FORBIDDEN if USERS[token] is BOT else (200, USERS[token])
        if (method, path) == ("GET", listing):
            size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
            link = f'<{self.address}{path}?per_page={size}&page={page + 1}>; rel="next"'
            links = [link] if page * size < len(self.comments) else []
            return 200, self.comments[(page - 1) * size : page * size], *links
        if token == "fork-token":
            return FORBIDDEN
        if not 0 < len(sent.get("body", "")) <= 65_536:
            return 422, {"message": "Validation Failed"}
        if (method, path) == ("POST", listing):
            return 201, self.add(sent["body"], USERS[token])
        match = re.fullmatch(rf"/repos/{REPOSITORY}/issues/comments/(\d+)", path)
        for comment in self.comments if match and method == "PATCH" else []:
            if comment["id"] == int(match[1]):
                comment["body"] = sent["body"]
                return 200, comment
        return 404, {"message": "Not Found"}

    def variables(self, folder, event, token="job-token", event_name="pull_request"):
        """Return the variables that a runner sets for a step."""
        (folder / "event.json").write_text(json.dumps(event))
        return {
            "GITHUB_API_URL": self.address,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_EVENT_NAME": event_name,
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "GITHUB_OUTPUT": str(folder / "output.txt"),
            "GITHUB_TOKEN": token,
        }


def pull_request(base, head, repository=REPOSITORY):
    source = {"sha": head, "repo": {"full_name": repository}}
    return {"pull_request": {"number": NUMBER, "base": {"sha": base}, "head": source}}


def write_script(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return file


@dataclass
class Runner:
    """Runs the Action's own steps, each in the shell that a runner starts for `shell: bash`."""

    temp: Path
    workspace: Path
    variables: dict
    python: Path = Path(sys.executable)  # what actions/setup-python gives

    def restore(self, torchtrend, python=f'exec "{sys.executable}" "$@"'):
        """Put an installation in place, as the cache does. Both arguments are shell scripts."""
        write_script(self.temp / "torchtrend-venv" / "bin" / "torchtrend", torchtrend)
        write_script(self.temp / "torchtrend-venv" / "bin" / "python", python)

    def run(self, **inputs):
        """Run the steps of a job whose cache has the installation, up to the first that fails."""
        for step in ACTION["runs"]["steps"]:
            if "run" in step and "if" not in step and step["id"] != "key":
                done = self.run_step(step["id"], **inputs)
                if done.returncode:
                    break
        return done

    def run_step(self, id, **inputs):
        (step,) = (step for step in ACTION["runs"]["steps"] if step.get("id") == id)
        defaults = {name: entry["default"] for name, entry in ACTION["inputs"].items()}
        values = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        values["steps.python.outputs.python-path"] = str(self.python)

        def expanded(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda expression: values[expression[1]], text)

        variables = self.variables | {
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_ACTION_PATH": str(ROOT),
            **{name: expanded(text) for name, text in step.get("env", {}).items()},
        }
        return subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace / expanded(step.get("working-directory", ".")),
            env=variables,
            capture_output=True,
            text=True,
        )


@contextmanager
def serve_github():
    github = GitHub()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            status, body, *links = github.answer(self.command, self.path, token, sent)
            self.send_response(status)
            self.send_header("Content-Type", "application/json; charset=utf-8")
            for link in links:
                self.send_header("Link", link)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        github.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
