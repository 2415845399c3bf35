"""From a request to a run and its jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchtrend.catalog import Catalog, select
from torchtrend.catalog.programs import PROGRAMS_SUITE, on_a_branch
from torchtrend.catalog.selection import DEFAULT_SUITE
from torchtrend.errors import UsageError
from torchtrend.limits import MAX_BUILDS, MAX_CASES
from torchtrend.model.builds import Build, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.options import Options, Plain
from torchtrend.projects.build_settings import BuildOptions
from torchtrend.releases.resolve import find_build, resolve_builds
from torchtrend.runs.commits import CommitBuilds, log_of
from torchtrend.runs.masking import masked_build, masked_case, secrets_of
from torchtrend.settings import Settings
from torchtrend.store.tables import RunRow

# Every job starts its own probes each round, so small jobs waste time; large ones do not spread.
CASES_PER_JOB = 2000
SCREENED_WEIGHT = 0.1  # most screened cases are done after two rounds
# Unless it has a budget, a CPU run of `ops` gets so much for each case in each build: two builds
# then take under 15 minutes. Two builds of `ops-wide` take under 30.
WHOLE_SUITE_CASES, OPS_SECONDS, SCREENED_SECONDS = 1000, 0.21, 0.026
WHOLE_SUITE_UNSURE_SHARE = 0.05  # the last few lie at the threshold, and would take as long again
QUICK_SECONDS = 60  # for each build. On a quiet machine it is done in half of that


@dataclass(frozen=True)
class Plan:
    """A run and its jobs as they are stored, which is without secrets."""

    run: RunRow
    jobs: list[list[Case]]
    # With their secrets, for a run that is measured by the process that has planned it.
    real_builds: list[Build] = field(repr=False)
    real_cases: list[Case] = field(repr=False)


def plan_run(
    settings: Settings,
    catalog: Catalog,
    builds: Sequence[str],
    selectors: Sequence[str | Path],
    options: Options,
    *,
    local: bool,
    workers: int = 1,
    typed: BuildOptions | None = None,
    branch: str | None = None,
    known: Iterable[KnownBuild] = (),
) -> Plan:
    """Plan a run. `options.baseline` may be as it was typed. Only a local run may name paths.

    With a `branch`, the builds are its commits, and those that are `known` keep their torch.
    """
    selectors = selectors or ([PROGRAMS_SUITE] if branch else [])
    cases = select(catalog, selectors, options.device_type)
    if len(cases) > MAX_CASES:
        raise UsageError(f"A run has at most {MAX_CASES:,} cases, not {len(cases):,}. Split it.")
    if branch:
        commits = CommitBuilds(settings, log_of(cases, branch), options.device_type, known)
        resolved, cases = commits.named(builds), list(map(on_a_branch, cases))
    else:
        current = typed.current if typed else None
        resolved = resolve_builds(builds, settings, allow_paths=local, current=current)
    _check_count(resolved)
    resolved = typed.apply_to(resolved) if typed else resolved
    if any(build.settings.commit for build in resolved) and not any(c.project for c in cases):
        raise UsageError(
            "--ref changes the project, and none of the chosen cases is the project's."
        )
    if options.baseline is not None:
        options = replace(options, baseline=find_build(options.baseline, resolved).name)
    options = replace(options, plain=_plain(options.plain, cases))
    named = [str(selector) for selector in selectors] or [DEFAULT_SUITE]
    if options.budget_seconds is None and (seconds := _default_budget(named, cases, options)):
        options = replace(options, budget_seconds=seconds * len(resolved))
        is_large = len(cases) >= WHOLE_SUITE_CASES
        options = replace(options, unsure_share=WHOLE_SUITE_UNSURE_SHARE if is_large else 0.0)
    secrets = secrets_of(settings, resolved, cases)
    stored_builds = [masked_build(build, secrets) for build in resolved]
    stored_cases = [masked_case(case, secrets) for case in cases]
    run = RunRow(local=local, builds=stored_builds, selectors=named, options=options)
    run.unreadable = any(problem.may_hide(selectors) for problem in catalog.problems)
    return Plan(run, split_into_jobs(stored_cases, workers), resolved, list(cases))


def _plain(asked: Plain, cases: Sequence[Case]) -> Plain:
    if not any(case.program for case in cases):
        return Plain()
    return replace(asked, has_programs=True, only_programs=all(case.program for case in cases))


def _default_budget(named: Sequence[str], cases: Sequence[Case], options: Options) -> float | None:
    """Return the seconds for each build, for the three suites that promise a time on CPU."""
    if options.device != "cpu":
        return None
    in_ops, screened = sum("ops" in c.suites for c in cases), sum(bool(c.screen) for c in cases)
    if in_ops + screened >= max(WHOLE_SUITE_CASES, 0.99 * len(cases)):
        return OPS_SECONDS * (len(cases) - screened) + SCREENED_SECONDS * screened
    built_in = all(case.built_in for case in cases)
    return QUICK_SECONDS if built_in and list(named) == [DEFAULT_SUITE] else None


def _check_count(builds: Sequence[Build]) -> None:
    if not 2 <= len(builds) <= MAX_BUILDS:
        raise UsageError(
            f"A run compares from 2 to {MAX_BUILDS} builds, not {len(builds)}. To set a build "
            "against itself, give it two labels: a=2.8.0 b=2.8.0."
        )


def split_into_jobs(cases: Sequence[Case], workers: int = 1) -> list[list[Case]]:
    """Split cases into jobs of whole workloads that share an environment, at least one a worker.

    A program has a job to itself.
    """
    groups: dict[object, dict[str, list[Case]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        environment = case.packages, case.project, case.program and case.workload
        groups[environment][case.workload].append(case)
    jobs: list[list[Case]] = []
    for workloads in groups.values():
        weights = [SCREENED_WEIGHT if c.screen else 1 for w in workloads.values() for c in w]
        count = min(max(math.ceil(sum(weights) / CASES_PER_JOB), workers), len(workloads))
        parts: list[list[Case]] = [[]]
        for left, workload in zip(range(len(workloads), 0, -1), workloads.values(), strict=True):
            full = len(parts[-1]) >= len(weights) / count or left <= count - len(parts)
            if parts[-1] and full and len(parts) < count:
                parts.append([])
            parts[-1] += workload
        jobs += parts
    return jobs
