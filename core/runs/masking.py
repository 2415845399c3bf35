"""The secrets of a run, and its builds and cases as they are stored: without them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchtrend import secrets
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.projects import build_settings
from torchtrend.projects.project import read_project
from torchtrend.secrets import Secrets
from torchtrend.settings import Settings


def secrets_of(settings: Settings, builds: Sequence[Build], cases: Sequence[Case]) -> Secrets:
    """Return the host's own secrets, and those that it would give to these cases and builds."""
    variables = _variables(builds, cases)
    for folder in {case.project for case in cases if case.project}:
        variables += build_settings.unlabelled(read_project(Path(folder)).table.env)
    passed = secrets.in_variables(variables) | secrets.in_passed_variables(variables)
    return settings.secrets() | passed | secrets_in(builds, cases)


def secrets_in(builds: Sequence[Build], cases: Sequence[Case]) -> Secrets:
    """Return the secrets that are written out in commands and variables."""
    known = secrets.in_variables(_variables(builds, cases))
    for program in {case.program for case in cases if case.program}:
        known |= secrets.in_command(program.command)
    return known


def _variables(builds: Sequence[Build], cases: Sequence[Case]) -> list[str]:
    programs = {case.program for case in cases if case.program}
    variables = [text for build in builds for text in build.settings.variables]
    return variables + [text for program in programs for text in program.variables]


def masked_build(build: Build, known: Secrets) -> Build:
    variables = known.mask_each(build.settings.variables)
    return replace(build, settings=replace(build.settings, variables=variables))


def masked_case(case: Case, known: Secrets) -> Case:
    if case.built_in:
        return case
    program = case.program and replace(
        case.program,
        command=known.mask_each(case.program.command),
        variables=known.mask_each(case.program.variables),
    )
    # A worker compares the packages with its own, so their mask must be the same on any host.
    packages = tuple(map(secrets.mask, case.packages))
    description = known.mask(case.description)
    return replace(case, program=program, packages=packages, description=description)
