"""Finding measured cases by what people type."""

import re
from dataclasses import dataclass, replace

from torchtrend.catalog.selection import at_commas, covers
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.cases import Case
from torchtrend.store import series
from torchtrend.store.database import Database


@dataclass(frozen=True)
class Found:
    ops: list[str]
    cases: list[str]


def chosen(database: Database, testbed: KnownTestbed, text: str) -> set[str] | None:
    """None is all. Of selectors between commas, one that selects nothing is searched for."""
    found = _by_part(database, testbed, text)
    return {case.name for cases in found.values() for case in cases} if found else None


def selectors(database: Database, testbed: KnownTestbed, text: str) -> list[str]:
    """What a run must ask for to measure the chosen cases. It knows no families or word parts."""
    return [
        selector
        for part, cases in _by_part(database, testbed, text).items()
        for selector in (
            [part]
            if all(covers(part, replace(case, op=None)) for case in cases)
            else sorted({case.workload for case in cases})
        )
    ]


def _by_part(database: Database, testbed: KnownTestbed, text: str) -> dict[str, list[Case]]:
    if not (parts := at_commas(text)):
        return {}
    with database.read() as session:
        cases = series.cases(session, testbed.id)
    return {
        part: [case for case in cases if covers(part, case) or part == case.family]
        or [case for case in cases if matches(part, case.name)]
        for part in parts
    }


def matches(text: str, name: str) -> bool:
    return all(word in name.lower() for word in _words(text))


def search(database: Database, text: str, runnable: list[Case]) -> Found:
    """Among all that were measured or can be. The closest names come first."""
    with database.read() as session:
        ops = dict(series.names(session))
    ops |= {case.name: case.subject for case in runnable}
    words = _words(text)

    def ranked(names: set[str]) -> list[str]:
        return sorted(names, key=lambda name: (name.lower() not in words, len(name), name))

    cases = {name for name, op in ops.items() if words and matches(text, f"{name} {op}")}
    return Found(ranked({op for op in ops.values() if words and matches(text, op)}), ranked(cases))


def _words(text: str) -> list[str]:
    """As an op is written in a profile or in code, too."""
    return re.sub(
        r"\b(aten::|torch\.(nn\.functional\.)?|f\.)", "", text.lower().replace("*", " ")
    ).split()
