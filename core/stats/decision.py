"""From comparisons to one answer: safe, not safe, or not known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from torchtrend.model.changes import RULED_OUT_FLOORS, Change
from torchtrend.model.comparisons import KINDS, Comparison
from torchtrend.model.decisions import Answer, Decision, Doubt, Gap, Harm
from torchtrend.model.metrics import METRICS


def decide(
    baseline: str,
    candidate: str,
    comparisons: Sequence[Comparison],
    cases: int,
    gaps: Sequence[Gap] = (),
) -> Decision:
    """Return the decision on two builds, of which `cases` cases were to be compared."""
    harms, doubts = list(_harms(comparisons)), list(_doubts(comparisons, cases))
    answer: Answer = "not_safe" if harms else "unknown" if doubts or gaps else "safe"
    changes = [change for comparison in comparisons for change in comparison.changes.values()]
    # A program's start-up thins out a change in its steps, which a long run feels in full.
    speeds = [change for change in changes if METRICS[change.metric].is_speed]
    only = comparisons[0] if cases == len(comparisons) == 1 else None
    advice = {c.failure.failure.advice if c.failure else None for c in comparisons}
    means = [c.together for c in comparisons if c.together and c.is_cleared_together]
    decision = Decision(
        answer=answer,
        baseline=baseline,
        candidate=candidate,
        cases=cases,
        only_case=only.case if only else None,
        program=only if only and only.program else None,
        harms=harms,
        doubts=doubts,
        gaps=list(gaps),
        bound=max((change.ratio_high or 1 for change in speeds), default=1),
        screened_cases=sum(map(_has_a_screened_metric, comparisons)),
        quick_tests=len(means),
        quick_tests_bound=max((mean.ratio_high or 1 for mean in means), default=1),
        last_good=candidate if answer == "safe" else None,
        advice=advice.pop() if len(advice) == 1 else None,
    )
    return over_all_pairs(decision, comparisons, lacks_a_build=False)


def over_all_pairs(
    decision: Decision, comparisons: Sequence[Comparison], lacks_a_build: bool
) -> Decision:
    """Return the decision with the counts of a run that may have compared more than two builds."""
    timed = len({comparison.case for comparison in comparisons if comparison.time})
    regressed = len({comparison.case for comparison in comparisons if comparison.regressed})
    lacks_a_file = any(gap.kind == "unreadable_file" for gap in decision.gaps)
    is_complete = timed >= decision.cases and not lacks_a_build and not lacks_a_file
    return replace(decision, timed_cases=timed, regressed_cases=regressed, is_complete=is_complete)


def _harms(comparisons: Sequence[Comparison]) -> Iterator[Harm]:
    regressed = [comparison for comparison in comparisons if comparison.regressed]
    for kind in KINDS:
        if harmed := [comparison for comparison in regressed if kind in comparison.harms]:
            changes = filter(None, (comparison.change_of(kind) for comparison in harmed))
            yield Harm(kind, len(harmed), max(changes, key=attrgetter("size"), default=None))


def _doubts(comparisons: Sequence[Comparison], cases: int) -> Iterator[Doubt]:
    timed = [comparison for comparison in comparisons if comparison.time]
    doubtful = [change for comparison in timed for change in comparison.doubtful_changes]
    for metric in sorted(METRICS, key=lambda metric: metric != "time"):
        changes = [change for change in doubtful if change.metric == metric]
        if unsure := [change for change in changes if not change.screened]:
            doubt = Doubt("unsure", len(unsure), metric)
            yield _with_size(doubt, unsure) if METRICS[metric].is_speed else doubt
        if screened := [change for change in changes if change.screened]:
            yield _with_size(Doubt("screened", len(screened), metric), screened)
    if unseen := sum(bool(c.program and c.program.is_partly_unseen) for c in timed):
        yield Doubt("unreached", unseen)
    if unchecked := sum(comparison.leaves_results_in_doubt for comparison in timed):
        yield Doubt("results", unchecked)
    if len(timed) < cases or not timed:
        yield Doubt("uncompared", cases - len(timed))


def _with_size(doubt: Doubt, changes: Sequence[Change]) -> Doubt:
    """Add the highest bound, or where some have no interval yet, any ratio worth a warning."""
    if not (unbounded := [change for change in changes if change.high is None]):
        return replace(doubt, bound=max(change.ratio_high or 1 for change in changes))
    worst = max(unbounded, key=attrgetter("size"))
    is_large = worst.added >= RULED_OUT_FLOORS * worst.floor
    return replace(doubt, suspected=worst.ratio if is_large else None)


def _has_a_screened_metric(comparison: Comparison) -> bool:
    changes = () if comparison.program else comparison.changes.values()  # a program's row tells
    return any(change.screened for change in changes if not METRICS[change.metric].paired)
