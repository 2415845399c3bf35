"""Mutes and thresholds by pattern. Of the rules that cover a case, the newest has the last word."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchtrend.catalog import covers, list_catalog
from torchtrend.model.cases import Case
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.server.service import Service
from torchtrend.store import rows, series
from torchtrend.store.tables import RuleRow
from torchtrend.tracking.observations import Observation


def muted(rules: Sequence[RuleRow], case: Case) -> set[Metric]:
    """The metrics in which it is."""
    its = [rule for rule in rules if rule.muted is not None and covers(rule.pattern, case)]
    said = {
        metric: rule.muted for rule in its for metric in METRICS if rule.metric in (None, metric)
    }
    return {metric for metric in said if said[metric]}


def threshold(rules: Sequence[RuleRow], case: Case, metric: Metric = "time") -> float | None:
    its = (rule for rule in reversed(rules) if (rule.metric or "time") == metric)
    return next((r.threshold for r in its if r.threshold and covers(r.pattern, case)), None)


def counted(rules: Sequence[RuleRow], case: Case, seen: Observation) -> Observation:
    """Without the metrics that got worse by less than a rule's threshold for them."""
    small = {
        metric
        for metric, change in seen.comparison.changes.items()
        if metric != "time"
        and change.added < change.baseline * (threshold(rules, case, metric) or 0)
    }
    return replace(seen, kinds=tuple(kind for kind in seen.kinds if kind not in small))


def known_cases(service: Service) -> list[Case]:
    """One of each name, of all that have been measured or can be."""
    with service.database.read() as session:
        measured = series.cases(session)
    runnable = (
        case for its in list_catalog(service.settings.workloads).cases.values() for case in its
    )
    return list({case.name: case for case in (*measured, *runnable)}.values())


def muting(service: Service) -> Callable[[str], bool]:
    """Whether the case of a name is muted in all metrics."""
    with service.database.read() as session:
        rules = [rule for rule in rows.every(session, RuleRow) if rule.muted is not None]
    cases = {case.name: case for case in known_cases(service)} if rules else {}
    return lambda name: name in cases and muted(rules, cases[name]) == set(METRICS)
