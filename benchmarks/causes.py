"""What is reported of regressions of `ops`, once each is buried in a training step.

python -m benchmarks.causes [SEED [HOW_MANY]]

They are drawn from those in the shipped reference that have an op to blame when they run alone.
That op is the truth here.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle, groupby
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import history
from benchmarks.cases.buried import STEPS
from benchmarks.harness import CASES, HOME, SCRATCH, compare_here, share
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.exports.minimal import program
from torchtrend.exports.reproducer import HELD_HEAP
from torchtrend.model.builds import Build
from torchtrend.model.causes import Minimal
from torchtrend.model.comparisons import Comparison
from torchtrend.model.options import Options
from torchtrend.settings import Settings
from torchtrend.worker.environments import open_environments
from torchtrend.worker.explaining import details
from torchtrend.worker.measuring import profiling

ADDED = [0.15, 0.2, 0.25, 0.3]  # of a step's time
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
    with ExitStack() as patched:
        for module, name in EXPLAINING:
            patched.enter_context(patch.object(module, name, timed(getattr(module, name))))
        report = compare_here(list_catalog([file], built_in=False), builds, [file])
    return {row.case: row for row in report.comparisons}, sum(spent)


def bury(alone: Mapping[int, Comparison], steps: Mapping[str, Comparison]) -> dict[int, tuple]:
    """Each op is run often enough to add its share, but takes at most two thirds of the step."""
    known, cases = {case.name: case for case in list_catalog().cases["cpu"]}, {}
    for (id, row), step, added in zip(alone.items(), cycle(STEPS), cycle(ADDED)):
        case, lost = known[row.case], row.ratio - 1
        added = min(added, lost * 2 / 3)
        runs = added * steps[step].time.baseline / row.time.baseline / (lost - added)
        cases[id] = step, max(1, round(runs)), case.source, case.workload, case.params
    return cases


def plain_ratio(pythons: Sequence[Path], minimal: Minimal) -> float:
    """Return a reproducer's ratio as a user gets it, in a plain process of each build."""
    command = "-c", program(minimal.call, Options())
    variables = dict(word.split("=") for word in HELD_HEAP.split())
    printed = (subprocess.check_output([python, *command], env=variables) for python in pythons)
    before, after = (float(text.split()[2]) for text in printed)
    return after / before


def is_right(buried: Comparison, alone: Comparison) -> bool:
    op = buried.losing_op
    at_line = bool(op and (op.source or "").endswith(f"buried.py:{LINE}"))
    return bool(op and at_line and op.op in alone.blamed_ops)


def main(seed: str = "0", count: str = "30") -> None:
    drawn = history.at_random(int(count), int(seed), lambda c: c.case[:3] == "op_" and c.blamed_op)
    alone = {regression.id: regression.comparison for regression in drawn}
    steps = measure(drawn[-1].comparison.pair, {step: (step,) for step in STEPS})[0]
    cases, rows, seconds = bury(alone, steps), [], 0.0
    for builds, group in groupby(drawn, key=lambda regression: regression.comparison.pair):
        ids = [regression.id for regression in group]
        comparisons, spent = measure(builds, {f"case_{id}": cases[id] for id in ids})
        seconds += spent
        with open_environments(
            [Build(name, name) for name in builds], Settings(home=HOME), progress=lambda _: None
        ) as opened:
            pythons = [opened.ready[build].python for build in builds]
            for id in ids:
                buried = comparisons[f"case_{id}"]
                minimal = buried.diagnosis.minimal
                plain = plain_ratio(pythons, minimal) if minimal else 0
                rows.append((buried, is_right(buried, alone[id]), plain))
                print(f"{alone[id].case} {' → '.join(builds)}, in the {cases[id][0]}")
                print(f"  {formatting.verdicts(buried)}. Truth: {alone[id].blamed_ops}")
                said = formatting.cause(buried) or formatting.hidden_loss(buried)
                print(f"  right: {rows[-1][1]}. {said}")
                missing = buried.diagnosis.minimal_missing
                print(f"  minimal: {missing or f'{plain:.2f} in plain processes'}", flush=True)
    slower = [row for row in rows if row[0].is_slower]
    for title, some in [("Of all", rows), ("Of those called slower", slower)]:
        print(title)
        print(f"  the right op and line: {share(right for _, right, _ in some)}")
        is_wrong = (bool(buried.losing_op) and not right for buried, right, _ in some)
        print(f"  another op or line named: {share(is_wrong)}")
        shows = (right and plain > 1 + Options().threshold for _, right, plain in some)
        print(f"  a minimal reproducer that shows it: {share(shows)}")
        has_native = (right and bool(buried.diagnosis.native) for buried, right, _ in some)
        print(f"  a native difference: {share(has_native)}")
    print(f"Explaining took {seconds / max(1, len(slower)):.1f} s of one core for each slower case")


if __name__ == "__main__":
    main(*sys.argv[1:])
