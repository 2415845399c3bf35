"""Reads the locks of uv, Poetry, PDM and Pipenv, and pylock.toml."""

import json
import re
import tomllib
from dataclasses import replace
from typing import Any

from torchtrend.projects.pins.declarations import (
    DEFAULT_GROUP,
    PYPI_URL,
    Groups,
    Package,
    declare_package,
)

_ADDRESS_KEYS = ("registry", "index", "url", "git", "path", "directory", "editable", "file")
_EXTRA_CLAUSE = re.compile(r"""extra [=!]= ["'][^"']*["']""")
_REVISION_KEYS = ("resolved_reference", "commit-id", "revision", "ref")


def read_toml_lock(text: str) -> Groups:
    document = tomllib.loads(text)
    packages = [*document.get("package", []), *document.get("packages", [])]
    torches = [package for package in packages if package["name"] == "torch"]
    others = [package for package in packages if package["name"] != "torch"]
    # Markers matter only where they choose among several builds.
    builds = _declare(torches, use_markers=len(torches) > 1)
    if len(builds) == 1:
        builds = [replace(builds[0], condition="")]
    return {DEFAULT_GROUP: builds + _declare(others, use_markers=False)}


def read_pipfile_lock(text: str) -> Groups:
    document = json.loads(text)
    indexes = {
        index["name"]: index["url"] for index in document.pop("_meta", {}).get("sources", [])
    }
    declarations = []
    for section in document.values():
        for package, entry in section.items():
            origin = _origin(entry | {"index": indexes.get(entry.get("index"))})
            declarations += declare_package(package, entry.get("version", ""), origin)
    return {DEFAULT_GROUP: declarations}


def _declare(packages: list[dict[str, Any]], *, use_markers: bool) -> list[Package]:
    declarations = []
    for package in packages:
        versions = f"=={package['version']}" if "version" in package else ""
        marker = _marker(package) if use_markers else ""
        declarations += declare_package(package["name"], versions, _origin(package), marker)
    return declarations


def _origin(package: dict[str, Any]) -> str:
    """Return where a package comes from, or "" for PyPI. Each tool has its own keys for that."""
    fields = dict(package)
    for table in ("source", "vcs", "archive", "directory"):
        if isinstance(package.get(table), dict):
            fields |= fields.pop(table)
    address = next((fields[key] for key in _ADDRESS_KEYS if isinstance(fields.get(key), str)), "")
    revision = next((f"#{fields[key]}" for key in _REVISION_KEYS if key in fields), "")
    if not address:  # some locks give only the address of each wheel
        urls = [file.get("url", "") for file in package.get("wheels") or package.get("files") or []]
        non_pypi_urls = [url for url in urls if url and "//files.pythonhosted.org/" not in url]
        address = min(non_pypi_urls, default="").rpartition("/")[0]
    return "" if PYPI_URL.fullmatch(address) else f"{address}{revision}"


def _marker(package: dict[str, Any]) -> str:
    markers = package.get("resolution-markers") or package.get("markers") or package.get("marker")
    if isinstance(markers, dict):  # Poetry has one for each group
        markers = list(markers.values())
    if isinstance(markers, list):
        markers = " or ".join(f"({marker})" for marker in markers)
    return _EXTRA_CLAUSE.sub("python_version != '0'", markers or "")  # any extra may be chosen
