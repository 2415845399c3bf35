"""What the end of a failed program's output says that it lacked."""

import re

from torchtrend.model.advice import Advice, AdviceKind

# An exception's own line. That of torchrun only says that a rank has failed.
EXCEPTION_LINE = re.compile(
    r"^(?:\[rank\d+\]: |E +)?((?![\w.]*ChildFailedError)[\w.]*(?:Error|Exception)(?::.*)?)$",
    re.MULTILINE,
)
_CHAINED = re.compile("was the direct cause of the following|During handling of the above")
_IN_ERRORS: list[tuple[AdviceKind, str]] = [
    ("module", r"No module named '?([\w.]+)'?$"),
    ("version", r"cannot import name '(?P<member>\w+)' from '([\w.]+)'"),
    ("version", r"^AttributeError: module '([\w.]+)' has no attribute '(\w+)'"),
    ("library", r"(\S+): cannot open shared object file"),
    ("file", r"No such file or directory: (?:\w+Path\()?['\"](.+?)['\"]"),
    ("file", r"^FileNotFoundError"),
    ("gpu", r"not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available"),
    ("gpu", r"no CUDA-capable device|but torch\.cuda\.is_available\(\) is False"),
    ("gpu", r"No supported gpu backend|NCCL is only supported with GPUs|have NCCL built in"),
    ("cards", r"CUDA error: invalid device ordinal"),
]
# The last lines of Python's launcher, of a shell, and of argparse or click.
_IN_LAST_LINES: list[tuple[AdviceKind, str]] = [
    ("module", r"python[\d.]*: .*No module named '?([\w.]+?)(?:'\))?\Z"),
    ("file", r"can't open file '(.+)': \[Errno 2\].*\Z"),
    ("file", r"\d: cannot open (.+): No such file.*\Z"),
    ("command", r"(?:\d|sh): (\S+): (?:command )?not found\Z"),
    ("command", r"\A([^\s/]+): No such file or directory\Z"),
    ("file", r"(?:\A|\d: |sh: )([^:\n]+): No such file or directory\Z"),
    ("arguments", r"(?is)^usage: .*\n(?:\S+ )*error: ([^\n]{1,200})[^\n]*\Z"),
]


def read(output: str) -> Advice:
    """Return the kind and the name of what was missing, as far as the output alone tells."""
    for kind, pattern in _IN_LAST_LINES:
        if match := re.search(pattern, output.strip(), re.MULTILINE):
            return _advice(kind, match)
    for error in _errors(output):
        for kind, pattern in _IN_ERRORS:
            if match := re.search(pattern, error):
                is_started = kind == "file" and "in _execute_child" in last_statement(output, 3)
                return _advice("command" if is_started else kind, match)
    return Advice("unknown")


def last_statement(output: str, frames: int = 1) -> str:
    """Return the last error with the frames just before it, or else the last line."""
    if not (errors := list(EXCEPTION_LINE.finditer(output))):
        return output.strip().rpartition("\n")[2]
    lines = output[: errors[-1].end()].splitlines()
    starts = [n for n, line in enumerate(lines) if re.search(r'File ".+", line \d|:\d+: in ', line)]
    return "\n".join(lines[starts[-frames:][0] if starts else -1 :])


def _errors(output: str) -> list[str]:
    """Return the last error, and the one behind it if it only puts an import's in other words."""
    errors = list(EXCEPTION_LINE.finditer(output))[-2:]
    is_chained = len(errors) == 2 and _CHAINED.search(output, errors[0].end(), errors[1].start())
    if is_chained and errors[1][1].startswith(("ImportError", "ModuleNotFoundError")):
        return [errors[1][1], errors[0][1]]
    return [error[1] for error in errors[-1:]]


def _advice(kind: AdviceKind, match: re.Match[str]) -> Advice:
    parts = match.groups()[::-1] if "member" in match.groupdict() else match.groups()
    return Advice(kind, ".".join(parts) or None)
