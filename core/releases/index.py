"""Fetch the releases of torch, or of another package, that an index offers."""

import bisect
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
    """One version, with its wheels for this platform."""

    version: str
    wheel_bytes: int | None = None
    pythons: tuple[str, ...] = ()  # those with a wheel here, such as "3.11"
    uploaded: date | None = None  # the date of its latest wheel, since some are uploaded again
    yanked: bool = False


def fetch_releases(index: Index, *, keep_variants: bool, project: str = "torch") -> list[Release]:
    """Return the releases, oldest first. Without `keep_variants`, 2.8.0+cpu counts as 2.8.0."""
    wheels: dict[Version, list[pypi_simple.DistributionPackage]] = {}  # for this platform
    minors: dict[Version, set[int]] = defaultdict(set)
    for file in _fetch_files(index, project):
        with suppress(InvalidWheelFilename, InvalidVersion):
            _, version, _, wheel_tags = parse_wheel_filename(file.filename)
            version = version if keep_variants else Version(version.public)
            files = wheels.setdefault(version, [])
            if supported := _python_minors(wheel_tags, file.requires_python):
                files.append(file)
                minors[version] |= supported
    return [
        Release(
            version=str(version),
            wheel_bytes=max((file.size for file in files if file.size), default=None),
            pythons=tuple(f"3.{minor}" for minor in sorted(minors[version])),
            uploaded=max((f.upload_time.date() for f in files if f.upload_time), default=None),
            yanked=bool(files) and all(file.is_yanked for file in files),
        )
        for version, files in sorted(wheels.items())
    ]


def installable(releases: Iterable[Release]) -> list[Release]:
    return [release for release in releases if release.pythons and not release.yanked]


def suggest_versions(wanted: Version | None, releases: Sequence[Release]) -> str:
    """Return a sentence that names the installable versions on either side of `wanted`."""
    versions = [Version(release.version) for release in installable(releases)]
    position = bisect.bisect(versions, wanted) if wanted else len(versions)
    neighbours = versions[max(0, position - 2) : position + 2]
    return f" Nearest: {', '.join(map(str, neighbours))}." if neighbours else ""


def trusted_certificates() -> str | bool:
    """Return what `requests` is to verify servers with, so that it trusts those that uv does."""
    return os.environ.get("SSL_CERT_FILE") or True


def _fetch_files(index: Index, project: str) -> list[pypi_simple.DistributionPackage]:
    advice = "Check the network, TORCHTREND_INDEX_URL and TORCHTREND_TORCH_INDEX_URL."
    try:
        if str(index).startswith("file:"):
            page = Path(unquote(urlsplit(str(index)).path), project, "index.html")
            return pypi_simple.ProjectPage.from_html(project, page.read_bytes()).packages
        with pypi_simple.PyPISimple(str(index), auth=index.login) as client:
            client.s.verify = trusted_certificates()
            return client.get_project_page(project, timeout=TIMEOUT_SECONDS).packages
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
        if wheel_tags & _supported_tags(minor) and f"3.{minor}.99" in required
    }


@cache
def _supported_tags(minor: int) -> set[tags.Tag]:
    python, abi = (3, minor), f"cp3{minor}"
    return {*tags.cpython_tags(python, [abi]), *tags.compatible_tags(python, abi)}
