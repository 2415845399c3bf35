"""From comparisons to one answer: safe, not safe, or not known.

The terminal, the gate, Markdown, mail and every page show what `decide_upgrade` says.
"""

from collections.abc import Sequence

from torchtrend import formatting
from torchtrend.model.deltas import marks_of
from torchtrend.model.metrics import METRICS, MetricChange
from torchtrend.model.options import DEFAULT_THRESHOLD
from torchtrend.model.report import Comparison, Decision

RULED_OUT_THRESHOLDS = 2  # an `unsure` case is harmless once so many thresholds are ruled out


def decide_upgrade(
    baseline: str,
    candidate: str,
    comparisons: Sequence[Comparison],
    cases: int,
    gaps: Sequence[str] = (),
) -> Decision:
    """`cases` is how many were selected. Each of `gaps` is a clause on evidence that is missing."""
    move = f"From {baseline} to {candidate}"
    if harms := _harms(comparisons, cases):
        return Decision("not_safe", f"Not safe: {move}, {'; '.join([harms, *gaps])}.")
    if doubts := [*gaps, *_doubts(comparisons, cases)]:
        return Decision("unknown", f"Not known: {move}, {_listed(doubts)}.")
    bound = formatting.at_most(max(map(_highest, comparisons)))
    sentence = f"Safe: Nothing is more than {bound} slower in {candidate} than in {baseline}"
    sentence += f", in {formatting.count(cases, 'case')}"
    if reservations := _reservations(comparisons):
        sentence += f", though {_listed(reservations)}"
    return Decision("safe", f"{sentence}.", candidate)


def leaves_doubt(comparison: Comparison) -> bool:
    """Whether it was timed, shows no harm, and yet might hide some."""
    in_a_metric = any(one.leaves_doubt for one in comparison.metrics) and not comparison.regressed
    return in_a_metric or time_in_doubt(comparison)


def time_in_doubt(comparison: Comparison) -> bool:
    if comparison.verdict != "unsure" or comparison.ratio is None or comparison.regressed:
        return False
    return comparison.high is None or comparison.high >= _harmless(comparison)


def _highest(comparison: Comparison) -> float:
    """A program's start-up thins out a change in its steps, which a long run feels in full."""
    step = comparison.metric("step")
    return max(comparison.high or 1, 1 + step.high / step.baseline if step else 1)


def _harmless(comparison: Comparison) -> float:
    return 1 + RULED_OUT_THRESHOLDS * (comparison.threshold or DEFAULT_THRESHOLD)


def _harms(comparisons: Sequence[Comparison], cases: int) -> str | None:
    slower = [one.ratio or 1 for one in comparisons if one.is_slower]
    size = f"{'up to ' * (len(slower) > 1)}{formatting.change(max(slower, default=1))}"
    marks = [mark for one in comparisons for mark in marks_of(one)]
    worse = [change for one in comparisons for change in one.worse]
    kinds = [
        *_in_metrics([one for one in worse if METRICS[one.metric].piles_up]),
        (len(slower), f"is {size}", f"are {size}"),
        (marks.count("broken"), "newly fails", "newly fail"),
        (marks.count("differs"), "gives other results", "give other results"),
        *_in_metrics([one for one in worse if not METRICS[one.metric].piles_up]),
    ]
    return _listed(_counted(kinds, cases)) or None


def _in_metrics(worse: Sequence[MetricChange]) -> list[tuple[int, str, str]]:
    return [
        (len(its), formatting.harm(name, None, its[0]), metric.harms)
        for name, metric in METRICS.items()
        if (its := [one for one in worse if one.metric == name])
    ]


def _reservations(comparisons: Sequence[Comparison]) -> list[str]:
    grown = sum(one.memory_grew for one in comparisons)
    screened = sum(any(change.screened for change in one.metrics) for one in comparisons)
    unseen = f"in {screened:,} only a large change in other metrics would have shown"
    stopped = sum(bool(one.program and one.program.stopped) for one in comparisons)
    counted = [
        (grown, f"peak memory grew in {grown:,}"),
        (screened, unseen),
        (stopped, f"of {stopped:,} only the first steps were run"),
    ]
    return [clause for number, clause in counted if number]


def _doubts(comparisons: Sequence[Comparison], cases: int) -> list[str]:
    timed = [one for one in comparisons if one.ratio is not None]
    if not timed:
        return ["no case was compared"]
    screened = [one.high or 1 for one in timed if time_in_doubt(one) and one.screened]
    only = f"only screened, which rules out {formatting.at_most(max(screened, default=1))} slower"
    unsure = [one for one in timed if time_in_doubt(one) and not one.screened]
    # With no interval yet, the ratio is all that there is to warn by.
    looks = max((one.ratio or 1 for one in unsure if one.high is None), default=1)
    if all(one.high for one in unsure):
        worst = formatting.at_most(max((one.high or 1 for one in unsure), default=1))
        doubt = f"unsure and may be up to {worst} slower"
    elif unsure and looks >= max(map(_harmless, unsure)):
        doubt = f"unsure (one looks {formatting.change(looks)})"
    else:
        doubt = "unsure"
    open_changes = [change for one in timed for change in one.metrics if change.leaves_doubt]
    kinds = [
        (len(unsure), f"is {doubt}", f"are {doubt}"),
        (len(screened), f"was {only}", f"were {only}"),
        *(
            (
                sum(one.metric == name for one in open_changes),
                f"perhaps {metric.harm}",
                f"perhaps {metric.harms}",
            )
            for name, metric in METRICS.items()
        ),
        (cases - len(timed), "has no comparison", "have no comparison"),
    ]
    return _counted(kinds, cases)


def _counted(kinds: Sequence[tuple[int, str, str]], cases: int) -> list[str]:
    """Such as ["3 of 10 cases are slower", "1 newly fails"]."""
    clauses: list[str] = []
    for number, one, many in kinds:
        if number > 0:
            of = "" if clauses else f" of {formatting.count(cases, 'case')}"
            clauses.append(f"{number:,}{of} {one if number == 1 else many}")
    return clauses


def _listed(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
