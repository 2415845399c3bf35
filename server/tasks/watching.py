"""Watches, which queue one run for each new build on the index, against the build before it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta

from packaging.version import Version
from sqlalchemy.orm import Session

from torchtrend.catalog import select
from torchtrend.errors import NotFoundError, TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.options import Options, device_type
from torchtrend.releases import variants
from torchtrend.releases.index import fetch_releases
from torchtrend.releases.index_config import torch_index
from torchtrend.releases.resolve import available_versions
from torchtrend.runs import commits
from torchtrend.runs.plan import Plan
from torchtrend.server.api.schemas import WatchRequest
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.server.services.submit import plan_watched_run, wake_workers
from torchtrend.server.tasks import branch_watching
from torchtrend.settings import Settings
from torchtrend.store import rows, runs, watches
from torchtrend.store.columns import now
from torchtrend.store.tables import RunRow, WatchRow

# An index may be down for this long without a mail. It also covers the time between the uploads
# of one release's variants.
GRACE_PERIOD = timedelta(hours=1)

Offers = Mapping[Version, date | None]  # oldest first, with the upload date if the index gives one


def create(service: Service, request: WatchRequest) -> int:
    """Add a watch and poll at once, even if it is paused, so that later builds count as new."""
    options = Options(device=request.device.lower(), threads=request.threads)
    cases = select(service.catalog, request.workloads, options.device_type)
    if request.branch:
        commits.log_of(cases, request.branch)
    with service.database.write() as session:
        watch = WatchRow(**request.model_dump() | {"device": options.device})
        watch.plain_threads, watch.plain_cards = request.plain().threads, request.plain().cards
        watch.next_poll_at = now() + timedelta(seconds=request.poll_seconds)
        rows.add(session, watch)
    poll(service, watch.id, just_created=True)
    return watch.id


def poll_due(service: Service) -> None:
    with service.database.write() as session:
        due = watches.claim_due(session)
    for watch_id in due:
        with suppress(NotFoundError):  # it was deleted meanwhile
            poll(service, watch_id)


def poll(service: Service, watch_id: int, *, just_created: bool = False) -> None:
    """Look for new builds and queue them. A paused watch queues and mails nothing."""
    with service.database.read() as session:
        watch = watches.get(session, watch_id)
    try:
        if watch.branch:
            queued = branch_watching.queue_new_head(service, watch, watch.branch)
        else:
            queued = _queue_new_versions(service, watch, just_created)
    except TorchtrendError as error:
        _record_failure(service, watch_id, str(error))
        return
    for run in queued:
        wake_workers(service, run)


def _queue_new_versions(service: Service, watch: WatchRow, just_created: bool) -> list[RunRow]:
    offers = _read_index(service.settings, watch)
    new = _new_versions(service, watch.id, offers, just_created)
    plans = {version: _plan(service, watch, version, list(offers)) for version in new}
    end_reason = variants.ended_message(max(offers), service.settings) if offers else None
    with service.database.write() as session:
        watch = watches.get(session, watch.id, lock=True)
        queued = [] if watch.paused else _queue(session, watch, plans)
        watch.failure_told = False
        if end_reason:
            _record_end(session, service.settings, watch, max(offers), end_reason)
        else:
            watch.error, watch.failing_since = None, None
    return queued


def _read_index(settings: Settings, watch: WatchRow) -> Offers:
    variant = watch.variant
    if watch.channel != "releases" and not variant:
        variant = "cpu" if watch.device == "cpu" else variants.current_cuda_variant(settings)
    spec = IndexSpec(channel=watch.channel, variant=variant)
    releases = variants.releases_of(spec, settings)
    # Most of the time there is no candidate, but the index lists those of past releases.
    index = torch_index(settings, variant=variant, channel=watch.channel)
    if not releases and not (watch.channel == "rc" and fetch_releases(index, keep_variants=True)):
        raise TorchtrendError(
            f"The index has no torch {spec} with a wheel for this platform. "
            "Check the watch's variant, and the index's address."
        )
    uploads = {Version(release.version): release.uploaded for release in releases}
    return {version: variants.nightly_date(version) or day for version, day in uploads.items()}


def _new_versions(
    service: Service, watch_id: int, offers: Offers, just_created: bool
) -> list[Version]:
    """Return the versions to queue. The first poll marks those that predate the watch as seen."""
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        if watch.polled_at is None:
            old = list(offers) if just_created else _older_than(watch, offers)
            watches.mark_seen(session, watch_id, old[: max(0, len(old) - watch.backfill)])
        watch.polled_at = now()
        seen = watches.seen(session, watch_id)
        return [] if watch.paused else [build for build in offers if build.public not in seen]


def _older_than(watch: WatchRow, offers: Offers) -> list[Version]:
    """Return the versions that predate a watch. Without dates, the newest one counts as new."""
    start, newest = watch.created_at.date(), max(offers, default=None)
    return [build for build, day in offers.items() if (day < start if day else build != newest)]


def _plan(
    service: Service, watch: WatchRow, version: Version, listed: Sequence[Version]
) -> Plan | None:
    """Plan the run of a new version. Return None if there is no older one to compare it with."""
    if not (older := _baselines(service.settings, version, listed)):
        return None
    return plan_watched_run(service, watch, list(map(str, [*older, version])))


def _baselines(settings: Settings, version: Version, listed: Sequence[Version]) -> list[Version]:
    """Return the builds to compare a version with, oldest first."""

    def last_before(versions: Sequence[Version]) -> list[Version]:
        return [other for other in versions if other < Version(version.public)][-1:]

    def release_before(variant: str | None) -> list[Version]:
        return last_before(available_versions(IndexSpec(variant=variant), settings))

    if not version.is_prerelease:  # a variant's first release is compared with a plain one
        return last_before(listed) or release_before(None)
    release = release_before(version.local) or release_before(None)
    if not version.is_devrelease:  # a candidate's wheel is gone once the next one is there
        return release
    # A nightly is also compared with a release, so that errors do not add up from night to night.
    return sorted(last_before(listed) + release)


def _queue(session: Session, watch: WatchRow, plans: Mapping[Version, Plan | None]) -> list[RunRow]:
    seen, queued = watches.seen(session, watch.id), []  # another server may have been quicker
    for version, plan in plans.items():
        if plan and version.public not in seen:
            watches.mark_seen(session, watch.id, [version])
            runs.add(session, plan.run, plan.jobs)
            queued.append(plan.run)
            watch.end_told = False
    return queued


def _record_end(
    session: Session, settings: Settings, watch: WatchRow, newest: Version, reason: str
) -> None:
    watch.error = f"{reason} Add a watch of a newer variant, and delete this one."
    watch.failing_since = watch.failing_since or now()
    is_certain = newest.is_devrelease or now() - watch.failing_since >= GRACE_PERIOD
    if is_certain and not (watch.end_told or watch.paused):
        watch.end_told = True
        content = compose.ended_variant(watch.id, newest.local, watch.error)
        enqueue.post_to_all(session, settings, device_type(watch.device), content)


def _record_failure(service: Service, watch_id: int, error: str) -> None:
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        watch.error, watch.failing_since = error, watch.failing_since or now()
        if not (watch.failure_told or watch.paused) and now() - watch.failing_since >= GRACE_PERIOD:
            watch.failure_told = True
            content = compose.failing_watch(watch_id, error)
            enqueue.post_to_all(session, service.settings, device_type(watch.device), content)
