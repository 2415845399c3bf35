"""Watches: each new build on the index is queued against the one before it, once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

from packaging.version import Version
from sqlalchemy.orm import Session

from torchtrend.catalog import list_catalog, select
from torchtrend.errors import NotFoundError, TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.mail import MailContent
from torchtrend.model.options import Options, device_type
from torchtrend.releases import variants
from torchtrend.releases.resolve import offered
from torchtrend.runs.plan import Plan
from torchtrend.server.api.schemas import WatchRequest
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.server.services.submit import plan_reviewed, wake
from torchtrend.settings import Settings
from torchtrend.store import rows, runs, watches
from torchtrend.store.columns import now
from torchtrend.store.tables import RunRow, WatchRow

# An index may be down for this long without a mail. It also covers the time between the uploads
# of one release's variants.
PATIENCE = timedelta(hours=1)

Offers = Mapping[Version, date | None]  # oldest first, each with its day where the index tells it


def create(service: Service, request: WatchRequest) -> int:
    """It asks the index at once, even if it is paused, so that all later builds count as new."""
    options = Options(device=request.device.lower(), threads=request.threads)
    select(list_catalog(service.settings.workloads), request.workloads, options.device_type)
    with service.database.write() as session:
        watch = WatchRow(**request.model_dump() | {"device": options.device})
        watch.next_poll_at = now() + timedelta(seconds=request.poll_seconds)
        rows.add(session, watch)
    poll(service, watch.id, just_created=True)
    return watch.id


def poll_due(service: Service) -> None:
    with service.database.write() as session:
        due = watches.claim_due(session)
    for watch_id in due:
        try:
            poll(service, watch_id)
        except NotFoundError:  # it was deleted meanwhile
            continue


def poll(service: Service, watch_id: int, *, just_created: bool = False) -> None:
    """A paused watch asks the index too, but queues nothing and sends no mail."""
    with service.database.read() as session:
        watch = watches.get(session, watch_id)
    try:
        offers = _offers(service.settings, watch)
        new = _new_versions(service, watch_id, offers, just_created)
        plans = {version: _plan(service, watch, version, list(offers)) for version in new}
    except TorchtrendError as error:
        _failed(service, watch_id, str(error))
        return
    ended = variants.why_ended(max(offers), service.settings)
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        queued = [] if watch.paused else _queue(session, watch, plans)
        watch.failure_told = False
        if ended:
            _ended(session, service.settings, watch, max(offers), ended)
        else:
            watch.error, watch.failing_since = None, None
    for run in queued:
        wake(service, run)


def _offers(settings: Settings, watch: WatchRow) -> Offers:
    nightly, variant = watch.channel == "nightlies", watch.variant
    if nightly and not variant:
        variant = "cpu" if watch.device == "cpu" else variants.current_cuda_variant(settings)
    spec = IndexSpec(nightly=nightly, variant=variant)
    if not (releases := variants.releases_of(spec, settings)):
        raise TorchtrendError(
            f"The index has no torch {spec} with a wheel for this platform. "
            "Check the watch's variant, and the index's address."
        )
    return {(v := Version(one.version)): variants.night_of(v) or one.uploaded for one in releases}


def _new_versions(
    service: Service, watch_id: int, offers: Offers, just_created: bool
) -> list[Version]:
    """The index's first answer settles, for all servers, which builds are older than the watch."""
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        if watch.polled_at is None:
            old = list(offers) if just_created else _older_than(watch, offers)
            watches.mark_seen(session, watch_id, old[: max(0, len(old) - watch.backfill)])
        watch.polled_at = now()
        seen = watches.seen(session, watch_id)
        return [] if watch.paused else [one for one in offers if one.public not in seen]


def _older_than(watch: WatchRow, offers: Offers) -> list[Version]:
    """For a first answer that comes late. With no date to go by, the newest build may be new."""
    began, newest = (watch.created_at or watch.failing_since or now()).date(), max(offers)
    return [one for one, day in offers.items() if (day < began if day else one != newest)]


def _plan(
    service: Service, watch: WatchRow, version: Version, listed: Sequence[Version]
) -> Plan | None:
    """None for a build that has no older one to be compared with."""
    if not (older := _baselines(service.settings, version, listed)):
        return None
    options = Options(device=watch.device, threads=watch.threads)
    builds = [str(one) for one in (*older, version)]
    plan = plan_reviewed(service, builds, watch.workloads, options, watch.pool)
    *baselines, new = (build.name for build in plan.run.builds)
    plan.run.options = replace(plan.run.options, chosen_pairs=[(old, new) for old in baselines])
    plan.run.watch_id = watch.id
    return plan


def _baselines(settings: Settings, version: Version, listed: Sequence[Version]) -> list[Version]:
    """Oldest first. A nightly meets the latest release too, so that errors do not pile up."""

    def last_before(versions: Sequence[Version]) -> list[Version]:
        return [one for one in versions if one < Version(version.public)][-1:]

    def release_before(variant: str | None) -> list[Version]:
        return last_before(offered(IndexSpec(variant=variant), settings))

    if not version.is_devrelease:  # a variant's first release has only plain ones before it
        return last_before(listed) or release_before(None)
    return sorted(last_before(listed) + (release_before(version.local) or release_before(None)))


def _queue(session: Session, watch: WatchRow, plans: Mapping[Version, Plan | None]) -> list[RunRow]:
    seen, queued = watches.seen(session, watch.id), []  # another server may have been quicker
    for version, plan in plans.items():
        if plan and version.public not in seen:
            watches.mark_seen(session, watch.id, [version])
            runs.add(session, plan.run, plan.jobs)
            queued.append(plan.run)
            watch.end_told = False
    return queued


def _ended(
    session: Session, settings: Settings, watch: WatchRow, newest: Version, reason: str
) -> None:
    watch.error = f"{reason} Add a watch of a newer variant, and delete this one."
    watch.failing_since = watch.failing_since or now()
    sure = newest.is_devrelease or now() - watch.failing_since >= PATIENCE
    if sure and not (watch.end_told or watch.paused):
        watch.end_told = True
        _tell(session, settings, watch, compose.ended_variant(watch.id, newest.local, watch.error))


def _failed(service: Service, watch_id: int, error: str) -> None:
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        watch.error, watch.failing_since = error, watch.failing_since or now()
        if not (watch.failure_told or watch.paused) and now() - watch.failing_since >= PATIENCE:
            watch.failure_told = True
            _tell(session, service.settings, watch, compose.blind_watch(watch_id, error))


def _tell(session: Session, settings: Settings, watch: WatchRow, content: MailContent) -> None:
    enqueue.post_to_all(session, settings, device_type(watch.device), content)
