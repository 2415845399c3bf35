"""A run's decision: its last build against its first, or against its baseline."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.history.in_run import comparisons_in_run, gaps_of_run, unusable_builds
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.stats.decision import decide, over_all_pairs
from torchtrend.store import results
from torchtrend.store.tables import RunRow


def of_run(
    session: Session,
    run: RunRow,
    reported: Sequence[Comparison] | None = None,
    update: Callable[[Comparison], Comparison] = lambda comparison: comparison,
) -> Decision:
    """Return the run's decision. `reported` are its comparisons, if the caller has read them.

    `update` may put a later comparison in the place of each.
    """
    reported = results.comparisons(session, run.id) if reported is None else reported
    names, unusable = [build.name for build in run.builds], unusable_builds(session, run)
    usable = [name for name in names if name not in unusable]
    # What the other builds show is not hidden by one that could not be used, but it clears nothing.
    can_decide = len(usable) > 1 and run.options.baseline not in unusable
    pairs = run.options.decision_pairs(usable if can_decide else names)
    asked = run.options.decision_pairs(names)[-1]

    def on_pair(pair: tuple[str, str], lacking: tuple[str, str]) -> Decision:
        comparisons = list(map(update, _comparisons(session, run, pair, reported)))
        gaps = gaps_of_run(session, run, *lacking)
        return decide(*pair, comparisons, results.count_cases(session, run.id), gaps)

    decision = on_pair(pairs[-1], asked)
    # Only a build that is safe against the baseline that was asked for is good.
    others = pairs[:-1] if pairs[-1] == asked else pairs if pairs[-1][0] == asked[0] else []
    earlier = (on_pair(pair, pair).last_good for pair in reversed(others))
    decision = replace(decision, last_good=decision.last_good or next(filter(None, earlier), None))
    return over_all_pairs(decision, list(map(update, reported)), lacks_a_build=bool(unusable))


def of_pair(
    session: Session, run: RunRow, baseline: str, candidate: str, comparisons: Sequence[Comparison]
) -> Decision:
    """Return the decision on any two builds of a run, from their comparisons."""
    gaps = gaps_of_run(session, run, baseline, candidate)
    return decide(baseline, candidate, comparisons, results.count_cases(session, run.id), gaps)


def _comparisons(
    session: Session, run: RunRow, pair: tuple[str, str], reported: Sequence[Comparison]
) -> list[Comparison]:
    comparisons = [comparison for comparison in reported if comparison.pair == pair]
    with suppress(NotFoundError):  # its samples are gone, which leaves the cases uncompared
        return comparisons or comparisons_in_run(session, run, *pair)
    return []
