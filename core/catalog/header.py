"""The extra packages that a workload file declares in its PEP 723 header."""

import re
import tokenize
import tomllib
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement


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
        listed = tomllib.loads(toml).get("dependencies", [])
        if not isinstance(listed, list) or not all(isinstance(one, str) for one in listed):
            raise HeaderError("`dependencies` must be a list of strings", line)
        requirements = [Requirement(one) for one in listed]
    except (tomllib.TOMLDecodeError, InvalidRequirement) as error:
        raise HeaderError(str(error).partition("\n")[0], line) from None
    # Every environment has these two already.
    wanted = (one for one in requirements if one.name.lower() not in ("torch", "torchtrend"))
    return tuple(sorted(map(str, wanted)))
