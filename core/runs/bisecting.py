"""A bisection: a chain of runs, each of one build against the good one.

Where one op shows the loss by itself, its quick runs say where to look. Only runs of the real case
give the answer.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.catalog import one_op
from torchtrend.errors import DISK_FULL, UsageError
from torchtrend.model.cases import REPRODUCER
from torchtrend.model.comparisons import Comparison, Kind, metric_of
from torchtrend.model.documents import ChangeDocument
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.report import ACTIVE, Bisection, BisectionStep, State
from torchtrend.releases.resolve import builds_between
from torchtrend.runs import finish
from torchtrend.runs.plan import Plan
from torchtrend.settings import Settings
from torchtrend.store import bisections, jobs, results, rows, runs
from torchtrend.store.database import Database
from torchtrend.store.tables import BisectionRow, RunRow
from torchtrend.tracking import bisection as search


@dataclass(frozen=True)
class _Progress:
    """What the runs so far have shown. Keys are places in the bisection's builds."""

    runs: dict[int, RunRow]
    ends: Comparison | None  # the worst regression between the two ends
    comparisons: dict[int, Comparison]
    outcomes: dict[int, search.Outcome]
    kind: Kind | None = None  # what is followed
    guide: "_Progress | None" = None  # the runs of the reproducer, if it is used

    @property
    def all_runs(self) -> list[RunRow]:
        every = [*self.runs.values(), *(self.guide.runs.values() if self.guide else ())]
        return sorted(every, key=lambda run: run.id)

    def change(self, at: int) -> ChangeDocument | None:
        """Return the change that is followed at a place, unless that is time."""
        comparison = self.comparisons.get(at)
        change = comparison.change_of(self.kind) if comparison and self.kind else None
        if comparison and change and change.metric != "time":
            return formatting.change_document(comparison, change)
        return None


def start(
    database: Database,
    settings: Settings,
    plan: Plan,
    ready: Collection[str],
    metric: Metric | None = None,
) -> int:
    """Store a bisection and return its id. `plan` is the run of its two ends."""
    if len(plan.run.builds) != 2:
        raise UsageError("A bisection takes one good build and one bad one.")
    good, bad = plan.run.builds
    if len({build.settings for build in plan.real_builds}) > 1:
        raise UsageError("A bisection changes torch alone. Write its settings without a label.")
    between = builds_between(good, bad, settings)
    builds = [good, *(replace(build, settings=good.settings) for build in between), bad]
    bisection = BisectionRow(
        local=plan.run.local, builds=builds, ready=sorted(ready), metric=metric
    )
    with database.write() as session:
        rows.add(session, bisection)
        plan.run.bisection_id = bisection.id
        runs.add(session, plan.run, plan.jobs)
    return bisection.id


def advance(database: Database, bisection_id: int) -> RunRow | None:
    """Once the last run has ended, add the next and return it, or end the bisection."""
    with database.write() as session:
        bisection = bisections.get(session, bisection_id, lock=True)
        progress = _progress(session, bisection)
        first, last = progress.all_runs[0], progress.all_runs[-1]
        if bisection.state != "running" or last.state in ACTIVE:
            return None
        if _met_a_full_disk(session, last):  # which must not pass for a build to skip
            bisection.state = "failed"
            return None
        if last.state == "cancelled" or progress.ends is None:
            is_timed = any(summary.cases for summary in last.summaries)
            bisection.state = last.state if is_timed or last.state == "cancelled" else "failed"
            return None
        ready = [at for at, b in enumerate(bisection.builds) if b.version in bisection.ready]
        place, is_guiding = _next_step(progress, ready)
        if place is None:
            bisection.state = "finished"
            return None
        cases = [c for _, c in results.cases(session, first.id) if c.name == progress.ends.case]
        if is_guiding and (minimal := progress.ends.diagnosis.minimal):
            cases = [one_op.as_case(minimal.call)]
        run = RunRow(
            local=first.local,
            builds=[bisection.builds[0], bisection.builds[place]],
            selectors=[cases[0].name if is_guiding else progress.ends.case],
            options=first.options,
            bisection_id=bisection.id,
            pool=first.pool,
            testbed=first.testbed,
        )
        runs.add(session, run, [[replace(case, screen=None) for case in cases]])
        return run


