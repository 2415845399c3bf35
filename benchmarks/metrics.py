"""How true the verdicts on other metrics than time are, and what they cost.

    python -m benchmarks.metrics equal
    python -m benchmarks.metrics planted [KIND...]
    python -m benchmarks.metrics cost COMMIT SELECTOR [OLD NEW]

`cost` runs the cases with this code and with that of a commit from before the metrics, in turns.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.cases.statements import STATEMENTS
from benchmarks.harness import CASES, SCRATCH, compare, interpreter, share

METRICS = ["memory_growth", "peak_memory", "first_call", "drift"]
METRIC_BY_KIND = {metric: metric for metric in METRICS} | {"garbage": "peak_memory"}
TIMED = [name for name in STATEMENTS if name != "log_softmax"]  # which takes 30 ms a call
PARTS = ["cli", "dashboard", "migrations", "server", "worker", "workloads"]


def run(copies: list[tuple[str, str, int]], *flags: str) -> list[dict[str, Any]]:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (folder / "statements.py").symlink_to(CASES / "statements.py")
    (folder / "piling.py").write_text((CASES / "piling.py").read_text() + f"declare({copies})\n")
    builds = [f"{side}={interpreter(side)}" for side in ("baseline", "candidate")]
    report, _ = compare(*builds, "-w", str(folder / "piling.py"), *flags)
    return list(report["comparisons"])


def equal() -> None:
    rows = run([(name, "none", copy) for name in TIMED for copy in range(23)], "--threshold", "50%")
    changes = [change for row in rows for change in row["metrics"]]
    print(f"False worse or better: {share(c['verdict'] in ('worse', 'better') for c in changes)}")
    for metric in METRICS:
        own = (change for change in changes if change["metric"] == metric)
        print(metric, dict(Counter("screened" if c["screened"] else c["verdict"] for c in own)))


def planted(*kinds: str) -> None:
    for kind in kinds or METRIC_BY_KIND:
        metric = METRIC_BY_KIND[kind]
        rows = run([(name, kind, copy) for name in TIMED for copy in range(2)])
        worse = [{c["metric"] for c in row["metrics"] if c["verdict"] == "worse"} for row in rows]
        print(f"{kind}: found {share(metric in names for names in worse)}", end="; ")
        print(f"another metric worse {share(bool(names - {metric}) for names in worse)}", end="; ")
        print(f"time {dict(Counter(row['verdict'] for row in rows))}")
        for row in (row for row, names in zip(rows, worse, strict=True) if metric not in names):
            (change,) = (c for c in row["metrics"] if c["metric"] == metric)
            verdict = "screened" if change["screened"] else change["verdict"]
            print(f"  {row['case']}, {row['baseline_seconds'] * 1e3:.2f} ms: {verdict}", flush=True)


def cost(commit: str, selector: str, *builds: str) -> None:
    tree, package = Path(SCRATCH.name, "tree"), Path(SCRATCH.name, "old", "torchtrend")
    subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", ".", tree], check=True)
    subprocess.run(["git", "-C", tree, "checkout", "--quiet", commit], check=True)
    package.mkdir(parents=True)
    for path in [*(tree / "core").iterdir(), *(tree / part for part in PARTS)]:
        (package / path.name).symlink_to(path)
    seconds: Counter[str] = Counter()
    for side in ("old", "new", "new", "old"):
        os.environ["PYTHONPATH"] = str(package.parent) if side == "old" else ""
        home = str(Path(SCRATCH.name, f"home-{side}"))
        seconds[side] += compare(*(builds or ("2.6.0", "2.7.1")), "-w", selector, home=home)[1] / 2
    old, new = seconds["old"], seconds["new"]
    print(f"{old:.0f} s at {commit}, and {new:.0f} s now: {new / old:.2f} times")


if __name__ == "__main__":
    {"equal": equal, "planted": planted, "cost": cost}[sys.argv[1]](*sys.argv[2:])
