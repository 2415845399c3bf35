"""Choose the cases that a run's selectors name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchtrend.catalog import patterns, programs
from torchtrend.catalog.listing import Catalog, wide_catalog
from torchtrend.errors import UsageError
from torchtrend.model.cases import Case

DEFAULT_SUITE = "quick"
WIDE_SUITE, WIDE_PREFIX = "ops-wide", "wide_"
WIDE_SCREEN_RATIO = 1.5  # the whole suite is searched only for changes of this ratio or more


def split_selectors(texts: Sequence[str]) -> list[str | Path]:
    """Return the command line's selectors, with those that name a file or folder as paths."""
    return [_path_or_name(text.strip()) for text in texts]


def _path_or_name(text: str) -> str | Path:
    path = Path(text).expanduser()
    name = text.partition("[")[0]
    is_path = "/" in name or name in (".", "..") or text.endswith(".py")
    is_test_id = "::" in name
    return path.resolve() if is_path and not is_test_id else text


def select(catalog: Catalog, selectors: Sequence[str | Path], device_type: str) -> list[Case]:
    """Return the selected cases, each once. Raise `UsageError` if a selector matches nothing."""
    chosen: dict[str, Case] = {}
    for selector in dict.fromkeys(selectors or [DEFAULT_SUITE]):
        cases = _matches(catalog, selector, device_type)
        if not cases and isinstance(selector, str) and "," in selector:
            parts = patterns.split_at_commas(selector)
            cases = select(catalog, parts, device_type) if parts and parts != [selector] else []
        if not cases:
            raise UsageError(_no_match_message(catalog, selector, device_type))
        chosen.update((c.name, c) for c in cases if not (c.screen and c.name in chosen))
    return list(chosen.values())


def _matches(catalog: Catalog, selector: str | Path, device_type: str) -> list[Case]:
    cases = catalog.cases[device_type]
    if isinstance(selector, Path):
        return [case for case in cases if Path(case.source).is_relative_to(selector)]
    selector = selector.strip()
    if cases := _matches_in(catalog, selector, device_type):
        return cases
    if selector.removeprefix("suite:").strip() == WIDE_SUITE:
        cases = wide_catalog().cases[device_type]
        return [replace(case, screen=WIDE_SCREEN_RATIO) for case in cases]
    is_wide = selector.startswith(WIDE_PREFIX)
    return _matches_in(wide_catalog(), selector, device_type) if is_wide else []


def _matches_in(catalog: Catalog, selector: str, device_type: str) -> list[Case]:
    cases = catalog.cases[device_type]
    if selector.startswith("suite:"):
        return _suite(cases, selector.removeprefix("suite:").strip())
    for spelling in dict.fromkeys([selector, re.sub(r"\s*([,=])\s*", r"\1", selector)]):
        candidates = (case for case in cases if spelling.startswith(case.workload))
        named = [case for case in candidates if spelling in patterns.names(case)] or [
            case for case in catalog.other_sizes[device_type] if spelling in (case.name, case.setup)
        ]
        if named:
            return named
    # The narrowest meaning wins: `sort` is a workload of that name before it is an op.
    match = patterns.glob(selector)
    return (
        _suite(cases, selector)
        or [case for case in cases if any(map(match, patterns.names(case)))]
        or programs.cases_for_test_id(cases, selector)
        or [case for case in cases if patterns.names_case(selector, case)]
    )


def _suite(cases: list[Case], suite: str) -> list[Case]:
    return [case for case in cases if suite == "all" or suite in case.suites]


def _no_match_message(catalog: Catalog, selector: str | Path, device_type: str) -> str:
    for other in catalog.cases:
        if _matches(catalog, selector, other):
            return f"{selector} has no case for {device_type}: it runs on {other} only."
    problems = "".join(f"\n{problem}" for problem in catalog.problems)
    if isinstance(selector, Path):  # only a command takes paths, and it has printed the problems
        if any(problem.may_hide([selector]) for problem in catalog.problems):
            return f"{selector} could not be loaded."
        return f"{selector} has no function with @workload."
    if not (cases := catalog.cases[device_type]):
        return f"No case could be listed for {device_type}.{problems}"
    known = {"all", WIDE_SUITE, *(suite for case in cases for suite in case.suites)}
    known |= {case.name if set(selector) & set(".[") else case.workload for case in cases}
    hint = patterns.hint(selector.removeprefix("suite:"), cases, known)
    hint = hint or " `torchtrend workloads` lists them."
    return f"No workload, case or suite matches {selector!r}.{hint}{problems}"
