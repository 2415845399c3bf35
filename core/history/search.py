"""Finding measured cases by what people type."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchtrend.catalog import patterns
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.cases import Case
from torchtrend.store import results, series
from torchtrend.store.database import Database


@dataclass(frozen=True)
class Found:
    ops: list[str]
    cases: list[str]


def matching_cases(database: Database, testbed: KnownTestbed, text: str) -> set[str] | None:
    """Return the names of the cases that a filter lets through, or None for no filter."""
    if not patterns.split_at_commas(text):
        return None
    return {case.name for case in patterns.choose(text, _measured(database, testbed))}


def matching_cases_in_run(database: Database, run_id: int, text: str) -> set[str] | None:
    if not patterns.split_at_commas(text):
        return None
    with database.read() as session:
        cases = [case for _, case in results.cases(session, run_id)]
    return {case.name for case in patterns.choose(text, cases)}


def selectors(database: Database, testbed: KnownTestbed, text: str) -> list[str]:
    """Return the selectors with which a run would measure the cases that a filter chooses."""
    cases, chosen_selectors = _measured(database, testbed), list[str]()
    for term in patterns.split_at_commas(text):
        if any(patterns.names_case(term, case) for case in cases):
            chosen_selectors.append(term)
        else:
            chosen_selectors += sorted({case.workload for case in patterns.choose(term, cases)})
    return chosen_selectors


def search(text: str, cases: Sequence[Case]) -> Found:
    """Return what the text names, and then what only resembles it, the shortest first."""
    named = {case.name for case in cases if patterns.covers(text, case)}
    parts = patterns.split_at_commas(text)

    def alike(name: str) -> bool:
        return any(patterns.resembles(part, name) for part in parts)

    def ranked(first: set[str], rest: set[str]) -> list[str]:
        return sorted(first | rest, key=lambda name: (name not in first, len(name), name))

    ops = {case.subject for case in cases}
    return Found(
        ranked({op for op in ops if patterns.covers(text, Case(op))}, set(filter(alike, ops))),
        ranked(named, {case.name for case in cases if alike(f"{case.name} {case.subject}")}),
    )


def _measured(database: Database, testbed: KnownTestbed) -> list[Case]:
    with database.read() as session:
        return series.cases(session, testbed.id)
