"""Mutes and thresholds by pattern. Of the rules that cover a case, the newest has the last word."""

from collections.abc import Callable, Sequence

from torchtrend.catalog import covers, list_catalog
from torchtrend.model.cases import Case
from torchtrend.server.service import Service
from torchtrend.store import rows, series
from torchtrend.store.tables import RuleRow


def muted(rules: Sequence[RuleRow], case: Case) -> bool:
    said = (r.muted for r in reversed(rules) if r.muted is not None and covers(r.pattern, case))
    return next(said, False)


def threshold(rules: Sequence[RuleRow], case: Case) -> float | None:
    said = (r.threshold for r in reversed(rules) if r.threshold and covers(r.pattern, case))
    return next(said, None)


def known_cases(service: Service) -> list[Case]:
    """One of each name, of all that have been measured or can be."""
    with service.database.read() as session:
        measured = series.cases(session)
    runnable = (
        case for its in list_catalog(service.settings.workloads).cases.values() for case in its
    )
    return list({case.name: case for case in (*measured, *runnable)}.values())


def muting(service: Service) -> Callable[[str], bool]:
    """Whether the case of a name is muted."""
    with service.database.read() as session:
        rules = [rule for rule in rows.every(session, RuleRow) if rule.muted is not None]
    cases = {case.name: case for case in known_cases(service)} if rules else {}
    return lambda name: name in cases and muted(rules, cases[name])
