"""Tell whether a wheel variant, such as cu118, has stopped getting new builds.

A variant ends without notice: the index keeps its old wheels and adds no new ones. It is compared
with other builds on the index and never with the clock, so a pause in all nightlies, or a mirror
that lags as a whole, does not count as an end.
"""

from contextlib import suppress
from datetime import date, timedelta

from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec, channel_of
from torchtrend.releases.candidates import as_candidate
from torchtrend.releases.index import IndexUnavailableError, Release, fetch_releases, installable
from torchtrend.releases.index_config import torch_index
from torchtrend.settings import Settings

ENDED_AFTER = timedelta(days=7)  # one variant's nightly builds can be broken for a few days


def releases_of(spec: IndexSpec, settings: Settings) -> list[Release]:
    """Return the matching releases that can be installed on this platform, oldest first."""
    releases = installable(on_channel(spec, settings, keep_variants=bool(spec.variant)))
    return [release for release in releases if spec.matches(Version(release.version))]


def on_channel(spec: IndexSpec, settings: Settings, *, keep_variants: bool) -> list[Release]:
    """Return all that the spec's index lists. A candidate is left out once it has been released."""
    index = torch_index(settings, variant=spec.variant, channel=spec.channel)
    releases = fetch_releases(index, keep_variants=keep_variants)
    if spec.channel != "rc":
        return releases
    plain = (
        [] if spec.exact else installable(on_channel(IndexSpec(), settings, keep_variants=False))
    )
    versions = [Version(release.version) for release in plain]
    newest = max((version.release for version in versions if not version.is_prerelease), default=())
    if not spec.variant:  # a team's own index may hold candidates beside its releases
        releases = [each for each in plain if Version(each.version).pre] + releases
    return [as_candidate(each) for each in releases if Version(each.version).release > newest]


def ended_message(newest: Version, settings: Settings) -> str | None:
    """Return a sentence if torch has moved on without the variant whose newest build is given."""
    if newest.local in (None, "cpu"):
        return None
    # The CPU variant never ends. A mirror may lack it, and then the plain releases must do.
    for spec in (IndexSpec(channel=channel_of(newest), variant="cpu"), IndexSpec()):
        with suppress(IndexUnavailableError):
            if not (others := releases_of(spec, settings)):
                continue
            if not _is_behind(newest, latest := Version(others[-1].version)):
                return None
            noun = "nightly" if newest.is_devrelease else "release"
            return (
                f"The variant {newest.local} seems to have ended: its newest {noun} is {newest}, "
                f"while torch has reached {latest.public}."
            )
    return None


def current_cuda_variant(settings: Settings) -> str:
    """Return the oldest CUDA variant that still gets nightlies, since most drivers run it."""
    index = torch_index(settings, variant=None, channel="nightlies")
    nightlies = [Version(r.version) for r in installable(fetch_releases(index, keep_variants=True))]
    on_cuda = [v for v in nightlies if v.is_devrelease and cuda_number(v.local)]
    if not on_cuda:
        raise TorchtrendError(
            f"The index {index} lists no CUDA nightly for this platform. "
            "Name a variant, such as cu130."
        )
    latest = max(on_cuda)
    return f"cu{min(cuda_number(v.local) for v in on_cuda if not _is_behind(v, latest))}"


def cuda_number(variant: str | None) -> int:
    """Return 128 for cu128, and 0 for a variant that is not CUDA."""
    return int(variant[2:]) if variant and variant[:2] == "cu" and variant[2:].isdigit() else 0


def nightly_date(version: Version) -> date | None:
    """Return the date in a nightly's version, such as 2.17.0.dev20261220, or None."""
    with suppress(ValueError):
        return date.fromisoformat(str(version.dev))
    return None


def _is_behind(version: Version, latest: Version) -> bool:
    night, latest_night = nightly_date(version), nightly_date(latest)
    if night and latest_night:
        return latest_night - night >= ENDED_AFTER
    if version.is_devrelease:  # by the time of a release, nightlies have moved on to the next one
        return version.release[:2] <= latest.release[:2]
    return version.release[:2] < latest.release[:2]
