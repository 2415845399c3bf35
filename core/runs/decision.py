"""A run's decision: its last build against its first, or against its baseline."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.history.pairs import comparisons_in_run, gaps_of_run, unusable_builds
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.stats.decision import decide, over_all_pairs
from torchtrend.store import results
from torchtrend.store.tables import RunRow


def of_run(session: Session, run: RunRow, reported: Sequence[Comparison] | None = None) -> Decision:
    """Return the run's decision. `reported` are its comparisons, if the caller has read them."""
    reported = results.comparisons(session, run.id) if reported is None else reported
    pairs = run.options.decision_pairs([build.name for build in run.builds])
    decision = of_pair(session, run, *pairs[-1], reported)
    earlier = (of_pair(session, run, *pair, reported).last_good for pair in reversed(pairs[:-1]))
    decision = replace(decision, last_good=decision.last_good or next(filter(None, earlier), None))
    return over_all_pairs(decision, reported, lacks_a_build=bool(unusable_builds(session, run)))


def of_pair(
    session: Session, run: RunRow, baseline: str, candidate: str, read: Sequence[Comparison] = ()
) -> Decision:
    """Return the decision on any two builds. `read` are comparisons that the caller has at hand."""
    comparisons = [comparison for comparison in read if comparison.pair == (baseline, candidate)]
    gaps = gaps_of_run(session, run, baseline, candidate)
    with suppress(NotFoundError):  # its samples are gone, which leaves the cases uncompared
        comparisons = comparisons or comparisons_in_run(session, run, baseline, candidate)
    return decide(baseline, candidate, comparisons, results.count_cases(session, run.id), gaps)
