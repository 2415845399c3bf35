"""Finding measured cases by what people type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torchtrend.catalog import patterns
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.cases import Case
from torchtrend.store import links, results, series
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


def search(text: str, cases: Sequence[Case], blamed: Mapping[str, Sequence[str]]) -> Found:
    """Return what the text names or resembles: that very name, the team's own, then the rest.

    An op that a slowdown is blamed on is found too, and so are the cases that have it.
    """
    parts = patterns.split_at_commas(text)
    own = {name for case in cases if not case.built_in for name in (case.name, case.subject)}

    def alike(name: str) -> bool:
        return any(patterns.resembles(part, name) for part in parts)

    def ranked(first: set[str], rest: set[str]) -> list[str]:
        return sorted(
            first | rest, key=lambda n: (n != text.strip(), n not in own, n not in first, len(n), n)
        )

    ops = {*blamed, *(case.subject for case in cases)}
    named_ops = {op for op in ops if patterns.covers(text, Case(op))}
    alike_ops = set(filter(alike, ops))
    named = {case.name for case in cases if patterns.covers(text, case)}
    alike_cases = {case.name for case in cases if alike(_words(case))}
    named.update(*(blamed.get(op, ()) for op in named_ops))
    alike_cases.update(*(blamed.get(op, ()) for op in alike_ops))
    return Found(ranked(named_ops, alike_ops), ranked(named, alike_cases))


def blamed_ops(database: Database) -> dict[str, list[str]]:
    """Return each op that a slowdown is blamed on, with the cases that have one."""
    with database.read() as session:
        return links.blamed(session)


def blamed_cases(database: Database, op: str) -> list[str]:
    """Return the cases that have a slowdown which is blamed on the op."""
    blamed = blamed_ops(database)
    named = (name for name in blamed if patterns.covers(op, Case(name)))
    return sorted({case for name in named for case in blamed[name]})


def _words(case: Case) -> str:
    return f"{case.name} {case.subject} {case.description if case.program else ''}"


def _measured(database: Database, testbed: KnownTestbed) -> list[Case]:
    with database.read() as session:
        return series.cases(session, testbed.id)
