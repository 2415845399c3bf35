"""Slowdowns timed again with plain `timeit`, and with none of our measuring code.

python -m benchmarks.recount RUN [HOW_MANY]         a run's worst, one of each op
python -m benchmarks.recount reference [HOW_MANY]   the shipped reference's, chosen at random
"""

import math
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import history
from benchmarks.harness import SCRATCH, share
from torchtrend.model.builds import Build
from torchtrend.model.comparisons import Comparison
from torchtrend.runs import reports
from torchtrend.settings import load_settings
from torchtrend.store.database import Database, open_database
from torchtrend.worker.environments import open_environments

PROCESSES = 3  # of each build, in turns. The quickest counts, as timeit's manual advises
HELD_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(10**11)}
TIMEIT = """
import timeit, torch
torch.set_num_threads(1)
torch.manual_seed(0)
timer = timeit.Timer({call})
calls = max(1, int(0.01 / min(timer.repeat(3, 1))))
print(min(timer.repeat(30, calls)) / calls)
"""

Slowdown = tuple[int, Comparison]  # with its run


def worst_of_run(database: Database, run_id: int, count: int) -> list[Slowdown]:
    slower = [c for c in reports.report(database, run_id).comparisons if c.is_slower]
    of_each_op = {row.op: row for row in reversed(slower)}
    return [(run_id, row) for row in sorted(of_each_op.values(), key=lambda row: row.rank)[:count]]


def ratio_by_timeit(database: Database, run_id: int, comparison: Comparison) -> float:
    """Time the case's own code in plain processes."""
    settings, script = load_settings(), Path(SCRATCH.name, "with_timeit.py")
    code, call = history.own_code(database, run_id, comparison.case)
    script.write_text(code + TIMEIT.format(call=call))
    builds = [Build(version, version) for version in comparison.pair]
    with open_environments(builds, settings, progress=lambda text: None) as opened:
        commands = [[opened.ready[build.name].python, script] for build in builds]
        turns = [list(map(_seconds, commands)) for _ in range(PROCESSES)]
    before, after = map(min, zip(*turns, strict=True))
    return after / before


def _seconds(command: list[Path]) -> float:
    return float(subprocess.check_output(command, env=os.environ | HELD_HEAP).split()[-1])


def main(what: str, count: str = "20") -> None:
    if what == "reference":
        database = history.reference_database()
        slowdowns = [(each.run, each.comparison) for each in history.at_random(int(count), seed=0)]
    else:
        database = open_database(load_settings())
        slowdowns = worst_of_run(database, int(what), int(count))
    holds = []
    for run_id, row in slowdowns:
        again = ratio_by_timeit(database, run_id, row)
        holds.append(again >= math.sqrt(row.ratio))
        print(
            f"| `{row.case}` | {' → '.join(row.pair)} | {row.ratio:.2f} | {again:.2f} |", flush=True
        )
    print(f"timeit shows at least half of the slowdown in {share(holds)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
