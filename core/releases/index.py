"""Fetch the torch releases that an index offers."""

import bisect
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pypi_simple
import requests
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from torchtrend.errors import TorchtrendError
from torchtrend.releases.index_config import Index

TIMEOUT_SECONDS = 5.0  # short, because a POST waits for the answer
PYTHON_MINORS = range(8, 30)  # the probe needs 3.8


class IndexUnavailableError(TorchtrendError):
    """The index could not be reached, or its answer could not be read."""


@dataclass(frozen=True)
class Release:
    """One torch version, with its wheels for this platform."""

    version: str
    wheel_bytes: int | None = None
    pythons: tuple[str, ...] = ()  # those with a wheel here, such as "3.11"
    uploaded: date | None = None  # the date of its latest wheel, since some are uploaded again
    yanked: bool = False


def fetch_releases(index: Index, *, keep_variants: bool) -> list[Release]:
    """Return the releases, oldest first. Without `keep_variants`, 2.8.0+cpu counts as 2.8.0."""
    wheels: dict[Version, list[tuple[pypi_simple.DistributionPackage, set[int]]]]
    wheels = defaultdict(list)
    for file in _fetch_files(index):
        try:
            _, version, _, wheel_tags = parse_wheel_filename(file.filename)
        except (InvalidWheelFilename, InvalidVersion):
            continue
        minors = _python_minors(wheel_tags, file.requires_python)
        wheels[version if keep_variants else Version(version.public)].append((file, minors))

    releases = []
    for version in sorted(wheels):
        files = [file for file, minors in wheels[version] if minors]
        supported = {minor for _, minors in wheels[version] for minor in minors}
        dates = (file.upload_time.date() for file in files if file.upload_time)
        releases.append(
            Release(
                version=str(version),
                wheel_bytes=max((file.size for file in files if file.size), default=None),
                pythons=tuple(f"3.{minor}" for minor in sorted(supported)),
                uploaded=max(dates, default=None),
                yanked=bool(files) and all(file.is_yanked for file in files),
            )
        )
    return releases


def installable(releases: Iterable[Release]) -> list[Release]:
    return [release for release in releases if release.pythons and not release.yanked]


def suggest_versions(wanted: Version | None, releases: Sequence[Release]) -> str:
    """Return a sentence that names the installable versions on either side of `wanted`."""
    versions = [Version(release.version) for release in installable(releases)]
    position = bisect.bisect(versions, wanted) if wanted else len(versions)
    neighbours = versions[max(0, position - 2) : position + 2]
    return f" Nearest: {', '.join(map(str, neighbours))}." if neighbours else ""


def _fetch_files(index: Index) -> list[pypi_simple.DistributionPackage]:
    advice = "Check the network, TORCHTREND_INDEX_URL and TORCHTREND_TORCH_INDEX_URL."
    try:
        if str(index).startswith("file:"):
            page = Path(unquote(urlsplit(str(index)).path), "torch", "index.html")
            return pypi_simple.ProjectPage.from_html("torch", page.read_bytes()).packages
        with pypi_simple.PyPISimple(str(index), auth=index.login) as client:
            client.s.verify = os.environ.get("SSL_CERT_FILE") or True  # which uv trusts too
            return client.get_project_page("torch", timeout=TIMEOUT_SECONDS).packages
    except (pypi_simple.NoSuchProjectError, FileNotFoundError):
        return []
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else None
        reason = f"answered with status {status}"
        if status in (401, 403):
            advice = "Check its address and login (https://user:password@host/..., or ~/.netrc)."
    except requests.Timeout:
        reason = f"did not answer within {TIMEOUT_SECONDS:g} s"
    except requests.exceptions.SSLError:
        reason, advice = "has a certificate that is not trusted", "Set SSL_CERT_FILE."
    except OSError:
        reason = "cannot be reached"
    except (ValueError, pypi_simple.UnsupportedRepoVersionError):
        reason = "did not answer as a package index does"
    raise IndexUnavailableError(f"The index {index} {reason}. {advice}")


@cache
def _python_minors(wheel_tags: frozenset[tags.Tag], requires_python: str | None) -> set[int]:
    try:
        required = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        required = SpecifierSet()
    return {
        minor
        for minor in PYTHON_MINORS
        if any(_runs_here(tag, minor) for tag in wheel_tags) and f"3.{minor}.99" in required
    }


def _runs_here(tag: tags.Tag, minor: int) -> bool:
    platform = _platforms()[0] if tag.platform == "any" else tag.platform
    return platform in _platforms() and tag in _supported_tags(minor, platform)


@cache
def _supported_tags(minor: int, platform: str) -> frozenset[tags.Tag]:
    """Return the tags for one platform: a host supports dozens, and their tags are slow to list."""
    platforms, abi = [platform], f"cp3{minor}"
    compiled = tags.cpython_tags((3, minor), [abi], platforms)
    return frozenset([*compiled, *tags.compatible_tags((3, minor), abi, platforms)])


@cache
def _platforms() -> list[str]:
    return list(tags.platform_tags())