def _next_step(progress: _Progress, ready: Collection[int]) -> tuple[int | None, bool]:
    """Return the place to measure next, and whether it is the reproducer that runs there."""
    if guide := progress.guide:
        can_run = "skipped" not in guide.outcomes.values()
        if can_run and (place := search.next_place(guide.outcomes, ready)):
            return place, True
        if place := search.next_to_confirm(progress.outcomes, guide.outcomes):
            return place, False
    return search.next_place(progress.outcomes, ready), False


def cancel(database: Database, bisection_id: int) -> State:
    """Cancel a bisection, unless it has ended. Return the state that it was in."""
    with database.write() as session:
        bisection = bisections.get(session, bisection_id, lock=True)
        if (state := bisection.state) == "running":
            bisection.state = "cancelled"
        last = bisections.steps(session, bisection_id)[-1].id
    finish.cancel(database, last)
    return state


def report(database: Database, bisection_id: int) -> Bisection:
    with database.read() as session:
        bisection = bisections.get(session, bisection_id)
        progress, names = _progress(session, bisection), [build.name for build in bisection.builds]
        document = Bisection(
            id=bisection.id,
            state=bisection.state,
            good=names[0],
            bad=names[-1],
            case=progress.ends.case if progress.ends else None,
            metric=metric_of(progress.kind) if progress.kind else bisection.metric,
            message=_without_an_answer(session, bisection, progress),
            steps=sorted(_steps(names, progress), key=lambda step: step.run),
        )
        if bisection.state == "finished" and progress.ends:
            return _with_the_answer(document, names, progress, progress.ends)
        return document


def newest(
    database: Database, limit: int, offset: int = 0, *, case: str | None = None
) -> list[Bisection]:
    with database.read() as session:
        ids = bisections.newest(session, limit, offset, case)
    return [report(database, id) for id in ids]


def _progress(session: Session, bisection: BisectionRow) -> _Progress:
    places = {build.name: place for place, build in enumerate(bisection.builds)}
    steps: dict[int, RunRow] = {}
    guiding: dict[int, RunRow] = {}
    for run in bisections.steps(session, bisection.id):
        (guiding if run.selectors == [REPRODUCER] else steps)[places[run.builds[1].name]] = run
    last = len(bisection.builds) - 1

    def rank(comparison: Comparison) -> tuple[object, ...]:
        return not search.followed(comparison, bisection.metric), comparison.rank

    def worst_of(runs: dict[int, RunRow]) -> dict[int, Comparison]:
        compared = {place: results.comparisons(session, runs[place].id) for place in _over(runs)}
        return {place: min(each, key=rank) for place, each in compared.items() if each}

    worst = worst_of(steps)
    ends = worst.get(last)
    if ends is None or not (kind := search.followed(ends, bisection.metric)):
        return _Progress(steps, None, worst, {})
    outcomes = {at: search.outcome(worst.get(at), ends, bisection.metric) for at in _over(steps)}
    guide = None
    if minimal := search.reproducer_of(ends, kind, between=last - 1):
        alone = worst_of(guiding)
        hints = {at: search.outcome_of_reproducer(alone.get(at), minimal) for at in _over(guiding)}
        guide = _Progress(guiding, ends, alone, hints | {last: "bad"})
    return _Progress(steps, ends, worst, outcomes, kind, guide)


def _over(runs: dict[int, RunRow]) -> list[int]:
    return [place for place, run in runs.items() if run.state in ("finished", "failed")]


def _met_a_full_disk(session: Session, run: RunRow) -> bool:
    return any(job.disk_full for job in jobs.of_run(session, run.id))


def _steps(names: Sequence[str], progress: _Progress) -> Iterator[BisectionStep]:
    yield from (_step(names[place], place, progress) for place in progress.runs)
    if guide := progress.guide:
        yield from (replace(step, of_reproducer=True) for step in _steps(names, guide))


