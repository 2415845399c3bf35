"""Slowdowns of the shipped reference, as cases for benchmarks."""

import random
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.harness import SCRATCH
from torchtrend.bundles import reference
from torchtrend.exports.reproducer import reproducer
from torchtrend.model.builds import version_key
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import RegressionDetail
from torchtrend.server.services import triage
from torchtrend.settings import load_settings
from torchtrend.store.database import Database
from torchtrend.store.regressions import Filter


@cache
def reference_database() -> Database:
    return reference.open_reference(Path(SCRATCH.name), reference.BUNDLE.read_bytes())


def at_random(
    count: int, seed: int, fits: Callable[[Comparison], object] = bool
) -> list[RegressionDetail]:
    """Draw among the slowdowns that fit. They come by release, so few environments are needed."""
    database = reference_database()
    ids = sorted(regression.id for regression in triage.find(database, Filter(kind="slower")))
    fitting = [each for id in ids if fits((each := triage.detail(database, id)).comparison)]
    chosen = random.Random(seed).sample(fitting, count)
    return sorted(chosen, key=lambda each: [*map(version_key, each.comparison.pair[::-1])])


def own_code(database: Database, run_id: int, case: str) -> tuple[str, str]:
    """Return a case's code without ours, and the expression that gives its callable."""
    script = reproducer(database, load_settings(), run_id, case)
    code, _, ours = script.partition("def time_the_case():")
    return code, re.findall(r"    call = (.+)", ours)[0]
