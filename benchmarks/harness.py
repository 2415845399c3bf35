"""What the benchmarks share: running the product as a user does, and counting verdicts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.cases.statements import STATEMENTS
from torchtrend.catalog import Catalog
from torchtrend.model.options import Options
from torchtrend.model.report import Report
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
from torchtrend.worker.local import LocalWorker, Selectors

CASES = Path(__file__).with_name("cases")
TORCH = version("torch").partition("+")[0]  # the peers use this environment's, and we the same
SCRATCH = tempfile.TemporaryDirectory(prefix="torchtrend-benchmark-")
HOME = Path(os.environ.get("TORCHTREND_HOME") or SCRATCH.name)


@dataclass(frozen=True)
class Planted:
    statement: str
    percent: float
    copy: int

    @property
    def name(self) -> str:
        return f"planted[statement={self.statement},percent={self.percent},copy={self.copy}]"


def planted(percent: float, copies: int, statements: Iterable[str] = STATEMENTS) -> list[Planted]:
    return [Planted(name, percent, copy) for name in statements for copy in range(copies)]


def compare(
    *arguments: str, workloads: Path | None = None, **settings: str
) -> tuple[dict[str, Any], float]:
    """Return the report, and the seconds from starting the command to its end."""
    variables = os.environ | {"TORCHTREND_HOME": str(HOME)}
    variables |= {f"TORCHTREND_{name.upper()}": value for name, value in settings.items()}
    variables["TORCHTREND_WORKLOADS"] = str(workloads or "")
    command = [sys.executable, "-P", "-m", "torchtrend.cli", "compare", "--json", "-", *arguments]
    start = time.monotonic()
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout), time.monotonic() - start


def compare_here(
    catalog: Catalog, builds: Sequence[str], selectors: Selectors, **options: Any
) -> Report:
    """Compare in this process, where causes are typed facts and not yet sentences."""
    settings = Settings(home=HOME)
    worker = LocalWorker(settings, open_database(settings), Options(**options), lambda _: None)
    return worker.compare(catalog, builds, selectors)


def compare_planted(
    cases: Sequence[Planted], *flags: str, installs: Sequence[Path] = (), **settings: str
) -> tuple[dict[Planted, dict[str, Any]], float]:
    """Compare one torch with itself, or two `installs`. The candidate does the extra work."""
    builds = [f"a={TORCH}", f"b={TORCH}"]
    if installs or any(case.percent for case in cases):
        sides = zip(("baseline", "candidate"), installs or [Path(sys.executable)] * 2, strict=True)
        builds = [f"{side}={interpreter(side, python)}" for side, python in sides]
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (folder / "statements.py").symlink_to(CASES / "statements.py")
    rows = f"declare({[astuple(case) for case in cases]})\n"
    (folder / "planted.py").write_text((CASES / "planted.py").read_text() + rows)
    report, seconds = compare(
        *builds, "-w", str(folder / "planted.py"), *flags, workloads=None, **settings
    )
    by_name = {comparison["case"]: comparison for comparison in report["comparisons"]}
    return {case: by_name[case.name] for case in cases}, seconds


def interpreter(side: str, python: Path = Path(sys.executable)) -> Path:
    """Return a Python that knows which side it is."""
    script = Path(SCRATCH.name, f"python-{side}")
    script.write_text(f'#!/bin/sh\nPLANTED_SIDE={side} exec "{python}" "$@"\n')
    script.chmod(0o755)
    return script


def share(hits: Iterable[bool]) -> str:
    counted = list(hits)
    if not counted:
        return "-"
    return f"{sum(counted):,} of {len(counted):,} ({100 * sum(counted) / len(counted):.1f} %)"


def rates(verdicts: dict[Planted, str]) -> str:
    """Return the cells for false alarms, and for finding +10 % and +20 %."""
    alarms = share(v in ("slower", "faster") for c, v in verdicts.items() if not c.percent)
    hits = [share(v == "slower" for c, v in verdicts.items() if c.percent == p) for p in (10, 20)]
    return " | ".join([alarms, *hits])
