"""Whether public repositories run under torchtrend with no flag beyond the builds.

    python -m benchmarks.corpus installed|files|again CLONES [NAME...]

cases/corpus.toml lists the repositories. The folder CLONES has a clone of each, at its commit and
with its data. CLONES/.envs has the environment of each as its owner would have it, on torch 2.6.0.

`installed` activates that environment and compares `current` with `latest`. `files` has no
environment, as in CI, and stops once the program has run under both builds. After those two,
`again` tells how soon a second comparison begins to measure.
"""

import json
import os
import shlex
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import CASES, HOME, SCRATCH, share
from torchtrend.projects.installed import ACTIVE_VARIABLES
from torchtrend.projects.refs import commit_of

FIRST_RUN, FIRST_ROUND = b"First run under", b"Round 1,"


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str
    command: str = ""
    pytest: str = ""
    folder: str = ""
    data: str = ""
    candidate: str = "latest"  # another one where the program itself fails under that
    held_out: bool = False  # it was chosen after the others had passed

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]


def compare(
    repository: Repository, clones: Path, installed: bool, until: bytes | None = None
) -> tuple[dict[str, Any], float]:
    """Return the report and the seconds. The run is cancelled once its progress says `until`."""
    variables = {name: value for name, value in os.environ.items() if name not in ACTIVE_VARIABLES}
    variables |= {"TORCHTREND_HOME": str(HOME), "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    if installed:
        variables["VIRTUAL_ENV"] = str(clones / ".envs" / repository.short_name)
    (file := Path(SCRATCH.name, "report.json")).unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "torchtrend.cli", "compare", "--json", str(file)]
    command += ["current" if installed else "2.6.0", repository.candidate]
    program = ["--", *shlex.split(repository.command)]
    command += ["--pytest", repository.pytest] if repository.pytest else program
    start, output, seconds = time.monotonic(), b"", None
    with subprocess.Popen(
        command,
        cwd=clones / repository.short_name / repository.folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        while chunk := os.read(process.stdout.fileno(), 2**16):
            output = output[-2000:] + chunk
            if until and until in output and seconds is None:
                seconds = time.monotonic() - start
                process.terminate()
    if not file.exists():
        raise SystemExit(output.decode(errors="replace"))
    return json.loads(file.read_text()), seconds or time.monotonic() - start


def is_decided(report: dict[str, Any]) -> bool:
    """True if a command has the time of a step and a verdict on results, or tests have times."""

    def is_complete(comparison: dict[str, Any]) -> bool:
        if comparison["case"] != "program":
            return comparison["ratio"] is not None
        has_steps = any(metric["metric"] == "step" for metric in comparison["metrics"])
        return has_steps and comparison["outputs"] in ("agree", "differ")

    return bool(report["comparisons"]) and all(map(is_complete, report["comparisons"]))


def has_run(report: dict[str, Any]) -> bool:
    """True if the first runs passed in both builds."""
    passed = {m["build"] for m in report["measurements"] if m["survey"]}
    return len(passed) == 2


def passes(repository: Repository, clones: Path, installed: bool) -> bool:
    report, seconds = compare(repository, clones, installed, None if installed else FIRST_ROUND)
    passed = is_decided(report) if installed else has_run(report)
    print(f"{repository.name}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s")
    answer = [report["decision"]["sentence"]] if installed or not passed else []
    errors = {(c["error"] or "").partition("\n")[0] for c in report["comparisons"]}
    errors |= {build["error"] for build in report["builds"]}
    for line in filter(None, [*answer, *errors, *report["notes"]]):
        print(f"    {line}", flush=True)
    return passed


def main(mode: str, folder: str, *names: str) -> None:
    clones, listed = Path(folder).resolve(), tomllib.loads((CASES / "corpus.toml").read_text())
    repositories = [Repository(**fields) for fields in listed["repository"]]
    chosen = [r for r in repositories if r.short_name in names or not names]
    for repository in chosen:
        if commit_of(clones / repository.short_name, "HEAD") != repository.commit:
            raise SystemExit(f"Check out {repository.commit} of {repository.name}.")
    if mode == "again":
        for repository in chosen:
            own, files = (compare(repository, clones, i, FIRST_RUN)[1] for i in (True, False))
            print(f"{repository.name}: {own:.1f} s, and from its files {files:.1f} s", flush=True)
        return
    passed = {repository: passes(repository, clones, mode == "installed") for repository in chosen}
    print(f"Passed: {share(passed.values())}")
    print(f"Of those held out: {share(passed[r] for r in chosen if r.held_out)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
