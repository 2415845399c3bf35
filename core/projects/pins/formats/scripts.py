"""Reads files that may install torch by running commands: Dockerfiles, shell scripts and CI."""

import hashlib
import re
import tomllib
from pathlib import PurePosixPath

from torchtrend.projects.pins.declarations import DEFAULT_GROUP, Declaration, Groups, Include
from torchtrend.projects.pins.formats.lines import find_torch_lines
from torchtrend.projects.pins.formats.manifests import parse_pyproject

# Prose, notebooks, data and a program's own source are not how a project is installed.
SCRIPT = re.compile(
    r"""(?!\.github/(ISSUE|DISCUSSION)_TEMPLATE/)
      (.*/)?( \.?[^./]+ | (Dockerfile|Containerfile|Makefile|\.env)[^/]* | devcontainer\.json
      | (noxfile|tasks|hatch_build|[^/]*install[^/]*)\.py
      | [^/]*\.(sh|bash|zsh|ps1|bat|mk|just|ya?ml|toml|ini|cfg|conf|env|txt|in|pip|lock|nix|bzl
                |bazel|def|sbatch|slurm|dockerfile|hcl|tf|j2) )""",
    re.VERBOSE | re.IGNORECASE,
)
INLINE_METADATA = re.compile(r"(?m)^# /// script$\s(?P<content>(^#(| .*)$\s)+?)^# ///$")
_INCLUDED_FILE = re.compile(
    r"(?:\s-[rc]|--requirement|--constraint)[\s=]*([\w./-]+\.(?:txt|in|lock))\b"
)


def may_be_binary(path: str) -> bool:
    """True if a script's name could as well be that of a compiled program."""
    return not PurePosixPath(path).suffix and not path.lower().endswith(("file", ".env"))


def read_script(text: str) -> Groups:
    includes = tuple(map(Include, _INCLUDED_FILE.findall(text)))
    if not (lines := find_torch_lines(text)) and not includes:
        return {}
    return {DEFAULT_GROUP: Declaration(includes=includes, opaque_lines=lines)}


def read_inline_metadata(text: str) -> Groups:
    """Read the dependencies that a Python script lists in a comment at its head (PEP 723)."""
    if not (block := INLINE_METADATA.search(text)):
        return {}
    metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", block["content"]))
    return parse_pyproject({"project": metadata, "tool": metadata.get("tool", {})})


def read_as_opaque(text: str) -> Groups:
    """Reduce a file to a checksum, as any change of it may matter, such as one setup.py imports."""
    line = f"a file that it reads, with checksum {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return {DEFAULT_GROUP: Declaration(opaque_lines=(line,))}
