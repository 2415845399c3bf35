"""Finds the lines of any file that may choose a torch. They are only compared, never parsed."""

import re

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


def find_torch_lines(text: str) -> tuple[str, ...]:
    """Return the lines that name a torch or an index, and those that set the variables in them."""
    uncommented = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    lines = [line[:MAX_LINE_CHARACTERS] for line in uncommented.splitlines() if line.strip()]
    chosen: set[int] = set()
    pending = [number for number, line in enumerate(lines) if _TORCH_LINE.search(line)]
    pending += _continued_installs(lines) + _keys_of_builds(lines)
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
    return tuple(lines[number].strip(" \t\\") for number in sorted(chosen))


def picks_only_an_extra(line: str) -> bool:
    rest, count = re.subn(_EXTRA, "", line)
    return count > 0 and not _TORCH_LINE.search(rest)


def _continued_installs(lines: list[str]) -> list[int]:
    """Return the numbers of continuation lines that hold a bare `torch` or an index's address."""
    return [
        number
        for number, line in enumerate(lines[1:], start=1)
        if lines[number - 1].rstrip().endswith("\\")
        and (
            re.match(rf"\s*{_TORCH}(\s|$)", line)
            or re.search(r"(index-url|find-links)\s*\\$", lines[number - 1].rstrip())
        )
    ]


def _keys_of_builds(lines: list[str]) -> list[int]:
    """Return the numbers of the lines with a `torch:` key that lists builds, as in a CI matrix."""
    return [
        number
        for number, line in enumerate(lines)
        if _TORCH_KEY.search(line)
        and any(_BUILD.search(lines[item]) for item in _nested_under(lines, number))
    ]


def _nested_under(lines: list[str], number: int) -> list[int]:
    """Return the numbers of the lines that are nested under a YAML key."""
    if not lines[number].rstrip().endswith(":"):
        return []
    nested = []
    for following in range(number + 1, len(lines)):
        if _indentation(lines[following]) <= _indentation(lines[number]):
            break
        nested.append(following)
    return nested


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t-"))
