"""Which cases a typed text means. Selectors, rules, subscriptions, filters and search use this."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from torchtrend.errors import closest
from torchtrend.model.cases import Case

# What stands before an op's name in a profile or in code.
NAMESPACE = re.compile(
    r"^(aten::|(torch\.)?(ops\.aten\.|nn\.functional\.|nn\.|Tensor\.|F\.)?)", re.IGNORECASE
)


def at_commas(text: str) -> list[str]:
    """Not at those between a case's parameters."""
    return [part.strip() for part in re.split(r",(?![^\[]*\])", text) if part.strip()]


@lru_cache(maxsize=1024)
def glob(text: str) -> Callable[[str], object]:
    """Brackets are literal."""
    return re.compile(fnmatch.translate(text.replace("[", "[[]"))).match


def names(case: Case) -> tuple[str, ...]:
    return case.workload, case.name, case.setup, case.name.partition("[")[0]


def covers(pattern: str, case: Case) -> bool:
    """Whether any term of the pattern names the case."""
    return any(names_case(term, case) for term in terms(pattern))


@lru_cache(maxsize=1024)
def terms(pattern: str) -> tuple[str, ...]:
    """The whole of it too: the comma in `sort[n=1,*` belongs to a glob."""
    parts = at_commas(pattern)
    return tuple(dict.fromkeys([pattern.strip(), *(() if "*" in parts else parts)]))


def names_case(term: str, case: Case) -> bool:
    """By its suite, its family, one of its names or its op."""
    if term == "all" or term.removeprefix("suite:") in case.suites:
        return True
    if term.startswith("family:"):
        return term.removeprefix("family:") == case.family
    return any(map(glob(term), names(case))) or bool(_op_glob(term)(_plain_op(case.subject)))


def resembles(text: str, name: str) -> bool:
    """Whether each word of the text is a part of the name."""
    words = [_plain_op(word) for word in text.replace("*", " ").split()]
    return bool(words) and all(word in name.lower().replace(".", "_") for word in words)


def choose(text: str, cases: Collection[Case]) -> list[Case]:
    """For filters. A term that names nothing is taken as a family, or else as parts of names."""
    chosen = [case for case in cases if names_case(text.strip(), case)]
    for term in () if chosen else at_commas(text):
        chosen += [case for case in cases if names_case(term, case)] or _guessed(term, cases)
    return chosen


def hint(term: str, cases: Collection[Case], known: Iterable[str]) -> str:
    """For a term that names nothing, where a guess would mute or measure the wrong cases."""
    if any(case.family == term for case in cases):
        return f" For the family, write family:{term}."
    around = f"*{'*'.join(term.split())}*"
    parts = bool(term) and any(names_case(around, case) for case in cases)
    return closest(term, known) + f" For every name that contains it, write {around}." * parts


def _guessed(term: str, cases: Collection[Case]) -> list[Case]:
    return [case for case in cases if case.family == term] or [
        case for case in cases if resembles(term, f"{case.name} {case.subject}")
    ]


@lru_cache(maxsize=4096)
def _plain_op(name: str) -> str:
    """`torch.linalg.solve` and `aten::linalg_solve` are one op."""
    return NAMESPACE.sub("", name).removesuffix("()").lower().replace(".", "_").lstrip("_")


@lru_cache(maxsize=1024)
def _op_glob(term: str) -> Callable[[str], object]:
    if not re.fullmatch(r"[A-Z]\w*", NAMESPACE.sub("", term)):
        return glob(_plain_op(term))
    # A module, such as nn.BatchNorm2d or nn.CrossEntropyLoss, goes by the function that it calls.
    module = _plain_op(term).replace("_", "")
    functions = {module, re.sub(r"(\dd|loss)$", "", module)}
    return lambda op: op.replace("_", "") in functions
