"""Posting the mail on a run whose review has ended."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from torchtrend import formatting
from torchtrend.history import decision, run_in_history
from torchtrend.history.placing import PlacedCase
from torchtrend.model.mail import MailItem
from torchtrend.server.mail import enqueue
from torchtrend.server.mail.compose import Digest
from torchtrend.server.services import suspects
from torchtrend.settings import Settings
from torchtrend.store import jobs, results, runs
from torchtrend.store.tables import RunRow, SeriesRow, UnconfirmedRow


def post(
    session: Session,
    settings: Settings,
    run: RunRow,
    news: Sequence[tuple[PlacedCase, MailItem]],
    unsettled: Sequence[tuple[PlacedCase, UnconfirmedRow]],
) -> None:
    """Post the run's news. The decision above them has the same figures: those of the links."""
    errors = _errors_to_mail(session, run)
    if not (news or unsettled or errors):
        return
    standing = run_in_history.read(session, run.id).other_links
    decided = decision.of_run(
        session,
        run,
        update=lambda own: standing[own.key].comparison if own.key in standing else own,
    )
    rows = [(row, session.get_one(SeriesRow, case.series_id)) for case, row in unsettled]
    unconfirmed = zip(
        (case.in_history for case, _ in unsettled), suspects.from_rows(session, rows), strict=True
    )
    items = [(case.in_history, item) for case, item in news]
    enqueue.post_digest(session, settings, Digest(run, decided, errors), items, list(unconfirmed))


def _errors_to_mail(session: Session, run: RunRow) -> list[str]:
    """Return the errors of a run that a watch queued. A user who starts a run sees its errors."""
    if run.watch_id is None or run.state == "cancelled":
        return []
    if run.error:
        return [*_failing_commit(session, run), run.error]
    errors = _failing_commit(session, run)
    errors += [job.error for job in jobs.of_run(session, run.id) if job.error]
    environments = results.environments(session, run.id)
    errors += [f"{row.build} was left out: {row.error}" for row in environments if row.error]
    for check in runs.checks(session, run.id):
        if error := next((job.error for job in jobs.of_run(session, check.id) if job.error), None):
            cases = formatting.count(len(check.selectors), "case")
            errors.append(f"{cases} could not be measured again in run {check.id}: {error}")
    return list(dict.fromkeys(errors))


def _failing_commit(session: Session, run: RunRow) -> list[str]:
    """Return a sentence for each case that fails in a branch's new head. No regression tells it."""
    *_, before, head = run.builds
    if head.commit is None:
        return []
    is_one_commit = head.commit.follows(before.commit)
    doubt = "" if is_one_commit else f" Any commit after {before.name} may be to blame."
    return [
        f"{side.case} does not run in {formatting.commit(head.commit)}.{doubt} "
        + side.failure.reason
        for side in results.measurements(session, run.id, results.Only(builds=[head.name]))
        if side.failure
    ]
