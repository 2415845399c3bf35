"""Rules, which mute cases or set their thresholds. Where several cover a case, the newest wins."""

from collections.abc import Sequence
from dataclasses import replace

from torchtrend.catalog import covers
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import LOSES_TIME
from torchtrend.server.service import Service
from torchtrend.store import rows, series
from torchtrend.store.tables import RuleRow
from torchtrend.tracking.observations import Observation


def muted_metrics(
    rules: Sequence[RuleRow], case: Case, blamed_op: str | None = None
) -> set[Metric]:
    """Return the metrics that are muted. A rule that only sets a threshold lifts older mutes."""
    is_muted = {
        metric: rule.muted
        for rule in rules
        if covers(rule.pattern, case, blamed_op)
        for metric in METRICS
        if rule.metric in (None, metric)
    }
    return {metric for metric in is_muted if is_muted[metric]}


def threshold(
    rules: Sequence[RuleRow], case: Case, metric: Metric = "time", blamed_op: str | None = None
) -> float | None:
    for rule in reversed(rules):
        is_for_it = rule.threshold and (rule.metric or "time") == metric
        if is_for_it and covers(rule.pattern, case, blamed_op):
            return rule.threshold
    return None


def silences(rules: Sequence[RuleRow], case: Case, kind: Kind, comparison: Comparison) -> bool:
    """True if a loss of time is muted, or is below the threshold, for each op that is to blame."""
    change = comparison.change_of(kind)
    if not (kind in LOSES_TIME and change and comparison.blamed_ops):
        return False

    def is_silent(op: str) -> bool:
        least = threshold(rules, case, change.metric, op) or threshold(rules, case, "time", op) or 0
        return change.metric in muted_metrics(rules, case, op) or change.ratio < 1 + least

    return all(map(is_silent, comparison.blamed_ops))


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


class Mutes:
    """Tells pages which cases the rules keep quiet."""

    def __init__(self, service: Service) -> None:
        with service.database.read() as session:
            self._rules = rows.list_all(session, RuleRow)
        self._cases = {case.name: case for case in known_cases(service)} if self._rules else {}

    def __contains__(self, name: str) -> bool:
        """True if the case of that name is muted in all metrics."""
        return name in self._cases and muted_metrics(self._rules, self._cases[name]) == set(METRICS)

    def leave_a_harm(self, comparison: Comparison) -> bool:
        """True if the comparison has a harm that no rule keeps from opening a regression."""
        if (case := self._cases.get(comparison.case)) is None:
            return comparison.regressed
        muted = muted_metrics(self._rules, case)
        return any(
            metric_of(kind) not in muted and not silences(self._rules, case, kind, comparison)
            for kind in comparison.harms
        )
