"""Wheel variants end without notice: the index keeps their old wheels, and adds no new ones.

A variant is held against other builds on the index, never against the clock, so a pause in all
nightlies or a mirror that lags as a whole ends nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec
from torchtrend.releases.index import IndexUnavailableError, Release, fetch_releases, installable
from torchtrend.releases.index_config import torch_index
from torchtrend.settings import Settings

ENDED_AFTER = timedelta(days=7)  # one variant's nightly builds can be broken for a few days


def releases_of(spec: IndexSpec, settings: Settings) -> list[Release]:
    """Oldest first: those that are not yanked, and have a wheel for this platform."""
    index = torch_index(settings, variant=spec.variant, nightly=spec.nightly)
    releases = installable(fetch_releases(index, keep_variants=bool(spec.variant)))
    return [one for one in releases if spec.matches(Version(one.version))]


def why_ended(newest: Version, settings: Settings) -> str | None:
    """A sentence, if torch has gone on without the variant of which this is the newest build."""
    if newest.local in (None, "cpu"):
        return None
    # The CPU variant never ends. A mirror may lack it, and then the plain releases must do.
    for spec in (IndexSpec(nightly=newest.is_devrelease, variant="cpu"), IndexSpec()):
        with suppress(IndexUnavailableError):
            if not (others := releases_of(spec, settings)):
                continue
            if not _is_behind(newest, reached := Version(others[-1].version)):
                return None
            noun = "nightly" if newest.is_devrelease else "release"
            return (
                f"The variant {newest.local} seems to have ended: its newest {noun} is {newest}, "
                f"while torch has reached {reached.public}."
            )
    return None


def current_cuda_variant(settings: Settings) -> str:
    """The oldest CUDA that still gets nightlies, since most drivers can run it."""
    index = torch_index(settings, variant=None, nightly=True)
    nightlies = [Version(r.version) for r in installable(fetch_releases(index, keep_variants=True))]
    on_cuda = [one for one in nightlies if one.is_devrelease and cuda_number(one.local)]
    if not on_cuda:
        raise TorchtrendError(
            f"The index {index} lists no CUDA nightly for this platform. "
            "Name a variant, such as cu130."
        )
    return f"cu{min(cuda_number(one.local) for one in _recent(on_cuda))}"


def cuda_number(variant: str | None) -> int:
    """128 for cu128, and 0 for any other kind of variant."""
    return int(variant[2:]) if variant and variant[:2] == "cu" and variant[2:].isdigit() else 0


def night_of(version: Version) -> date | None:
    """A nightly's number is its day: 2.17.0.dev20261220."""
    with suppress(ValueError):
        return date.fromisoformat(str(version.dev))
    return None


def _recent(versions: Iterable[Version]) -> list[Version]:
    ordered = sorted(versions)
    return [one for one in ordered if not _is_behind(one, ordered[-1])]


def _is_behind(own: Version, reached: Version) -> bool:
    own_night, last_night = night_of(own), night_of(reached)
    if own_night and last_night:
        return last_night - own_night >= ENDED_AFTER
    if own.is_devrelease:  # by the time of a release, nightlies have moved on to the next one
        return own.release[:2] <= reached.release[:2]
    return own.release[:2] < reached.release[:2]
