"""What the index says of one exact version, cached_listing so that reuse needs no network."""

import platform

from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec, parse_spec
from torchtrend.releases.index import Release, fetch_releases, nearest
from torchtrend.releases.index_config import Index, default_index, torch_index
from torchtrend.settings import Settings
from torchtrend.worker.environments.layout import Layout, digest, read_record, write_record


def indexes_of(version: str, settings: Settings) -> tuple[Index, ...]:
    """torch's index, and then the ordinary one if that is another."""
    parsed = Version(version)
    own = torch_index(settings, variant=parsed.local, nightly=parsed.is_devrelease)
    return tuple(dict.fromkeys([own, default_index(settings)]))


def look_up(version: str, settings: Settings) -> Release:
    # A version arrives through the database, so it is checked again before the installer sees it.
    spec = parse_spec(version)
    if not isinstance(spec, IndexSpec) or not spec.exact or str(spec) != version:
        raise TorchtrendError(f"{version!r} is not an exact torch version, such as 2.8.0.")

    index = indexes_of(version, settings)[0]
    path = Layout(settings.envs).records / f"release-{digest(version, index, platform.machine())}"
    if cached_listing := read_record(path, Release):
        return cached_listing

    releases = fetch_releases(index, keep_variants=bool(spec.variant))
    release = next((r for r in releases if Version(r.version) == Version(version)), None)
    if release is None or not release.pythons:
        here = f"{platform.system()} {platform.machine()} and Python 3.8 or later"
        what = "does not exist" if release is None else f"has no wheel for {here}"
        raise TorchtrendError(
            f"torch {version} {what} on {index}.{nearest(Version(version), releases)}"
        )
    write_record(path, Release, release)
    return release
