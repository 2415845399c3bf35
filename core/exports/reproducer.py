"""A case's stand-alone program, headed by the commands that run it on each build."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend.catalog import list_catalog, reproducers
from torchtrend.errors import NotFoundError, closest
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.options import Options
from torchtrend.settings import Settings
from torchtrend.store import results, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import EnvironmentRow

FILE = "reproducer.py"
PUBLIC_TORCH_INDEX = "https://download.pytorch.org/whl"
HELD_HEAP = "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=100000000000 "


def reproducer(
    database: Database, settings: Settings, run_id: int, name: str, only: Collection[str] = ()
) -> str:
    """`only` limits the commands to some builds."""
    with database.read() as session:
        run = runs.get(session, run_id)
        cases = {case.name: (job_id, case) for job_id, case in results.cases(session, run_id)}
        if name not in cases:
            raise NotFoundError(f"Run {run_id} has no case {name!r}.{closest(name, cases)}")
        job_id, case = cases[name]
        if case.program:
            raise NotFoundError(f"{name} runs as it is in its project, so it has no reproducer.")
        met = {
            row.build: row for row in results.environments(session, run_id) if row.job_id == job_id
        }
        program = results.reproducer(session, run_id, name) or _afresh(settings, case, run.options)
        lines = [f"{case.name}, to be saved as {FILE} and run on each build:"]
        for build in run.builds:
            if (row := met.get(build.name)) and row.facts and (not only or build.name in only):
                heap = HELD_HEAP * run.options.hold_heap
                lines += ["", f"{build.name}:", f"  {heap}{_command(build, row, case)}"]
                lines += [
                    f"  Also set: {flag} {text}" for flag, text in build.settings.shown.items()
                ]
        if case.project:
            lines += ["", "It imports its project, which must be installed with its packages."]
        if run.options.hold_heap:
            lines += ["", "The MALLOC settings keep page faults out of the timings."]
    # The first line is fixed, because Python reads a file's encoding from its first two.
    heading = ["A reproducer from torchtrend.", "", *"\n".join(lines).splitlines()]
    return "".join(f"# {line}".rstrip() + "\n" for line in heading) + program


def _afresh(settings: Settings, case: Case, options: Options) -> str:
    """Programs are stored only for cases that regressed."""
    now = list_catalog(settings.workloads).setups(options.device_type, [case]).get(case.setup)
    if now and now.revision == case.revision:
        for program in reproducers([replace(now, variant=case.variant)], options).values():
            return program
    raise NotFoundError(
        f"No reproducer was kept for {case.name}, and its workload has changed since or is not "
        "in TORCHTREND_WORKLOADS."
    )


def _command(build: Build, row: EnvironmentRow, case: Case) -> str:
    if build.version is None or row.facts is None:
        return shlex.join([build.interpreter or "python", FILE])
    python = ".".join(row.facts.python.split(".")[:2])
    words = ["uv", "run", "--isolated", "--no-project", "--python", python]
    version = Version(build.version)
    if version.local:
        index = f"{PUBLIC_TORCH_INDEX}{'/nightly' * version.is_devrelease}/{version.local}"
        words += ["--index", index, "--index-strategy", "unsafe-best-match"]
    pins = [f"torch=={version}", *_pins(row.lock or "", case.packages)]
    return shlex.join([*words, *(word for pin in pins for word in ("--with", pin)), FILE])


def _pins(lock: str, packages: Collection[str]) -> Iterator[str]:
    """Old releases break under a current NumPy or setuptools, so those are pinned too."""
    locked = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", lock, re.MULTILINE))
    for text in dict.fromkeys(["numpy", "setuptools", *packages]):
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            continue
        if (name := canonicalize_name(wanted.name)) != "torch" and name in locked:
            extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
            yield f"{name}{extras}=={locked[name]}"
