"""Read the extra packages that a workload file declares in its PEP 723 header."""

import re
import tokenize
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError


class HeaderError(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(f"in the script header, {message}")
        self.lineno = line


def declared_packages(file: Path) -> tuple[str, ...]:
    with tokenize.open(file) as stream:
        lines = [line.rstrip() for line in stream]
    start = next((n for n, line in enumerate(lines, 1) if re.fullmatch("# ?/// ?script", line)), 0)
    if not start:
        return ()
    body: list[str] = []
    for line in lines[start:]:
        if re.fullmatch("# ?///", line):
            return _requirements("\n".join(body), start)
        if line and not line.startswith("#"):
            break
        body.append(line[1:].removeprefix(" "))
    raise HeaderError("the closing line `# ///` is missing", start)


def _requirements(toml: str, line: int) -> tuple[str, ...]:
    try:
        header = tomllib.loads(toml)
        texts = header.get("dependencies", [])
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise HeaderError("`dependencies` must be a list of strings", line)
        requirements = [Requirement(text) for text in texts]
    except (tomllib.TOMLDecodeError, InvalidRequirement) as error:
        raise HeaderError(str(error).partition("\n")[0], line) from None
    if "tool" in header:
        _refuse_other_sources(header["tool"], requirements, line)
    # Every environment has these two already.
    extras = (str(r) for r in requirements if r.name.lower() not in ("torch", "torchtrend"))
    return tuple(sorted(extras))


def _refuse_other_sources(tools: Any, requirements: list[Requirement], line: int) -> None:
    """Raise if a package has a private source: a stranger may own its name on the public index."""
    # Few headers get here, and these imports would slow down the listing of every file.
    from torchtrend.projects.sources import SourceReader, source_errors
    from torchtrend.projects.torch_packages import IN_EVERY_ENVIRONMENT, comes_with_torch

    reader = SourceReader()
    try:
        with source_errors("[tool.uv]"):
            reader.read_uv_indexes(tools.get("uv", {}), Path())
            reader.read_uv_sources(tools.get("uv", {}))
    except UsageError:
        raise HeaderError("the package sources in [tool.uv] cannot be read", line) from None
    sources = reader.result()
    assigned = dict(sources.assigned)
    all_public = not sources.no_index and all(source.is_public for source in sources.searched)
    for name in (canonicalize_name(requirement.name) for requirement in requirements):
        if name in assigned:
            is_public = (source := assigned[name]) is not None and source.is_public
        else:
            is_public = all_public or name in IN_EVERY_ENVIRONMENT
        if not is_public and not comes_with_torch(name):
            raise HeaderError(
                f"[tool.uv] gives {name} a source of its own, which torchtrend follows only in a "
                "project. Move the package and its source to the project's pyproject.toml, or "
                "delete the source if TORCHTREND_INDEX_URL serves your own package",
                line,
            )
