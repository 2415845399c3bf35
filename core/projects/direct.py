"""Packages that come from git, a path or a URL, and not from an index."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from torchtrend.errors import UsageError
from torchtrend.secrets import mask

ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


@dataclass(frozen=True)
class Direct:
    kind: Literal["git", "path", "url"]
    address: str = field(repr=False)  # a path is absolute. A URL may have a login or a ${VARIABLE}
    revision: str = ""  # of git
    subdirectory: str = ""
    editable: bool = False

    def __str__(self) -> str:
        return mask(re.sub(r"(?<=://)[^/]*@", "", self.address))

    @property
    def is_wheel(self) -> bool:
        return urlsplit(self.address).path.endswith(".whl")

    @classmethod
    def at(cls, path: Path, editable: bool = False) -> "Direct":
        return cls("path", str(path.resolve()), editable=editable and path.is_dir())


def from_address(address: str, folder: Path, editable: bool = False) -> Direct:
    """Read a URL or a path as pip takes it. A relative path starts at `folder`."""
    address, _, fragment = address.partition("#")
    subdirectory = dict(parse_qsl(fragment)).get("subdirectory", "")
    if address.startswith("git+"):
        if short := re.fullmatch(r"git\+([\w.-]+@[\w.-]+:[^@]+)@?(.*)", address):  # as for scp
            return Direct("git", short[1], short[2], subdirectory)
        parts = urlsplit(address.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        return Direct("git", parts._replace(path=path).geturl(), unquote(revision), subdirectory)
    if re.match("https?://", address):
        return Direct("url", address, subdirectory=subdirectory)
    if re.match(r"(?!file:)[\w+]+://", address):
        raise UsageError(
            f"The project's dependency {Direct('url', address)} cannot be fetched: only git, "
            "http and paths can. Install it in an environment, and pass --packages-from."
        )
    path = unquote(re.sub(r"^file:(//(localhost)?)?", "", address))
    path = re.sub(r"^/?(\$\{PROJECT_ROOT\}|\{root:uri\})", ".", path)  # of PDM and of Hatch
    return Direct.at(folder / Path(path).expanduser() / subdirectory, editable)


def from_table(table: Mapping[str, Any], folder: Path) -> Direct | None:
    """Read an entry of `[tool.uv.sources]` or of any tool's lock. Return None for an index."""
    subdirectory = table.get("subdirectory") or ""
    if git := table.get("git") or (table.get("type") == "git" and table["url"]):
        keys = "resolved_reference", "commit-id", "commit_id", "revision", "rev", "tag", "branch"
        revision = next((table[key] for key in (*keys, "ref") if table.get(key)), "")
        parts = urlsplit(git.removeprefix("git+"))  # uv locks `?subdirectory=x#commit`
        subdirectory = dict(parse_qsl(parts.query)).get("subdirectory", subdirectory)
        address = re.sub("[?#].*", "", git.removeprefix("git+"))
        return Direct("git", address, parts.fragment or revision, subdirectory)
    if table.get("type") == "legacy" or "registry" in table or "index" in table:
        return None
    for key in ("url", "path", "file", "directory", "editable", "virtual"):
        if isinstance(place := table.get(key), str):
            editable = any(table.get(flag) for flag in ("editable", "develop", "virtual"))
            direct = from_address(place, folder, editable)
            return replace(direct, subdirectory=subdirectory or direct.subdirectory)
    return None