def _step(name: str, place: int, progress: _Progress) -> BisectionStep:
    run, comparison = progress.runs[place], progress.comparisons.get(place)
    if run.state in ACTIVE:
        return BisectionStep(name, run.id, "measuring")
    outcome = progress.outcomes.get(place, "good" if comparison and comparison.ratio else "skipped")
    why = (formatting.failure(comparison) or formatting.reason(comparison)) if comparison else None
    why = why or (run.error or f"The run was {run.state}.").splitlines()[-1]
    reason = why if outcome == "skipped" else None
    figures = (
        (comparison.ratio, comparison.low, comparison.high) if comparison else (None, None, None)
    )
    if (change := progress.change(place)) and outcome == "skipped":
        reason = formatting.metric_change(change, change.cause)
    return BisectionStep(name, run.id, outcome, *figures, reason, change)


def _without_an_answer(session: Session, bisection: BisectionRow, progress: _Progress) -> str:
    good, bad = bisection.builds[0].name, bisection.builds[-1].name
    first = progress.runs[len(bisection.builds) - 1]
    if any(_met_a_full_disk(session, run) for run in progress.all_runs):
        return f"The bisection could not go on. {DISK_FULL}"
    if progress.ends:
        low, high = (bisection.builds[place].name for place in search.bracket(progress.outcomes))
        so_far = f"The first bad build comes after {low}, and is {high} at the latest."
        return f"It was cancelled. {so_far}" if bisection.state == "cancelled" else so_far
    if bisection.state == "cancelled":
        return f"It was cancelled before {bad} had been measured against {good}."
    if bisection.state == "running":
        return f"{bad} has not been measured against {good} yet."
    comparisons = sorted(results.comparisons(session, first.id), key=lambda c: c.rank)
    if not comparisons or bisection.state == "failed":
        why = (formatting.error(comparisons[0]) if comparisons else None) or first.error
        return f"The ends could not be compared. {why}"
    if bisection.metric is None or bisection.metric == "time":
        return _ends_alike(good, bad, comparisons)
    changes = [comparison.changes.get(bisection.metric) for comparison in comparisons]
    is_decided = all(change and change.verdict != "unsure" for change in changes)
    how = f"{bad} is no worse" if is_decided else f"It is not clear that {bad} is worse"
    return f"{how} than {good} in {bisection.metric}, so there is nothing to bisect."


def _ends_alike(good: str, bad: str, comparisons: Sequence[Comparison]) -> str:
    verdicts = {formatting.time_verdict(comparison) for comparison in comparisons}
    others = [change for c in comparisons for change in formatting.other_changes(c)]
    if "unsure" in verdicts:
        how = f"It is not clear that {bad} is slower than {good}"
    elif doubts := [change for change in others if change.leaves_doubt]:
        how = f"It is not clear that {bad} {METRICS[doubts[0].metric].harm}"
    elif "faster" in verdicts:
        how = f"{bad} is faster than {good}"
    else:
        only_in_time = any(change.is_notable for change in others)
        how = f"{good} and {bad} do not differ{' in time' if only_in_time else ''}"
    ratio = f" (ratio {formatting.interval(comparisons[0])})" if len(comparisons) == 1 else ""
    return f"{how}{ratio}, so there is nothing to bisect."


def _with_the_answer(
    document: Bisection, names: list[str], progress: _Progress, ends: Comparison
) -> Bisection:
    good, bad = search.bracket(progress.outcomes)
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
    several = search.several_steps(before, after, ends, progress.kind or "slower")
    if several and change:
        message += " The change came in several steps."
    elif several:
        steps = sorted(progress.comparisons.items())
        trail = ", ".join(f"{c.ratio:.2f} in {names[place]}" for place, c in steps if c.ratio)
        message += f" The slowdown came in several steps: the ratio is {trail}."
    return replace(
        document,
        last_good=names[good],
        first_bad=names[bad],
        skipped=skipped,
        several_steps=several,
        cause=change.cause if change else formatting.cause(after),
        message=message,
    )
