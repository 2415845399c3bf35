"""Release candidates, which lie in the folder `test` of PyTorch's index.

A candidate's wheel has the version of the release to come, and each new candidate replaces it. We
call it rc and the day of its upload, as in 2.9.0rc20250925+cpu, or rc0 if the index gives no days.
So it is never taken for the release, in an environment or in a trend.
"""

from dataclasses import replace

from packaging.version import Version

from torchtrend.model.build_specs import is_named_by_day
from torchtrend.releases.index import Release


def as_candidate(release: Release) -> Release:
    version = Version(release.version)
    if version.is_prerelease:
        return release
    day = f"{release.uploaded:%Y%m%d}" if release.uploaded else "0"
    return replace(release, version=_with_variant(f"{version.base_version}rc{day}", version))


def wheel_version(version: Version) -> Version:
    """Return the version under which an installer knows a build."""
    if not is_named_by_day(version):
        return version
    return Version(_with_variant(version.base_version, version))


def _with_variant(public: str, version: Version) -> str:
    return f"{public}+{version.local}" if version.local else public
