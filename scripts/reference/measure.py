"""Has a server measure the last patch of every minor release, and confirm the regressions."""

import math
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import requests
from packaging.version import Version

from torchtrend.bundles.reference import (
    CHECKED_SLOWDOWN,
    CHECKED_SLOWDOWN_IN_OPS,
    UNCHECKED_METRICS,
)
from torchtrend.releases.resolve import latest_releases
from torchtrend.settings import load_settings
from torchtrend.store import runs
from torchtrend.store.database import Database, open_database

OLDEST = Version("1.13")  # the first that can be profiled
# A run's releases are all on the disk and in memory. Each is measured once for both its neighbours.
MAX_STEPS_IN_A_RUN = 4
# The seconds for each release. The few long cases have a run of their own, or they would get none.
BUDGETS = {("known", "forum", "models"): 30, ("ops",): 50}
THRESHOLD = 0.1  # hundreds of cases move by less with the layout of each release's code
RULES = [
    {"pattern": "all", "threshold": CHECKED_SLOWDOWN},
    {"pattern": "suite:ops", "threshold": CHECKED_SLOWDOWN_IN_OPS},
    {"pattern": "suite:ops", "metric": "drift", "muted": True},
    *({"pattern": "all", "metric": metric, "muted": True} for metric in UNCHECKED_METRICS),
]


def main() -> None:
    settings = load_settings()
    versions = [r.version for r in latest_releases(settings, 99) if Version(r.version) >= OLDEST]
    database = open_database(settings)
    with _server() as api:
        for builds in _overlapping(versions):
            for suites in BUDGETS:
                _queue(api, builds, suites)
            _wait_for_reviews(database)


def _overlapping(versions: Sequence[str]) -> list[Sequence[str]]:
    """Split the releases evenly into runs, each of which starts with the last of the one before."""
    steps = len(versions) - 1
    count = math.ceil(steps / MAX_STEPS_IN_A_RUN)
    ends = [steps * number // count for number in range(count + 1)]
    return [versions[first : last + 1] for first, last in pairwise(ends)]


@contextmanager
def _server() -> Iterator[str]:
    """Yield the address of a server's API, once its worker is there."""
    command = [sys.executable, "-P", "-m", "torchtrend.cli", "serve", "--no-reference", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(line := server.stdout.readline(), end="", flush=True)
            api = re.findall(r"is at (\S+)", line)[0] + "/api/v1"
            while not _send("GET", f"{api}/workers").json()["items"]:
                time.sleep(1)
            yield api
        finally:
            server.terminate()


def _queue(api: str, builds: Sequence[str], suites: tuple[str, ...]) -> None:
    """Queue a run, unless an earlier start has. The rules are to hold for its review alone."""
    for rule in _send("GET", f"{api}/rules").json()["items"]:
        _send("DELETE", f"{api}/rules/{rule['id']}")
    body = {"builds": builds, "workloads": suites, "threshold": THRESHOLD}
    body["budget_seconds"] = BUDGETS[suites] * len(builds)
    key = {"Idempotency-Key": " ".join([*builds, *suites])}
    _send("POST", f"{api}/runs", json=body, headers=key)
    for rule in RULES:
        _send("POST", f"{api}/rules", json=rule)


def _wait_for_reviews(database: Database) -> None:
    while True:
        with database.read() as session:
            if not runs.unreviewed(session):
                return
        time.sleep(5)


def _send(method: str, url: str, **arguments: object) -> requests.Response:
    answer = requests.request(method, url, timeout=300, **arguments)
    if not answer.ok:
        raise SystemExit(f"{method} {url}: {answer.text}")
    return answer


if __name__ == "__main__":
    main()
