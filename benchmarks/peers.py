"""asv and torch.utils.benchmark on the planted cases: verdicts, and seconds taken."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import CASES, SCRATCH, Planted

SIDES = ("baseline", "candidate")
THRESHOLD = 1.05
ASV_SUITE = """
from .statements import build

class Planted:
    params = {keys!r}

    def setup(self, key):
        name, percent, _ = key.split("-")
        self.call = build(name, float(percent))

    def time_call(self, key):
        self.call()
"""
TIMER = """
import json, sys
from torch.utils.benchmark import Timer
from statements import build
timers = (Timer("call()", globals={"call": build(*case)}) for case in json.loads(sys.argv[1]))
print(json.dumps([timer.blocked_autorange().median for timer in timers]))
"""


def asv(cases: Sequence[Planted], *flags: str) -> tuple[dict[str, dict[Planted, str]], float]:
    """On an existing environment. Its verdicts by its own factor of 1.1, and by ours."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    keys = {f"{case.statement}-{case.percent}-{case.copy}": case for case in cases}
    (folder / "suite").mkdir()
    (folder / "suite/__init__.py").touch()
    (folder / "suite/statements.py").write_text((CASES / "statements.py").read_text())
    (folder / "suite/planted.py").write_text(ASV_SUITE.format(keys=list(keys)))
    settings = {"version": 1, "project": "planted", "repo": ".", "benchmark_dir": "suite"}
    settings |= {"branches": ["main"], "environment_type": "existing"}
    (folder / "asv.conf.json").write_text(json.dumps(settings))

    def run(*command: str, side: str = "") -> str:
        return _run(command, folder, HOME=str(folder), PLANTED_SIDE=side)

    run("git", "init", "--initial-branch", "main")
    commits = []
    for side in SIDES:
        run(
            "git", "-c", "user.name=asv", "-c", "user.email=", "commit", "--allow-empty", "-m", side
        )
        commits.append(run("git", "rev-parse", "HEAD").strip())
    command = (sys.executable, "-m", "asv")
    run(*command, "machine", "--yes")
    start = time.monotonic()
    for side, commit in zip(SIDES, commits, strict=True):
        run(*command, "run", "--python=same", "--set-commit-hash", commit, *flags, side=side)
    seconds = time.monotonic() - start
    verdicts = {}
    for factor in ("1.1", str(THRESHOLD)):
        table = run(*command, "compare", "--factor", factor, *commits)
        marks = {key: mark for mark, key in re.findall(r"^\| *(\S?) *\|.*\('(.+)'\)", table, re.M)}
        words = {"+": "slower", "-": "faster", "": "same"}
        verdicts[factor] = {case: words[marks[key]] for key, case in keys.items()}
    return verdicts, seconds


def torch_timer(cases: Sequence[Planted]) -> tuple[dict[Planted, str], float]:
    """One side after the other, and the ratio of the medians against our threshold."""
    listed = json.dumps([(case.statement, case.percent) for case in cases])
    start = time.monotonic()
    before, after = (
        json.loads(_run([sys.executable, "-c", TIMER, listed], CASES, PLANTED_SIDE=side))
        for side in SIDES
    )
    verdicts = {
        case: "slower" if new / old >= THRESHOLD else "faster" if old / new >= THRESHOLD else "same"
        for case, old, new in zip(cases, before, after, strict=True)
    }
    return verdicts, time.monotonic() - start


def _run(command: Sequence[str], folder: Path, **variables: str) -> str:
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", **variables}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout
