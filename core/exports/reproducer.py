"""A case's stand-alone program, headed by the commands that run it on each build."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend import formatting
from torchtrend.catalog import list_catalog, reproducers
from torchtrend.errors import NotFoundError, closest
from torchtrend.exports.minimal import program as minimal_program
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.causes import Minimal
from torchtrend.model.comparisons import Comparison
from torchtrend.model.report import ACTIVE
from torchtrend.projects.project import read_project
from torchtrend.runs.masking import secrets_of
from torchtrend.settings import Settings
from torchtrend.store import results, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import EnvironmentRow, RunRow

FILE = "reproducer.py"
PUBLIC_TORCH_INDEX = "https://download.pytorch.org/whl"
HELD_HEAP = "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=100000000000 "


def reproducer(
    database: Database,
    settings: Settings,
    run_id: int,
    name: str,
    only: Collection[str] = (),
    *,
    minimal: bool = False,
    own_files: bool = False,
) -> str:
    """`only` limits it to some builds. With `own_files`, the case's file may lie anywhere."""
    with database.read() as session:
        run = runs.get(session, run_id)
        cases = {case.name: (job_id, case) for job_id, case in results.cases(session, run_id)}
        if name not in cases:
            raise NotFoundError(f"Run {run_id} has no case {name!r}.{closest(name, cases)}")
        job_id, case = cases[name]
        met = {
            row.build: row for row in results.environments(session, run_id) if row.job_id == job_id
        }
        if minimal:
            found, shown = _minimal(run, name, results.of_case(session, run_id, name), only)
            program, only = minimal_program(shown.call, run.options), found.pair
            case, ratio = replace(case, packages=(), project=None), formatting.change(shown.ratio)
            lines = [
                f"{shown.call.op}, from the case {case.name}, was {ratio} by itself.",
                f"Save this as {FILE}, and run it on each build:",
            ]
        elif case.program:
            raise NotFoundError(
                f"{name} runs as it is in its project, so it can only have a minimal reproducer."
            )
        else:
            program = results.reproducer(session, run_id, name) or _afresh(
                settings, run, case, own_files
            )
            lines = [f"{case.name}, to be saved as {FILE} and run on each build:"]
        for build in run.builds:
            if (row := met.get(build.name)) and row.facts and (not only or build.name in only):
                command = HELD_HEAP * run.options.hold_heap + _command(build, row, case)
                lines += (
                    [f"{build.name}: {command}"]
                    if minimal
                    else ["", f"{build.name}:", f"  {command}"]
                )
                lines += [
                    f"  Also set: {flag} {text}" for flag, text in build.settings.shown.items()
                ]
        if case.project:
            lines += ["", "It imports its project, which must be installed with its packages."]
        if run.options.hold_heap:
            lines += [""] * (not minimal) + [
                "The MALLOC settings keep page faults out of the timings."
            ]
    # The first lines are fixed, because Python reads a file's encoding from its first two.
    heading = ["A reproducer from torchtrend.", "", *"\n".join(lines).splitlines()]
    return "".join(f"# {line}".rstrip() + "\n" for line in heading) + program


def for_a_report(database: Database, settings: Settings, run_id: int, of: Comparison) -> str | None:
    """The minimal one where there is one, and else the whole case if that can be had."""
    with suppress(NotFoundError):
        return reproducer(database, settings, run_id, of.case, of.pair, minimal=bool(of.minimal))
    return None


def _minimal(
    run: RunRow, name: str, its: Sequence[Comparison], only: Collection[str]
) -> tuple[Comparison, Minimal]:
    """Of the pair of builds in which the case is worst."""
    chosen = (one for one in its if not only or set(one.pair) <= set(only))
    worst_first = sorted(chosen, key=lambda one: one.rank)
    for one in worst_first:
        if one.minimal:
            return one, one.minimal
    why = next(filter(None, (one.minimal_missing for one in worst_first)), None)
    if run.state != "finished":
        why = why or f"the run {'has not ended' if run.state in ACTIVE else 'was cut short'}"
    elif not any(one.losing_op for one in worst_first):
        why = why or "no op of it was found to be slower"
    raise NotFoundError(
        f"There is no minimal reproducer of {name}: {why or 'the run made none. Run it again'}."
    )


def _afresh(settings: Settings, run: RunRow, case: Case, own_files: bool) -> str:
    """Programs are stored only for cases that had regressed when their job ended."""
    file = Path(case.source)
    own = [file] if own_files and file.is_absolute() and file.is_file() else []
    project = read_project(Path(case.project)) if own and case.project else None
    catalog = list_catalog([*own, *settings.workloads], project=project, in_project=own)
    now = catalog.setups(run.options.device_type, [case]).get(case.setup)
    why = "its workload is not in TORCHTREND_WORKLOADS"
    if now and now.revision == case.revision:
        for program in reproducers([replace(now, variant=case.variant)], run.options).values():
            return secrets_of(settings, run.builds, [now]).mask(program)
        why = "its file cannot be read"
    elif now or own:
        why = "its workload has changed since"
    elif own_files:
        why = f"{file} is gone"
    cancelled = " by this cancelled run" * (run.state == "cancelled")
    raise NotFoundError(f"No reproducer was kept for {case.name}{cancelled}, and {why}.")


def _command(build: Build, row: EnvironmentRow, case: Case) -> str:
    # By their names alone, uv would look for a project's private packages on the public index.
    has_private_packages = bool(case.packages) and "# from " in (row.lock or "")
    if build.version is None or row.facts is None or has_private_packages:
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
