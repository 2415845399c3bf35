"""A bisection: a chain of runs, each of one build against the good one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.errors import DISK_FULL, UsageError, is_disk_full
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.documents import ChangeDocument
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.report import ACTIVE, Bisection, BisectionStep
from torchtrend.releases.resolve import builds_between
from torchtrend.runs import finish
from torchtrend.runs.plan import Plan
from torchtrend.settings import Settings
from torchtrend.store import bisections, jobs, results, rows, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import BisectionRow, RunRow
from torchtrend.tracking import bisection as logic


@dataclass(frozen=True)
class _Progress:
    """What the runs so far have shown. Keys are places in the bisection's builds."""

    runs: dict[int, RunRow]
    ends: Comparison | None  # the worst regression between the two ends
    comparisons: dict[int, Comparison]
    outcomes: dict[int, logic.Outcome]
    kind: Kind | None = None  # what is followed

    def change(self, at: int) -> ChangeDocument | None:
        """Return the change that is followed at a place, unless that is time."""
        comparison = self.comparisons.get(at)
        if (
            comparison
            and self.kind
            and self.kind != "slower"
            and (change := comparison.change_of(self.kind))
        ):
            return formatting.change_document(comparison, change)
        return None


def start(
    database: Database,
    settings: Settings,
    plan: Plan,
    ready: Collection[str],
    metric: Metric | None = None,
) -> int:
    """`plan` is the run of the two ends. Returns the bisection's id."""
    if len(plan.run.builds) != 2:
        raise UsageError("A bisection takes one good build and one bad one.")
    good, bad = plan.run.builds
    if len({build.settings for build in plan.real_builds}) > 1:
        raise UsageError("A bisection changes torch alone. Write its settings without a label.")
    between = builds_between(good, bad, settings)
    builds = [good, *(replace(one, settings=good.settings) for one in between), bad]
    bisection = BisectionRow(
        local=plan.run.local, builds=builds, ready=sorted(ready), metric=metric
    )
    with database.write() as session:
        rows.add(session, bisection)
        plan.run.bisection_id = bisection.id
        runs.add(session, plan.run, plan.jobs)
    return bisection.id


def advance(database: Database, bisection_id: int) -> RunRow | None:
    """Once the last run has ended: add the next and return it, or end the bisection."""
    with database.write() as session:
        bisection = bisections.get(session, bisection_id, lock=True)
        progress = _progress(session, bisection)
        steps = list(progress.runs.values())
        first, last = steps[0], steps[-1]
        if bisection.state != "running" or last.state in ACTIVE:
            return None
        if _met_a_full_disk(session, last):  # which must not pass for a build to skip
            bisection.state = "failed"
            return None
        if last.state == "cancelled" or progress.ends is None:
            bisection.state = last.state
            return None
        ready = [at for at, b in enumerate(bisection.builds) if b.version in bisection.ready]
        place = logic.next_place(progress.outcomes, ready)
        if place is None:
            bisection.state = "finished"
            return None
        cases = [c for _, c in results.cases(session, first.id) if c.name == progress.ends.case]
        run = RunRow(
            local=first.local,
            builds=[bisection.builds[0], bisection.builds[place]],
            selectors=[progress.ends.case],
            options=first.options,
            bisection_id=bisection.id,
            pool=first.pool,
            testbed=first.testbed,
        )
        runs.add(session, run, [[replace(case, screen=None) for case in cases]])
        return run


def cancel(database: Database, bisection_id: int) -> None:
    with database.write() as session:
        bisection = bisections.get(session, bisection_id, lock=True)
        if bisection.state == "running":
            bisection.state = "cancelled"
        last = bisections.steps(session, bisection_id)[-1].id
    finish.cancel(database, last)


def report(database: Database, bisection_id: int) -> Bisection:
    with database.read() as session:
        bisection = bisections.get(session, bisection_id)
        progress, names = _progress(session, bisection), [one.name for one in bisection.builds]
        found = Bisection(
            id=bisection.id,
            state=bisection.state,
            good=names[0],
            bad=names[-1],
            case=progress.ends.case if progress.ends else None,
            metric=metric_of(progress.kind) if progress.kind else bisection.metric,
            message=_without_an_answer(session, bisection, progress),
            steps=[_step(names[at], at, progress) for at in progress.runs],
        )
        if bisection.state == "finished" and progress.ends:
            return _with_the_answer(found, names, progress, progress.ends)
        return found


def newest(
    database: Database, limit: int, offset: int = 0, *, case: str | None = None
) -> list[Bisection]:
    with database.read() as session:
        ids = bisections.newest(session, limit, offset, case)
    return [report(database, id) for id in ids]


