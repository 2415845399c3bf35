"""A case's stand-alone program, headed by the commands that run it on each build."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchtrend import formatting
from torchtrend.catalog import list_catalog, reproducers
from torchtrend.errors import NotFoundError, suggest_closest
from torchtrend.exports.minimal import program as minimal_program
from torchtrend.exports.minimal import results_program
from torchtrend.model.build_specs import channel_of
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.report import ACTIVE
from torchtrend.projects.project import read_project
from torchtrend.releases.candidates import wheel_version
from torchtrend.releases.index_config import FOLDERS
from torchtrend.runs.masking import secrets_of
from torchtrend.settings import Settings
from torchtrend.store import results, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import EnvironmentRow, RunRow

FILE = "reproducer.py"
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
    """Return the reproducer of the case `name`, for all builds of the run or `only` for some.

    With `own_files`, the case's file is read even if it lies outside TORCHTREND_WORKLOADS.
    """
    with database.read() as session:
        run = runs.get(session, run_id)
        if not (stored_case := results.find_case(session, run_id, name)):
            hint = suggest_closest(name, [case.name for _, case in results.cases(session, run_id)])
            raise NotFoundError(f"Run {run_id} has no case {name!r}.{hint}")
        job_id, case = stored_case
        if minimal:
            comparisons = results.of_case(session, run_id, name)
            only, headline, program = _worst_minimal(run, name, comparisons, only)
            case = replace(case, packages=(), project=None)
            lines = [headline, f"Save this as {FILE}, and run it on each build:"]
        elif case.program:
            raise NotFoundError(
                f"{name} runs as it is in its project, so it can only have a minimal reproducer."
            )
        else:
            stored = results.reproducer(session, run_id, name)
            program = stored or _program_from_source(
                settings, run, case, own_files and not run.imported
            )
            lines = [f"{name}, to be saved as {FILE} and run on each build:"]
        environments = {
            row.build: row
            for row in results.environments(session, run_id)
            if row.job_id == job_id and row.facts and (not only or row.build in only)
        }
        lines += _instructions(run, case, environments, compact=minimal)
        if run.testbed and run.testbed.shipped:
            lines.append(f"It is from {run.testbed}.")
    # The first lines are fixed, because Python reads a file's encoding from its first two.
    heading = ["A reproducer from torchtrend.", "", *"\n".join(lines).splitlines()]
    return "".join(f"# {line}".rstrip() + "\n" for line in heading) + program


def best_reproducer(
    database: Database, settings: Settings, run_id: int, comparison: Comparison
) -> str | None:
    """Return a comparison's minimal reproducer, or else that of its whole case, or else None."""
    case, minimal = comparison.case, comparison.diagnosis.minimal is not None
    with suppress(NotFoundError):
        return reproducer(database, settings, run_id, case, comparison.pair, minimal=minimal)
    return None


def _instructions(
    run: RunRow, case: Case, environments: Mapping[str, EnvironmentRow], *, compact: bool
) -> Iterator[str]:
    """Yield the lines that say how to run the program on each build."""
    variables = HELD_HEAP if run.options.hold_heap else ""
    for build in run.builds:
        if build.name not in environments:
            continue
        command = variables + _command(build, environments[build.name], case)
        yield f"{build.name}: {command}" if compact else f"\n{build.name}:\n  {command}"
        yield from (f"  Also set: {flag} {text}" for flag, text in build.settings.shown.items())
    if case.project:
        yield "\nIt imports its project, which must be installed with its packages."
    if run.options.hold_heap:
        note = "The MALLOC settings keep page faults out of the timings."
        yield note if compact else f"\n{note}"


def _worst_minimal(
    run: RunRow, name: str, comparisons: Sequence[Comparison], only: Collection[str]
) -> tuple[tuple[str, str], str, str]:
    """Return the worst pair of builds with a minimal reproducer, what that shows, and its code."""
    chosen = (c for c in comparisons if not only or set(c.pair) <= set(only))
    worst_first = sorted(chosen, key=lambda comparison: comparison.rank)
    for comparison in worst_first:
        slower, check = comparison.diagnosis.minimal, comparison.results
        if slower:
            ratio, options = (
                formatting.change(slower.ratio),
                run.options.as_run_by(comparison.program),
            )
            headline = f"{slower.call.op}, from the case {name}, was {ratio} by itself."
            return comparison.pair, headline, minimal_program(slower.call, options)
        if check and (call := check.reproducer):
            headline = f"{call.op}, from the case {name}, gave other results by itself."
            return comparison.pair, headline, results_program(call)
    why = next(filter(None, (c.diagnosis.minimal_missing for c in worst_first)), None)
    if run.state != "finished":
        why = why or f"the run {'has not ended' if run.state in ACTIVE else 'was cut short'}"
    elif not any(comparison.losing_op for comparison in worst_first):
        why = why or "no op of it was found to be slower"
    raise NotFoundError(
        f"There is no minimal reproducer of {name}: {why or 'the run made none. Run it again'}."
    )


def _program_from_source(settings: Settings, run: RunRow, case: Case, own_files: bool) -> str:
    """Make a case's program from its workload file. A run stores only those of regressions."""
    file = Path(case.source)
    files = [file] if own_files and file.is_absolute() and file.is_file() else []
    project = read_project(Path(case.project)) if files and case.project else None
    catalog = list_catalog([*files, *settings.workloads], project=project, in_project=files)
    current = catalog.setups(run.options.device_type, [case]).get(case.setup)
    why = "its workload is not in TORCHTREND_WORKLOADS"
    if current and current.revision == case.revision:
        for program in reproducers([replace(current, variant=case.variant)], run.options).values():
            return secrets_of(settings, run.builds, [current]).mask(program)
        why = "its file cannot be read"
    elif current or files:
        why = "its workload has changed since"
    elif own_files:
        why = f"{file} is gone"
    cancelled = " by this cancelled run" if run.state == "cancelled" else ""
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
        index = f"https://download.pytorch.org/whl{FOLDERS[channel_of(version)]}/{version.local}"
        words += ["--index", index, "--index-strategy", "unsafe-best-match"]
    pins = [f"torch=={wheel_version(version)}", *_pins(row.lock or "", case.packages)]
    return shlex.join([*words, *(word for pin in pins for word in ("--with", pin)), FILE])


def _pins(lock: str, packages: Collection[str]) -> Iterator[str]:
    """Yield the case's packages with the versions that the lock file has."""
    locked = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", lock, re.MULTILINE))
    # Old releases of torch break under a current NumPy or setuptools, so those are pinned too.
    for text in dict.fromkeys(["numpy", "setuptools", *packages]):
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if (name := canonicalize_name(requirement.name)) != "torch" and name in locked:
            extras = ",".join(sorted(requirement.extras))
            yield f"{name}[{extras}]=={locked[name]}" if extras else f"{name}=={locked[name]}"
