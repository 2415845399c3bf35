"""A run's decision: its last build against its first, or against its baseline."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.history.pairs import comparisons_in_run, gaps_of_run
from torchtrend.model.report import Comparison, Decision
from torchtrend.stats.decision import decide_upgrade
from torchtrend.store import results
from torchtrend.store.tables import RunRow


def of_run(session: Session, run: RunRow, read: Sequence[Comparison] = ()) -> Decision:
    """`read` holds comparisons that the caller has read already."""
    pairs = run.options.decision_pairs([build.name for build in run.builds])
    decision = of_pair(session, run, *pairs[-1], read)
    earlier = (of_pair(session, run, *pair, read).last_good for pair in reversed(pairs[:-1]))
    return replace(decision, last_good=decision.last_good or next(filter(None, earlier), None))


def of_pair(
    session: Session, run: RunRow, baseline: str, candidate: str, read: Sequence[Comparison] = ()
) -> Decision:
    found = [one for one in read if one.key[1:] == (baseline, candidate)]
    gaps = gaps_of_run(session, run, baseline, candidate)
    with suppress(NotFoundError):  # its samples are gone, which leaves the cases uncompared
        found = found or comparisons_in_run(session, run, baseline, candidate)
    return decide_upgrade(baseline, candidate, found, results.count_cases(session, run.id), gaps)
