"""Rules, which mute cases or set their thresholds. Where several cover a case, the newest wins."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torchtrend.catalog import covers
from torchtrend.model.cases import Case
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.server.service import Service
from torchtrend.store import rows, series
from torchtrend.store.tables import RuleRow
from torchtrend.tracking.observations import Observation


def muted_metrics(rules: Sequence[RuleRow], case: Case) -> set[Metric]:
    is_muted = {
        metric: rule.muted
        for rule in rules
        if rule.muted is not None and covers(rule.pattern, case)
        for metric in METRICS
        if rule.metric in (None, metric)
    }
    return {metric for metric in is_muted if is_muted[metric]}


def threshold(rules: Sequence[RuleRow], case: Case, metric: Metric = "time") -> float | None:
    for rule in reversed(rules):
        if rule.threshold and (rule.metric or "time") == metric and covers(rule.pattern, case):
            return rule.threshold
    return None


def drop_small_harms(rules: Sequence[RuleRow], case: Case, observation: Observation) -> Observation:
    """Drop the harms that lie below a rule's threshold for their metric. `observe` judges time."""
    small = {
        metric
        for metric, change in observation.comparison.changes.items()
        if metric in observation.kinds
        and change.added < change.baseline * (threshold(rules, case, metric) or 0)
    }
    return replace(observation, kinds=tuple(k for k in observation.kinds if k not in small))


def known_cases(service: Service) -> list[Case]:
    """Return the cases that have been measured or can be, one for each name."""
    with service.database.read() as session:
        measured = series.cases(session)
    return list({case.name: case for case in (*measured, *service.runnable_cases)}.values())


def mute_checker(service: Service) -> Callable[[str], bool]:
    """Return a function that tells whether the case of a given name is muted in all metrics."""
    with service.database.read() as session:
        rules = [rule for rule in rows.list_all(session, RuleRow) if rule.muted is not None]
    cases = {case.name: case for case in known_cases(service)} if rules else {}
    return lambda name: name in cases and muted_metrics(rules, cases[name]) == set(METRICS)
