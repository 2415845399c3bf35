"""How often verdicts are true: a release against itself, and with extra work planted.

python -m benchmarks.accuracy [--neighbour] [--one-install]

The two sides are separate installations of this environment's torch, which share no file.
"""

import shutil
import statistics
import sys
import sysconfig
import venv
from contextlib import nullcontext
from pathlib import Path

from benchmarks.cases.statements import STATEMENTS
from benchmarks.harness import SCRATCH, compare_planted, planted, rates, share
from benchmarks.neighbour import noisy_neighbour

# These cost several times as much a verdict, so they get fewer copies.
COSTLY = ["sum", "backward", "conv2d", "sort", "log_softmax"]
CHEAP = [name for name in STATEMENTS if name not in COSTLY]


def second_install() -> Path:
    """Return a Python with a copy of torch's files, which lie elsewhere on disk and in memory."""
    folder, ours = Path(SCRATCH.name, "install"), Path(sysconfig.get_path("purelib"))
    venv.create(folder)
    theirs = folder / ours.relative_to(sys.prefix)
    shutil.copytree(ours / "torch", theirs / "torch")
    for path in ours.iterdir():
        if path.name != "torch":
            (theirs / path.name).symlink_to(path)
    return folder / "bin" / "python"


def main(neighbour: bool, one_install: bool) -> None:
    cases = planted(0, 141, CHEAP) + planted(0, 4, COSTLY)
    if not neighbour:
        cases += planted(7.5, 29, CHEAP) + planted(10, 29, CHEAP) + planted(10, 2, COSTLY)
        cases += planted(20, 3)
    installs = [] if one_install else [Path(sys.executable), second_install()]
    with noisy_neighbour() if neighbour else nullcontext():
        comparisons, seconds = compare_planted(cases, installs=installs)
    print("| statement | µs | false alarms | finds +10 % | finds +20 % | same | interval holds |")
    for name in [*STATEMENTS, None]:
        rows = {case: row for case, row in comparisons.items() if name in (None, case.statement)}
        micros = statistics.median(row["baseline_seconds"] for row in rows.values()) * 1e6
        same = share(row["verdict"] == "same" for case, row in rows.items() if not case.percent)
        holds = share(r["low"] <= 1 <= r["high"] for c, r in rows.items() if not c.percent)
        verdicts = rates({case: row["verdict"] for case, row in rows.items()})
        print(f"| {name or 'all'} | {micros:.1f} | {verdicts} | {same} | {holds} |")
    equal = [row for case, row in comparisons.items() if not case.percent]
    unsafe = share(r["low"] > 1 + r["threshold"] or r["verdict"] == "slower" for r in equal)
    print(f"Equal cases that would make the decision not_safe: {unsafe}")
    for percent in (7.5, 10):
        missed = share(
            r["verdict"] == "same" for c, r in comparisons.items() if c.percent == percent
        )
        print(f"+{percent} % called same: {missed}")
    with_extra = {case: row for case, row in comparisons.items() if case.percent}
    holds = share(r["low"] <= 1 + c.percent / 100 <= r["high"] for c, r in with_extra.items())
    print(f"Intervals that hold the planted ratio: {holds}")
    print(f"Rounds a case: {statistics.fmean(row['rounds'] for row in comparisons.values()):.1f}")
    print(f"{seconds:.0f} s in all")


if __name__ == "__main__":
    main("--neighbour" in sys.argv, "--one-install" in sys.argv)
