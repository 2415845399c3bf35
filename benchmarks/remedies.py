"""How often `--remedies` finds a way round a slowdown of 2x or more, other than another version.

python -m benchmarks.remedies [SEED [HOW_MANY]]

The slowdowns are drawn from the shipped reference. The results of each remedy are then compared
again, in plain processes and by `torch.testing.assert_close`.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks import history
from benchmarks.harness import HOME, SCRATCH, compare_here, share
from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.model.builds import Build
from torchtrend.model.causes import Remedy
from torchtrend.model.regressions import RegressionDetail
from torchtrend.settings import Settings
from torchtrend.worker.environments import open_environments
from torchtrend.worker.explaining import remedies

SAVE_RESULT = """
import sys, torch
torch.set_num_threads(1)
torch.manual_seed(0)
result = ({call})()
torch.save(list(result) if isinstance(result, tuple) else result, sys.argv[1])
"""


def plain_result(python: Path, regression: RegressionDetail, remedy: Remedy | None) -> object:
    """Return the case's result, with the remedy applied as a user would apply it."""
    code, call = history.own_code(history.reference_database(), regression.run, regression.case)
    variables, script, saved = dict(os.environ), *(Path(SCRATCH.name, n) for n in ("r.py", "r.pt"))
    if remedy and remedy.description.startswith("set "):
        variables |= [remedy.description.removeprefix("set ").split("=")]
    lines = remedy.code if remedy and remedy.code else ""
    code = code.replace("from __future__ import annotations", "")
    script.write_text(
        f"from __future__ import annotations\n{lines}{code}{SAVE_RESULT.format(call=call)}"
    )
    subprocess.run([python, script, saved], env=variables, check=True)
    return torch.load(saved)


def changes_unsaid(pythons: Sequence[Path], regression: RegressionDetail, remedy: Remedy) -> bool:
    if remedy.outputs != "agree":  # the report then says that they differ, or were not compared
        return False
    before, after = (
        plain_result(pythons[0], regression, None),
        plain_result(pythons[1], regression, remedy),
    )
    try:
        torch.testing.assert_close(after, before, equal_nan=True, check_stride=False)
    except AssertionError as error:
        print(f"    in plain processes: {' '.join(str(error).split())}")
        if isinstance(before, torch.Tensor) and before.is_floating_point():
            step = torch.finfo(before.dtype).eps * before.abs().max()
            print(f"    that is {(after - before).abs().max() / step:.2f} eps of the largest value")
        return True
    return False


def main(seed: str = "0", count: str = "20") -> None:
    drawn = history.at_random(int(count), int(seed), lambda comparison: comparison.ratio >= 2)
    catalog, found, unsaid = list_catalog(), [], []
    for builds, group in groupby(drawn, key=lambda regression: regression.comparison.pair):
        wanted = [Build(name, name) for name in builds]
        for regression in group:
            with patch.object(remedies, "nearby_versions", return_value=[]):
                (row,) = compare_here(catalog, builds, [regression.case], remedies=True).comparisons
            print(f"{row.case} {' → '.join(builds)}: {formatting.verdicts(row)}")
            found.append(row.diagnosis.remedies)
            with open_environments(wanted, Settings(home=HOME), progress=lambda _: None) as opened:
                pythons = [opened.ready[build].python for build in builds]
                for remedy in row.diagnosis.remedies:
                    print(f"  {remedy.ratio:.2f}, {remedy.outputs}: {remedy.description}")
                    unsaid.append(changes_unsaid(pythons, regression, remedy))
            print(f"  tried: {'; '.join(map(formatting.attempt, row.diagnosis.tried))}", flush=True)
    usable = [[remedy for remedy in each if remedy.outputs != "differ"] for each in found]
    print(f"A remedy whose results do not differ: {share(map(bool, usable))}")
    agree = (any(remedy.outputs == "agree" for remedy in each) for each in found)
    print(f"A remedy whose results were compared, and agree: {share(agree)}")
    print(f"Remedies that change results without saying so: {share(unsaid)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
