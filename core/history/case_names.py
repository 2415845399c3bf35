"""The names by which a run's cases go in the history, where the runs of many projects meet.

A command or test that was typed goes by its project, as in "acme: train.py --epochs 1". A named
program keeps its name, unless a program of another project had it first. A snippet has no life
beyond its code, so it goes by its revision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from sqlalchemy.orm import Session

from torchtrend.catalog import snippet
from torchtrend.catalog.programs import COMMAND_NAME, PROGRAMS_SUITE
from torchtrend.formatting import printable
from torchtrend.model.cases import Case
from torchtrend.projects.fingerprints import short_hash
from torchtrend.store import series

MAX_COMMAND_CHARACTERS = 160  # a name is a key of the database, and a part of addresses


def in_history(session: Session, cases: Sequence[Case], *, local: bool) -> dict[str, Case]:
    """Return each case as the history names it, by its name in the run."""
    programs = [case.name for case in cases if case.program]
    namesakes = series.namesakes(session, programs) if programs else {}
    renamed = {case.name: case for case in cases}
    for case in cases:
        if case.program:
            renamed[case.name] = _program(case, namesakes.get(case.name, []))
        elif local and case.name == snippet.NAME:
            renamed[case.name] = replace(case, workload=f"{case.name} {case.revision[:6]}")
    return renamed


def _program(case: Case, namesakes: Sequence[Case]) -> Case:
    for known in namesakes:
        is_same_command = not _is_typed_command(case) or known.description == case.description
        if is_same_command and _is_same_project(known, case):
            return replace(case, workload=known.workload, variant=known.variant)
    taken = {known.name for known in namesakes}
    *likelier, last = _choices(case)
    return next((choice for choice in likelier if choice.name not in taken), last)


def _choices(case: Case) -> Iterator[Case]:
    if PROGRAMS_SUITE in case.suites:
        yield case
    own_name = _command(case) if _is_typed_command(case) else case.workload
    for project in map(printable, (_project_name(case), case.project or "")):
        variant = case.variant and f"{project}: {case.variant}"
        yield replace(case, workload=f"{project}: {own_name}", variant=variant)


def _is_same_project(one: Case, other: Case) -> bool:
    """True of one folder, one declared name, or a copy of the code in a folder of the same name."""
    if one.project == other.project:
        return True
    is_vouched_for = one.project_name or other.project_name or one.revision == other.revision
    return bool(is_vouched_for) and _project_name(one) == _project_name(other)


def _project_name(case: Case) -> str:
    return case.project_name or PurePath(case.project or "").name


def _is_typed_command(case: Case) -> bool:
    return case.name == COMMAND_NAME and PROGRAMS_SUITE not in case.suites


def _command(case: Case) -> str:
    command = " ".join(printable(case.description).split())
    command = command if command.startswith("python -") else command.removeprefix("python ")
    if len(command) <= MAX_COMMAND_CHARACTERS:
        return command
    return f"{command[:MAX_COMMAND_CHARACTERS]}… {short_hash(command)[:6]}"
