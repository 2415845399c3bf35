"""Whether the right op is blamed when it is buried in a larger step, and what explaining costs.

python -m benchmarks.causes
"""

import tempfile
import time
from collections.abc import Mapping
from itertools import cycle, product
from pathlib import Path
from unittest.mock import patch

from benchmarks.cases.buried import OPS, STEPS
from benchmarks.harness import CASES, HOME, SCRATCH, share
from torchtrend.catalog import list_catalog
from torchtrend.model.options import Options
from torchtrend.model.report import Comparison
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring import profiling
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes

BUILDS = ["2.6.0", "2.7.1"]
ADDED = [0.12, 0.2, 0.28]
Cases = Mapping[str, tuple[str | None, str | None, int]]  # step, op, and how often the op runs


def measure(cases: Cases) -> tuple[dict[str, Comparison], float, float]:
    """With the seconds of the whole run, and of explaining."""
    file = Path(tempfile.mkdtemp(dir=SCRATCH.name), "buried.py")
    rows = "".join(f"declare{(name, *case)}\n" for name, case in cases.items())
    file.write_text((CASES / "buried.py").read_text() + rows)
    explain, spent = profiling.explain, []

    def timed(probes: Probes, ledger: JobResults) -> None:
        before = time.monotonic()
        explain(probes, ledger)
        spent.append(time.monotonic() - before)

    settings, start = Settings(home=HOME), time.monotonic()
    here = LocalWorker(settings, open_database(settings), Options(), lambda progress: None)
    with patch.object(profiling, "explain", timed):
        report = here.compare(list_catalog([file], built_in=False), BUILDS, [file])
    return {one.case: one for one in report.comparisons}, time.monotonic() - start, sum(spent)


def bury(alone: Mapping[str, Comparison]) -> Cases:
    """Each op that is slower on this machine, run often enough to add its share to each step."""
    cases, shares = {}, cycle([*ADDED, *ADDED[1:], ADDED[0]])
    for op, step in product(OPS, STEPS):
        ratio, seconds = alone[op].ratio or 1, alone[op].baseline_seconds or 1
        added = min(next(shares), (ratio - 1) * 0.7)
        if alone[op].verdict == "slower" and added >= 0.1:
            runs = added * (alone[step].baseline_seconds or 0) / seconds / (ratio - 1 - added)
            cases[f"{op}_in_{step}"] = step, op, max(1, round(runs))
    return cases


def main() -> None:
    alone, *_ = measure({op: (None, op, 1) for op in OPS} | {s: (s, None, 0) for s in STEPS})
    trials = bury(alone)
    found, *_ = measure(trials)
    right = {}
    for name, (_, op, _) in trials.items():
        one = found[name]
        right[name] = bool(one.ops) and one.ops[0].op == f"aten::{op}"
        print(f"{name:44}{one.verdict:8}{one.ratio:.2f}  {right[name]!s:6}{one.cause}")
    slower = [name for name in trials if found[name].verdict == "slower"]
    print(f"{len({op for _, op, _ in trials.values()})} ops; the right one comes first in")
    print(f"  {share(right.values())} of all trials")
    print(f"  {share(right[name] for name in slower)} of those that were called slower")
    regressing = dict(list(trials.items())[:12:3])
    plain = {f"plain_{n}": (step, None, 0) for n, step in enumerate(STEPS * 12)}
    found, seconds, spent = measure(regressing | plain)
    count = sum(one.verdict == "slower" for one in found.values())
    print(f"Explaining {count} of {len(found)} cases took {spent:.1f} s of {seconds:.0f} s")


if __name__ == "__main__":
    main()
