"""Watches: each new build on the index is queued against the one before it, once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from packaging.version import Version

from torchtrend.catalog import list_catalog, select
from torchtrend.errors import NotFoundError, TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.model.options import Options, device_type
from torchtrend.releases.resolve import offered, resolve_builds
from torchtrend.runs.plan import Plan
from torchtrend.server.api.schemas import WatchRequest
from torchtrend.server.mail import compose, enqueue
from torchtrend.server.service import Service
from torchtrend.server.services.submit import plan_reviewed, wake
from torchtrend.settings import Settings
from torchtrend.store import rows, runs, watches
from torchtrend.store.columns import now
from torchtrend.store.tables import WatchedRow, WatchRow

PATIENCE = timedelta(hours=1)  # an index may be down for this long without a mail


@dataclass(frozen=True)
class _NewBuild:
    version: Version
    baselines: list[Version]  # oldest first


def create(service: Service, request: WatchRequest) -> int:
    """It polls at once, so what is on the index from now on counts as new."""
    options = Options(device=request.device.lower(), threads=request.threads)
    select(list_catalog(service.settings.workloads), request.workloads, options.device_type)
    with service.database.write() as session:
        watch = WatchRow(**request.model_dump() | {"device": options.device})
        watch.next_poll_at = now() + timedelta(seconds=request.poll_seconds)
        rows.add(session, watch)
    if not watch.paused:
        poll(service, watch.id)
    return watch.id


def poll_due(service: Service) -> None:
    with service.database.write() as session:
        due = watches.claim_due(session)
    for watch_id in due:
        try:
            poll(service, watch_id)
        except NotFoundError:  # it was deleted meanwhile
            continue


def poll(service: Service, watch_id: int) -> None:
    with service.database.read() as session:
        watch, seen = watches.get(session, watch_id), watches.seen(session, watch_id)
    try:
        offers = [
            one for one in _new_builds(service.settings, watch) if one.version.public not in seen
        ]
        wanted = offers if seen else offers[max(0, len(offers) - watch.backfill) :]
        plans = {one.version: _plan(service, watch, one) for one in wanted if one.baselines}
    except TorchtrendError as error:
        _failed(service, watch_id, str(error))
        return
    queued = []
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        watch.polled_at, watch.error = now(), None
        watch.failing_since, watch.failure_told = None, False
        seen = watches.seen(session, watch_id)  # another server may have been quicker
        for version in (one.version for one in offers if one.version.public not in seen):
            session.add(WatchedRow(watch_id=watch_id, version=version.public))
            if plan := plans.get(version):
                runs.add(session, plan.run, plan.jobs)
                queued.append(plan.run)
    for run in queued:
        wake(service, run)


def _new_builds(settings: Settings, watch: WatchRow) -> list[_NewBuild]:
    """Oldest first. A nightly meets the latest release too, so that errors do not pile up."""
    nightly = watch.channel == "nightlies"
    variant = watch.variant or (_nightly_variant(settings, watch) if nightly else None)
    spec = IndexSpec(nightly=nightly, variant=variant)
    if not (versions := offered(spec, settings)):
        raise TorchtrendError(f"The index has no torch {spec} with a wheel for this platform.")
    releases: Sequence[Version] = []
    if nightly:
        releases = offered(IndexSpec(variant=variant), settings) or offered(IndexSpec(), settings)
    offers = []
    for place, version in enumerate(versions):
        latest = [release for release in releases if release < version][-1:]
        offers.append(_NewBuild(version, sorted(latest + versions[:place][-1:])))
    return offers


def _nightly_variant(settings: Settings, watch: WatchRow) -> str | None:
    if watch.device == "cpu":
        return "cpu"
    (build,) = resolve_builds(["nightly"], settings, allow_paths=False)
    if build.version is None:
        raise TorchtrendError(build.problem)
    return Version(build.version).local


def _plan(service: Service, watch: WatchRow, offer: _NewBuild) -> Plan:
    builds = [str(version) for version in (*offer.baselines, offer.version)]
    options = Options(device=watch.device, threads=watch.threads)
    plan = plan_reviewed(service, builds, watch.workloads, options, watch.pool)
    *baselines, new = (build.name for build in plan.run.builds)
    plan.run.options = replace(plan.run.options, chosen_pairs=[(old, new) for old in baselines])
    plan.run.watch_id = watch.id
    return plan


def _failed(service: Service, watch_id: int, error: str) -> None:
    with service.database.write() as session:
        watch = watches.get(session, watch_id, lock=True)
        watch.error, watch.failing_since = error, watch.failing_since or now()
        if not watch.failure_told and now() - watch.failing_since >= PATIENCE:
            content, watch.failure_told = compose.blind_watch(watch_id, error), True
            enqueue.post_to_all(session, service.settings, device_type(watch.device), content)
