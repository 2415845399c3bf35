"""How regressions, bisections and summaries of builds read."""

from collections.abc import Sequence

from torchtrend.formatting.causes import cause
from torchtrend.formatting.changes import metric_change, metric_harm, metric_step
from torchtrend.formatting.comparisons import failure, reason, verdict
from torchtrend.formatting.units import change, count, interval, listed
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.links import Link
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import Development, Regression, Step, TrackedRegression
from torchtrend.model.report import BisectionStep, Difference, Summary
from torchtrend.model.trends import Point

DEVELOPMENTS: dict[Step, str] = {
    "opened": "Confirmed: {in_builds}.",
    "slower_again": "Slower again: {other_in_builds}.",
    "grew": "Was {other_harm}, and is now {harm}.",
    "narrowed": "Between {baseline} and {candidate}.",
    "released": "The release {build} has it too.",
    "recovering": "Gone in {build}; releases still have it.",
    "fixed": "Fixed in {build}.",
    "reopened": "It was marked as fixed, but was measured again: {harm}.",
    "still_there": "Measured again, and still there: {result}",
    "gone": "Measured again, and no longer there: {result}",
    "no_answer": "Measured again, without an answer: {result}",
    "survived_edit": "The workload was edited, and still has it: {result}",
    "edited_away": "The workload was edited, and no longer has it: {result}",
}


def harm(kind: Kind, ratio: float | None, in_metric: Change | None = None) -> str:
    """Return a kind of harm with its size, such as "2.30x slower" or "leaks 1.50 MiB a call"."""
    if (metric := metric_of(kind)) != "time":
        return metric_harm(in_metric) if in_metric else METRICS[metric].harm
    if kind == "slower":
        return change(ratio) if ratio else "slower"
    return "newly fails" if kind == "broken" else "gives other results"


def regression(of: Regression) -> str:
    """Return a sentence such as "2.30x slower in 2.9.0 than in 2.8.0; fixed in 2.9.1."."""
    what = harm(of.kind, of.ratio, of.change)
    against = ", against" if of.change else " and ran in" if of.kind == "broken" else " than in"
    text = f"{what[0].upper()}{what[1:]} in {of.candidate}{against} {of.baseline}"
    text += ", in small steps" if of.gradual else ""
    return f"{text}; fixed in {of.fixed_in}." if of.fixed_in else f"{text}."


def disputed(link: Link, kind: Kind, revision: str) -> str:
    """Return what a later run saw of a regression's builds, where it did not see that harm."""
    code = "" if link.revision == revision else ", with edited code,"
    result = _result(link.comparison, kind)
    return f"Run {link.run} has since measured the two{code} and does not show it: {result}"


def development(of: Development) -> str:
    """Return the text of the event that a development is stored as."""
    now, other = of.snapshot, of.other or of.snapshot
    on_top = f", on top of the slowdown in {other.candidate.name}" if of.other else ""
    return DEVELOPMENTS[of.step].format(
        harm=_tracked_harm(now),
        other_harm=_tracked_harm(other),
        in_builds=_in_builds(now) + on_top,
        other_in_builds=_in_builds(other),
        baseline=now.baseline.name,
        candidate=now.candidate.name,
        build=of.build.name if of.build else "",
        result=_result(now.evidence.comparison, now.kind),
    )


def _tracked_harm(of: TrackedRegression) -> str:
    return harm(of.kind, of.evidence.comparison.ratio, of.change)


def _in_builds(of: TrackedRegression) -> str:
    pace = ", in small steps" if of.gradual else ""
    return f"{_tracked_harm(of)} in {of.candidate.name} against {of.baseline.name}{pace}"


def _result(check: Comparison, kind: Kind) -> str:
    if (moved := check.change_of(kind)) and kind != "slower":
        return metric_change(moved, cause(check, moved.metric))
    if check.time is None:
        return failure(check) or reason(check) or ""
    outputs = ", with other results" if check.outputs == "differ" else ""
    return f"{verdict(check)}, ratio {interval(check)}{outputs}."


def step_result(step: BisectionStep) -> str:
    result = step.reason or (metric_step(step.change) if step.change else interval(step))
    return f"{result} (the op by itself)" if step.of_reproducer else result


def has_moved(of: Summary | Point) -> bool:
    """True if a mean or a chain, which gets no verdict, is worth calling slower or faster."""
    is_clear = of.low is not None and of.high is not None and not of.low <= 1 <= of.high
    return is_clear and not 1 / 1.01 < (of.ratio or 1) < 1.01


def summary(of: Summary) -> str:
    pair = f"{of.candidate} against {of.baseline}"
    if of.ratio is None:
        return f"{pair}: no case ran in both."
    left_out = f", {of.left_out} left out" if of.left_out else ""
    return f"{pair}: geometric mean ratio {interval(of)} over {count(of.cases, 'case')}{left_out}."


def outdated(cases: Sequence[str]) -> str | None:
    """Return a sentence on the cases whose figures are of code that has been edited since."""
    if not cases:
        return None
    names = listed([*cases[:3], *([f"{len(cases) - 3:,} more"] if cases[3:] else [])])
    return f"The figures of {names} are of code that has been edited since."


def run_ids(ids: Sequence[int]) -> str:
    """Return a phrase such as "run 3", "runs 3 and 4" or "12 runs, from 3 to 20"."""
    if len(ids) > 4:
        return f"{len(ids):,} runs, from {min(ids)} to {max(ids)}"
    *others, last = map(str, ids)
    return f"runs {', '.join(others)} and {last}" if others else f"run {last}"


def imported(new: Sequence[int], known: Sequence[int], regressions: int) -> str:
    """Return what a bundle has added to a database, by the ids that its runs have there."""
    added = [run_ids(new)] if new else []
    added += [count(regressions, "regression")] if regressions else []
    sentence = f"Added {', with '.join(added)}." if added else "Nothing was added."
    return f"{sentence} Already here: {run_ids(known)}." if known else sentence


def difference(of: Difference) -> str:
    return f"{of.name} {of.before or 'none'} → {of.after or 'none'}"
