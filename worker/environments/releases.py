"""Look up one exact version on its index, and save the answer so that reuse needs no network."""

import platform

from packaging.version import Version

from torchtrend.errors import TorchtrendError
from torchtrend.model.build_specs import IndexSpec, parse_spec
from torchtrend.releases.index import Release, fetch_releases, suggest_versions
from torchtrend.releases.index_config import Index, default_index, torch_index
from torchtrend.settings import Settings
from torchtrend.worker.environments.layout import Layout, digest, read_record, write_record


def indexes_of(version: str, settings: Settings) -> tuple[Index, ...]:
    """Return the index that holds this torch, and then the default index if that is another."""
    parsed = Version(version)
    index = torch_index(settings, variant=parsed.local, nightly=parsed.is_devrelease)
    return tuple(dict.fromkeys([index, default_index(settings)]))


def find_release(version: str, settings: Settings) -> Release:
    # A version arrives through the database, so it is checked again before the installer sees it.
    spec = parse_spec(version)
    if not isinstance(spec, IndexSpec) or not spec.exact or str(spec) != version:
        raise TorchtrendError(f"{version!r} is not an exact torch version, such as 2.8.0.")

    index = indexes_of(version, settings)[0]
    path = Layout(settings.envs).records / f"release-{digest(version, index, platform.machine())}"
    if saved := read_record(path, Release):
        return saved

    releases = fetch_releases(index, keep_variants=bool(spec.variant))
    release = next((r for r in releases if Version(r.version) == Version(version)), None)
    if release is None or not release.pythons:
        host = f"{platform.system()} {platform.machine()} and Python 3.8 or later"
        problem = "does not exist" if release is None else f"has no wheel for {host}"
        raise TorchtrendError(
            f"torch {version} {problem} on {index}.{suggest_versions(Version(version), releases)}"
        )
    write_record(path, Release, release)
    return release
