"""A run's worst slowdowns, timed again by their reproducers, with none of our measuring code.

python -m benchmarks.recount RUN [HOW_MANY]
"""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import SCRATCH
from torchtrend.exports.reproducer import reproducer
from torchtrend.model.builds import Build
from torchtrend.runs import reports
from torchtrend.settings import load_settings
from torchtrend.store.database import open_database
from torchtrend.worker.environments import open_environments

PROCESSES = 2
HELD_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(10**11)}


def millis(python: Path, program: Path) -> float:
    done = subprocess.run([python, program], env=os.environ | HELD_HEAP, capture_output=True)
    return float(re.findall(rb"(\S+) ms a call", done.stdout)[-1])


def main(run_id: int, how_many: int = 5) -> None:
    settings, program = load_settings(), Path(SCRATCH.name, "reproducer.py")
    database = open_database(settings)
    slower = [c for c in reports.report(database, run_id).comparisons if c.is_slower]
    of_each_op = {row.op: row for row in reversed(slower)}
    builds = [Build(version, version) for version in slower[0].pair]
    with open_environments(builds, settings, progress=lambda text: None) as opened:
        pythons = [opened.ready[build.name].python for build in builds]
        for row in sorted(of_each_op.values(), key=lambda row: row.rank)[:how_many]:
            program.write_text(reproducer(database, settings, run_id, row.case))
            times = [[millis(python, program) for python in pythons] for _ in range(PROCESSES)]
            again = statistics.geometric_mean(after / before for before, after in times)
            print(f"| `{row.case}` | {row.ratio:.1f} | {again:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
