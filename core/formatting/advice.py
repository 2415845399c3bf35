"""What to do about a program that ran under no build."""

import shlex

from torchtrend.formatting.units import listed, printable
from torchtrend.model.advice import Advice, AdviceKind

SENTENCES: dict[AdviceKind, str] = {
    "python": "The Python of these builds has no {name}. Choose another by TORCHTREND_PYTHON.",
    "variable": "{name} is set here, but was not passed on. Pass it with --env {name}.",
    "command": "There is no command {name}. Install it, or add its package by --with PACKAGE.",
    "arguments": "Correct its arguments, of which it says: {name}",
    "library": (
        "The library {name} was not found. Install it, or if you have it on LD_LIBRARY_PATH, "
        "pass --env LD_LIBRARY_PATH."
    ),
    "gpu": (
        "It needs a GPU, and had none. Run it on a machine with a card and with builds for CUDA, "
        "or tell the program to use the CPU."
    ),
    "cards": (
        "It asks for a card that it was not given. Start one rank for each card, or give it all "
        "your cards by leaving --device out."
    ),
    "device": (
        "--device only sets which cards a program sees. Have the program use those, in builds "
        "that suit the card and its driver, or leave --device out."
    ),
    "timeout": "If it needs longer, raise --timeout, or give it less work.",
    "memory": "Give it less work, or run it on a machine with more memory.",
    "unknown": "No cause is known beyond that. Run it by hand to see whether it fails there too.",
}


def advice(of: Advice) -> str:
    """Return the cause, if one is known, and what to do next."""
    words = {"module": _module, "version": _version, "file": _file}.get(of.kind)
    sentences = [words(of) if words else SENTENCES[of.kind].format(name=of.name)]
    if of.variables:
        flags = " ".join(f"--env {name}" for name in of.variables)
        sentences.append(
            f"Its code reads {listed(of.variables)}, which you have set but did not pass on. "
            f"If that matters, add {flags}."
        )
    return printable(" ".join(sentences))


def _module(of: Advice) -> str:
    start = f"The module {of.name} is not installed."
    with_package = f"--with {shlex.quote(of.package or of.name or 'PACKAGE')}"
    if of.folder:
        path = f"--env {shlex.quote(f'PYTHONPATH={of.folder}')}"
        other = f" If the package is meant, add {with_package} instead." if of.package else ""
        return (
            f"The module {of.name} is in a folder that Python does not search. Add {path}.{other}"
        )
    if of.package:
        return f"{start} Add {with_package}."
    return f"{start} Add its package by {with_package}, if that has the module's name."


def _version(of: Advice) -> str:
    if of.package == "torch":
        return f"This torch has no {of.name}. Compare builds that have it."
    top = (of.name or "").partition(".")[0]
    flag = f"--with {of.package or 'PACKAGE'}==VERSION"
    return f"The installed version of {top} has no {of.name}. Choose one that has it by {flag}."


def _file(of: Advice) -> str:
    where = f" It runs from {of.folder}, where a relative path starts." if of.folder else ""
    start = f"There is no file {of.name}" if of.name else "A file is missing"
    return f"{start}.{where} Make or download the file first, or correct its path."
