"""Mutes and thresholds by pattern. Of the rules that cover a case, the newest has the last word."""

from collections.abc import Sequence

from torchtrend.catalog import covers
from torchtrend.model.cases import Case
from torchtrend.store.tables import RuleRow


def muted(rules: Sequence[RuleRow], case: Case) -> bool:
    said = (r.muted for r in reversed(rules) if r.muted is not None and covers(r.pattern, case))
    return next(said, False)


def threshold(rules: Sequence[RuleRow], case: Case) -> float | None:
    said = (r.threshold for r in reversed(rules) if r.threshold and covers(r.pattern, case))
    return next(said, None)