def _progress(session: Session, bisection: BisectionRow) -> _Progress:
    places = {build.name: at for at, build in enumerate(bisection.builds)}
    steps = {places[run.builds[1].name]: run for run in bisections.steps(session, bisection.id)}
    over = {at: run for at, run in steps.items() if run.state in ("finished", "failed")}
    worst = {
        at: min(found, key=lambda one: (not logic.followed(one, bisection.metric), one.rank))
        for at, run in over.items()
        if (found := results.comparisons(session, run.id))
    }
    ends = worst.get(len(bisection.builds) - 1)
    if ends is None or not (kind := logic.followed(ends, bisection.metric)):
        return _Progress(steps, None, worst, {})
    outcomes = {at: logic.outcome(worst.get(at), ends, bisection.metric) for at in over}
    return _Progress(steps, ends, worst, outcomes, kind)


def _met_a_full_disk(session: Session, run: RunRow) -> bool:
    return any(is_disk_full(job.error) for job in jobs.of_run(session, run.id))


def _step(name: str, at: int, progress: _Progress) -> BisectionStep:
    run, found = progress.runs[at], progress.comparisons.get(at)
    if run.state in ACTIVE:
        return BisectionStep(name, run.id, "measuring")
    outcome = progress.outcomes.get(at, "good" if found and found.ratio else "skipped")
    why = (formatting.failure(found) or formatting.reason(found)) if found else None
    why = why or (run.error or f"The run was {run.state}.").splitlines()[-1]
    reason = why if outcome == "skipped" else None
    figures = (found.ratio, found.low, found.high) if found else (None, None, None)
    if (change := progress.change(at)) and outcome == "skipped":
        reason = formatting.metric_change(change, change.cause)
    return BisectionStep(name, run.id, outcome, *figures, reason, change)


def _without_an_answer(session: Session, bisection: BisectionRow, progress: _Progress) -> str:
    good, bad = bisection.builds[0].name, bisection.builds[-1].name
    first = progress.runs[len(bisection.builds) - 1]
    if any(_met_a_full_disk(session, run) for run in progress.runs.values()):
        return f"The bisection could not go on. {DISK_FULL}"
    if progress.ends:
        low, high = (bisection.builds[at].name for at in logic.bracket(progress.outcomes))
        return f"The first bad build comes after {low}, and is {high} at the latest."
    if bisection.state in ("running", "cancelled"):
        return f"{bad} has not been measured against {good} yet."
    found = sorted(results.comparisons(session, first.id), key=lambda c: c.rank)
    if not found or bisection.state == "failed":
        why = (formatting.error(found[0]) if found else None) or first.error
        return f"The ends could not be compared. {why}"
    if bisection.metric is None or bisection.metric == "time":
        return _ends_alike(good, bad, found)
    changes = [one.changes.get(bisection.metric) for one in found]
    decided = all(one and one.verdict != "unsure" for one in changes)
    how = (
        f"{bad} is no worse than {good}"
        if decided
        else f"It is not clear that {bad} is worse than {good}"
    )
    return f"{how} in {bisection.metric}, so there is nothing to bisect."


def _ends_alike(good: str, bad: str, found: Sequence[Comparison]) -> str:
    verdicts = {formatting.time_verdict(one) for one in found}
    if "unsure" in verdicts:
        how = f"It is not clear that {bad} is slower than {good}"
    elif doubts := [change for one in found for change in one.doubtful_changes]:
        how = f"It is not clear that {bad} {METRICS[doubts[0].metric].harm}"
    elif "faster" in verdicts:
        how = f"{bad} is faster than {good}"
    else:
        other = any(change.is_notable for one in found for change in formatting.other_changes(one))
        how = f"{good} and {bad} do not differ{' in time' * other}"
    ratio = f" (ratio {formatting.interval(found[0])})" if len(found) == 1 else ""
    return f"{how}{ratio}, so there is nothing to bisect."


def _with_the_answer(
    found: Bisection, names: list[str], progress: _Progress, ends: Comparison
) -> Bisection:
    good, bad = logic.bracket(progress.outcomes)
    before, after = progress.comparisons.get(good), progress.comparisons[bad]
    message = f"{names[bad]} is the first bad build, and {names[good]} the last good one."
    if change := progress.change(bad):
        message += f" {ends.case} {formatting.harm(change.metric, None, change)} there."
    elif progress.kind == "slower":
        message += f" {ends.case} is {formatting.change(after.ratio or 1)} than in {names[0]}."
    else:
        message += f" {ends.case} {'fails' if ends.newly_fails else 'gives other results'} there."
    if skipped := names[good + 1 : bad]:
        message += f" It may have begun in {', '.join(skipped)}, which had to be skipped."
    several = logic.several_steps(before, after, ends, progress.kind or "slower")
    if several and change:
        message += " The change came in several steps."
    elif several:
        ratios = [(names[at], progress.comparisons.get(at)) for at in sorted(progress.runs)]
        trail = ", ".join(f"{c.ratio:.2f} in {name}" for name, c in ratios if c and c.ratio)
        message += f" The slowdown came in several steps: the ratio is {trail}."
    return replace(
        found,
        last_good=names[good],
        first_bad=names[bad],
        skipped=skipped,
        several_steps=several,
        cause=change.cause if change else formatting.cause(after),
        message=message,
    )
