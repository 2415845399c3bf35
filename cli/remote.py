"""`compare --server`: the same run, measured by a server's workers."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import requests
from pydantic import TypeAdapter, ValidationError

from torchtrend.bundles.contents import Imported
from torchtrend.catalog import split_selectors
from torchtrend.cli.bearer import Bearer
from torchtrend.cli.flags import Request
from torchtrend.cli.inputs import run_options
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.formatting import printable
from torchtrend.model.report import ACTIVE, Report
from torchtrend.settings import Settings

POLL_SECONDS = 1.0
ANSWER_TIMEOUT_SECONDS = 120  # the report of a large run takes a while to read
# How long a server may be down: briefly at first, when the address may be wrong, and during a run
# for as long as a restart takes.
SHORT_OUTAGE_SECONDS, RESTART_OUTAGE_SECONDS = 5, 300


class _UnexpectedAnswer(TorchtrendError):
    """The server answered, but not as this version's API does."""


class Remote:
    """A client of a server's REST API."""

    def __init__(
        self, settings: Settings, url: str, show: Callable[[str], None] = lambda _: None
    ) -> None:
        self._address, self._show, self._session = server_address(url), show, requests.Session()
        if settings.token:
            self._session.auth = Bearer(settings.token.get_secret_value().strip())

    def compare(self, request: Request) -> Report:
        """Queue the run, wait for it, and return its report. Ctrl-C cancels the run."""
        body, headers = _run_body(request), {"Idempotency-Key": str(uuid4())}
        run = self._send("POST", "/runs", SHORT_OUTAGE_SECONDS, headers=headers, json=body).json()
        path, outage_seconds = f"/runs/{run['id']}", RESTART_OUTAGE_SECONDS
        try:
            while run["state"] in ACTIVE:
                self._show(printable(f"Run {run['id']}: {run['progress']}"))
                time.sleep(POLL_SECONDS)
                run = self._send("GET", f"{path}/overview", outage_seconds).json()
        except KeyboardInterrupt:
            outage_seconds = SHORT_OUTAGE_SECONDS
            self._send("POST", f"{path}/cancel", outage_seconds)
        try:
            facts = self._send("GET", f"{path}/facts", outage_seconds)
            return TypeAdapter(Report).validate_json(facts.content)
        except (_UnexpectedAnswer, ValidationError):
            raise TorchtrendError(
                f"The report from {self._address} cannot be read. The server and this command need "
                f"the same version of torchtrend. You can see the run at {self._address}{path}."
            ) from None

    def markdown(self, report: Report) -> str:
        path = f"/runs/{report.id}/report.md"
        return self._send("GET", path, SHORT_OUTAGE_SECONDS).content.decode()

    def send_bundle(self, packed: bytes) -> Imported:
        headers = {"Content-Type": "application/octet-stream"}
        answer = self._send("POST", "/bundles", SHORT_OUTAGE_SECONDS, headers=headers, data=packed)
        return TypeAdapter(Imported).validate_json(answer.content)

    def _send(
        self, method: str, path: str, outage_seconds: float, **arguments: Any
    ) -> requests.Response:
        """Send a request, and repeat it while the server is down, for up to `outage_seconds`."""
        deadline, url = time.monotonic() + outage_seconds, f"{self._address}/api/v1{path}"
        while True:
            try:
                answer = self._session.request(
                    method, url, timeout=ANSWER_TIMEOUT_SECONDS, **arguments
                )
                if answer.status_code < 500:
                    self._check(answer)
                    return answer
                problem = self._describe(answer)
            except requests.exceptions.SSLError:
                raise TorchtrendError(
                    f"{self._address} is not trusted. Name its certificate authority in "
                    "REQUESTS_CA_BUNDLE."
                ) from None
            except (requests.RequestException, ValueError):
                problem = f"{self._address} cannot be reached. Check --server."
            if time.monotonic() > deadline:
                raise TorchtrendError(problem)
            self._show(problem)
            time.sleep(POLL_SECONDS)

    def _check(self, answer: requests.Response) -> None:
        if answer.status_code == 401:
            raise UsageError(
                f"{self._address} wants a valid token in TORCHTREND_TOKEN. "
                "Whoever runs it can make one with `torchtrend token create NAME`."
            )
        if answer.status_code == 422:
            raise UsageError(_detail(answer))
        if not answer.ok or "html" in answer.headers.get("Content-Type", ""):
            raise _UnexpectedAnswer(self._describe(answer))

    def _describe(self, answer: requests.Response) -> str:
        return f"{self._address} answers with {answer.status_code}: {_detail(answer)}"


def server_address(url: str) -> str:
    """Return the value of --server with its scheme, and without the API's path."""
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    if urlsplit(url).scheme not in ("http", "https") or "@" in url:
        raise UsageError(
            "--server takes https://host or host:port, and TORCHTREND_TOKEN the token."
        )
    return url.rstrip("/").removesuffix("/api/v1")


def _run_body(request: Request) -> dict[str, object]:
    """Return the body of `POST /runs`. A server takes only names, and never code or files."""
    options, selectors = run_options(request), request.workloads or []
    if request.setup is not None or request.stmt is not None:
        raise UsageError("A server takes no code: leave out --server, or --setup and --stmt.")
    program_flags = [request.project, request.tests, request.whole, request.network]
    setting_flags = [request.variables, request.packages, request.packages_from, request.refs]
    if request.command is not None or any(program_flags) or any(setting_flags):
        raise UsageError(
            "A server takes no command, tests or settings. Name the program in "
            "[tool.torchtrend] on its disk, and choose it with -w."
        )
    if any(isinstance(selector, Path) for selector in split_selectors(selectors)):
        raise UsageError(
            "A server runs only what is on its own disk: put the file in its "
            "TORCHTREND_WORKLOADS, and select its workloads by name."
        )
    return {
        "builds": request.builds,
        "workloads": selectors,
        "pool": request.pool,
        **({} if options.plain.cards else {"device": options.device}),
        **({} if options.plain.threads else {"threads": options.threads}),
        "budget_seconds": options.budget_seconds,
        "timeout_seconds": options.timeout_seconds,
        "threshold": options.threshold,
        "hold_heap": options.hold_heap,
        "baseline": options.baseline,
        "remedies": options.remedies,
        **({} if options.results else {"results": False}),
    }


def _detail(answer: requests.Response) -> str:
    try:
        return printable(str(answer.json()["detail"]))
    except (ValueError, KeyError, TypeError):
        return "It does not seem to be a torchtrend server."
