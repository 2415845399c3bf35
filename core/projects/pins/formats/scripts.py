"""Reads files that may install torch by running commands: Dockerfiles, shell scripts and CI.

The lines that may choose a torch are only compared, never parsed.
"""

import hashlib
import re
from itertools import takewhile
from pathlib import PurePosixPath

from torchtrend.projects.pins.declarations import DEFAULT_GROUP, Groups, Include, OpaqueLine

# Prose, notebooks, data and a program's own source are not how a project is installed.
SCRIPT = re.compile(
    r"""(?!\.github/(ISSUE|DISCUSSION)_TEMPLATE/)
      (.*/)?( \.?[^./]+ | (Dockerfile|Containerfile|Makefile|\.env)[^/]* | devcontainer\.json
      | (noxfile|tasks|hatch_build|[^/]*install[^/]*)\.py
      | [^/]*\.(sh|bash|zsh|ps1|bat|mk|just|ya?ml|toml|ini|cfg|conf|env|txt|in|pip|lock|nix|bzl
                |bazel|def|sbatch|slurm|dockerfile|hcl|tf|j2) )""",
    re.VERBOSE | re.IGNORECASE,
)
_INCLUDED_FILE = re.compile(
    r"(?:\s-[rc]|--requirement|--constraint)[\s=]*([\w./-]+\.(?:txt|in|lock))\b"
)
_TORCH = r"(?<![\w.-])(?:py|lib)?torch(?:vision|audio|-cuda|-cpu|-gpu)?"
_EXTRA = r"--(extra|group)[\s=]+(cpu|gpu|cuda|cu\d|rocm|xpu)\S*"
_TORCH_LINE = re.compile(
    rf"""
      {_TORCH} (\[\w*\])? ["']? \s* ([<>~!=]=?|[:@-]|version\ =) [\s"'\[{{^~<>=v]* (\d|\$|\w+://|git\+|version)
    | ^ (?! [\s-]* (name|description): ) .*? \b(install|add|sync)\b .* {_TORCH} (?![\w./-])
    | torch [\w-]{{0,6}}? [_-]? (ver(sion)?s?|backend(?!.*(nccl|gloo))|index|channel|tag)
      (?![a-z]) .* [\w:]
    | ^ \s* (FROM|ARG|-?\s*"?(image|container)"?:) \s .* torch (?!trend)
    | download\.pytorch\.org | \bcpuonly\b | (?<![a-z0-9]) (cu1\d\d|rocm\d\.\d) (?![a-z0-9])
    | index[_-]url | find[_-]links | \bUV_(DEFAULT_)?INDEX\b | \b(PIP|UV)_(CONSTRAINT|OVERRIDE)\b
    | {_EXTRA}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TORCH_KEY = re.compile(rf"""{_TORCH}["']?\s*:\s*$""", re.IGNORECASE)
_BUILD = re.compile(r"(?<![\d.])[1-9]\.\d|\$|://|version|latest|stable|nightly")
_VARIABLE = re.compile(r"\$[{(\s]*(?:\w+\.)*([A-Za-z_][\w-]*)")
MAX_LINE_CHARACTERS = 2000  # a longer line is data, and would be slow to search


def may_be_binary(path: str) -> bool:
    """True if a script's name could as well be that of a compiled program."""
    return not PurePosixPath(path).suffix and not path.lower().endswith(("file", ".env"))


def read_script(text: str) -> Groups:
    includes, lines = _INCLUDED_FILE.findall(text), find_torch_lines(text)
    return {DEFAULT_GROUP: [*map(Include, includes), *lines]} if includes or lines else {}


def read_as_opaque(text: str) -> Groups:
    """Reduce a file to a checksum, as any change of it may matter, such as one setup.py imports."""
    line = f"a file that it reads, with checksum {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return {DEFAULT_GROUP: [OpaqueLine(line)]}


def find_torch_lines(text: str) -> list[OpaqueLine]:
    """Return the lines that name a torch or an index, and those that set the variables in them."""
    uncommented = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    lines = [line[:MAX_LINE_CHARACTERS] for line in uncommented.splitlines() if line.strip()]
    chosen: set[int] = set()
    pending = [number for number in range(len(lines)) if _may_choose_torch(lines, number)]
    variables: set[str] = set()
    while pending:
        if (number := pending.pop()) in chosen:
            continue
        chosen.add(number)
        pending += _nested_under(lines, number)
        for variable in set(_VARIABLE.findall(lines[number])) - variables:
            variables.add(variable)
            assignment = re.compile(rf"(?<![\w-]){re.escape(variable)}\s*[:?]?[=:]")
            pending += [index for index, line in enumerate(lines) if assignment.search(line)]
    return [OpaqueLine(lines[number].strip(" \t\\")) for number in sorted(chosen)]


def picks_only_an_extra(line: str) -> bool:
    rest, count = re.subn(_EXTRA, "", line)
    return count > 0 and not _TORCH_LINE.search(rest)


def _may_choose_torch(lines: list[str], number: int) -> bool:
    line = lines[number]
    previous = lines[number - 1].rstrip() if number else ""
    continues_install = previous.endswith("\\") and re.match(rf"\s*{_TORCH}(\s|$)", line)
    continues_index = re.search(r"(index-url|find-links)\s*\\$", previous)
    lists_builds = _TORCH_KEY.search(line) and any(  # as in a CI matrix
        _BUILD.search(lines[item]) for item in _nested_under(lines, number)
    )
    return bool(_TORCH_LINE.search(line) or continues_install or continues_index or lists_builds)


def _nested_under(lines: list[str], number: int) -> list[int]:
    """Return the numbers of the lines that are nested under a YAML key."""
    if not lines[number].rstrip().endswith(":"):
        return []
    depth = _indentation(lines[number])
    following = range(number + 1, len(lines))
    return list(takewhile(lambda item: _indentation(lines[item]) > depth, following))


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t-"))
