"""What is reported of the worst regressions of `ops`, once each is buried in a training step.

torchtrend compare 2.6.0 2.7.1 -w ops --json ops.json
python -m benchmarks.causes ops.json
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.cases.buried import STEPS
from benchmarks.harness import CASES, HOME, SCRATCH, share
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.exports.minimal import program
from torchtrend.exports.reproducer import HELD_HEAP
from torchtrend.model.builds import Build
from torchtrend.model.causes import Minimal
from torchtrend.model.comparisons import Comparison
from torchtrend.model.options import Options
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
from torchtrend.worker.environments import open_environments
from torchtrend.worker.explaining import details
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring import profiling

WORST, ADDED = 30, [0.15, 0.2, 0.25, 0.3]  # of a step's time
EXPLAINING = [(profiling, "profile_slowdowns"), (details, "explain_slowdowns")]
SOURCE = (CASES / "buried.py").read_text()
LINE = 1 + SOURCE[: SOURCE.index("  # buried")].count("\n")


def measure(
    builds: Sequence[str], cases: Mapping[str, tuple]
) -> tuple[dict[str, Comparison], float]:
    """Return the comparisons by case, and the seconds that explaining took in one lane."""
    file = Path(tempfile.mkdtemp(dir=SCRATCH.name), "buried.py")
    file.write_text(SOURCE + "".join(f"declare{(name, *case)}\n" for name, case in cases.items()))
    spent = []

    def timed(function: Callable[..., None]) -> Callable[..., None]:
        def run(*arguments: Any) -> None:
            before = time.monotonic()
            function(*arguments)
            spent.append((time.monotonic() - before) * settings.lanes)

        return run

    settings = Settings(home=HOME)
    here = LocalWorker(settings, open_database(settings), Options(), lambda progress: None)
    with ExitStack() as patched:
        for module, name in EXPLAINING:
            patched.enter_context(patch.object(module, name, timed(getattr(module, name))))
        report = here.compare(list_catalog([file], built_in=False), builds, [file])
    return {row.case: row for row in report.comparisons}, sum(spent)


def bury(worst: Sequence[dict[str, Any]], steps: Mapping[str, Comparison]) -> dict[str, tuple]:
    """Each op is run often enough to add its share, but takes at most two thirds of the step."""
    known, cases = {case.name: case for case in list_catalog().cases["cpu"]}, {}
    for row, step, added in zip(worst, cycle(STEPS), cycle(ADDED)):
        case, lost = known[row["case"]], row["ratio"] - 1
        added = min(added, lost * 2 / 3)
        step_seconds = steps[step].changes["time"].baseline
        runs = added * step_seconds / row["baseline_seconds"] / (lost - added)
        named = case.source, case.workload, case.params
        cases[f"case_{len(cases)}_in_{step}"] = step, max(1, round(runs)), *named
    return cases


def plain_ratio(pythons: Sequence[Path], minimal: Minimal) -> float:
    """Return a reproducer's ratio as a user gets it, in a plain process of each build."""
    command = "-c", program(minimal.call, Options())
    variables = dict(word.split("=") for word in HELD_HEAP.split())
    printed = (subprocess.check_output([python, *command], env=variables) for python in pythons)
    before, after = (float(text.split()[2]) for text in printed)
    return after / before


def main(report: dict[str, Any]) -> None:
    builds = [build["name"] for build in report["builds"]]
    slower = [row for row in report["comparisons"] if row["verdict"] == "slower" and row["ops"]]
    worst = sorted(slower, key=lambda row: -row["ratio"])[:WORST]
    cases = bury(worst, measure(builds, {step: (step,) for step in STEPS})[0])
    comparisons, seconds = measure(builds, cases)
    wanted = [Build(name, name) for name in builds]
    right, wrong, shown = {}, {}, {}
    with open_environments(wanted, Settings(home=HOME), progress=lambda _: None) as opened:
        pythons = [opened.ready[build].python for build in builds]
        for name, alone in zip(cases, worst, strict=True):
            row, op = formatting.comparison_document(comparisons[name]), comparisons[name].losing_op
            at_line = bool(op and (op.source or "").endswith(f"buried.py:{LINE}"))
            right[name] = bool(op and at_line and re.search(f"(^|; ){op.op}[ :]", alone["cause"]))
            wrong[name] = bool(op) and not right[name]
            plain = plain_ratio(pythons, row.minimal) if row.minimal else 0
            shown[name] = right[name] and plain > 1 + Options().threshold
            print(f"{alone['case']} {alone['ratio']:.2f}, {name}: {row.verdict} {row.ratio:.2f}")
            print(f"  right: {right[name]}. {row.cause or row.hidden_loss}")
            print(f"  minimal: {row.minimal_missing or f'{plain:.2f} in plain processes'}")
            print(f"  native: {row.native_missing or [change.function for change in row.native]}")
    called = [name for name in cases if comparisons[name].is_slower]
    for title, names in [("Of all", list(cases)), ("Of those called slower", called)]:
        print(title)
        print(f"  the right op and line: {share(right[name] for name in names)}")
        print(f"  another op or line named: {share(wrong[name] for name in names)}")
        print(f"  a minimal reproducer that shows it: {share(shown[name] for name in names)}")
        has_native = (right[name] and bool(comparisons[name].diagnosis.native) for name in names)
        print(f"  a native difference: {share(has_native)}")
    print(f"Explaining took {seconds / max(1, len(called)):.1f} s of one core for each slower case")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
