"""Match typed text against cases, for selectors, rules, subscriptions, filters and search."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from torchtrend.errors import suggest_closest
from torchtrend.model.cases import Case

# The prefix of an op's name, in a profile or in code.
NAMESPACE = re.compile(
    r"^(aten::|(torch\.)?(ops\.aten\.|nn\.functional\.|nn\.|Tensor\.|F\.)?)", re.IGNORECASE
)


def split_at_commas(text: str) -> list[str]:
    """Split at commas, except for those between a case's parameters."""
    return [part.strip() for part in re.split(r",(?![^\[]*\])", text) if part.strip()]


@lru_cache(maxsize=1024)
def glob(text: str) -> Callable[[str], object]:
    """Return a function that matches a name against the glob, in which brackets are literal."""
    return re.compile(fnmatch.translate(text.replace("[", "[[]"))).match


def names(case: Case) -> tuple[str, ...]:
    """Return every name by which the case can be selected, a program's also without its project."""
    in_runs = (case.workload.partition(": ")[2] or case.workload,) if case.program else ()
    return case.workload, case.name, case.setup, case.name.partition("[")[0], *in_runs


def covers(pattern: str, case: Case, blamed_op: str | None = None) -> bool:
    """True if any term of the pattern names the case, or the op that its slowdown is blamed on."""
    return any(
        names_case(term, case) or (blamed_op and _names_op(term, blamed_op))
        for term in terms(pattern)
    )


@lru_cache(maxsize=1024)
def terms(pattern: str) -> tuple[str, ...]:
    """Return a pattern's parts, and its whole text: the comma in `sort[n=1,*` is in a glob."""
    parts = split_at_commas(pattern)
    return tuple(dict.fromkeys([pattern.strip(), *(() if "*" in parts else parts)]))


def names_case(term: str, case: Case) -> bool:
    """True if the term is the case's suite or family, or matches one of its names or its op."""
    if term == "all" or term.removeprefix("suite:") in case.suites:
        return True
    if term.startswith("family:"):
        return term.removeprefix("family:") == case.family
    return any(map(glob(term), names(case))) or _names_op(term, case.subject)


def resembles(text: str, name: str) -> bool:
    """True if each word of the text is a part of the name, so that `layernorm` fits too."""
    words = [_normalize_op(word) for word in text.replace("*", " ").split()]
    spelt = name.lower().replace(".", "_")
    return bool(words) and all(word in spelt or word in spelt.replace("_", "") for word in words)


def choose(text: str, cases: Collection[Case]) -> list[Case]:
    """Return a filter's cases. A term that names none is tried as a family, then as name parts."""
    chosen = [case for case in cases if names_case(text.strip(), case)]
    for term in () if chosen else split_at_commas(text):
        chosen += (
            [case for case in cases if names_case(term, case)]
            or [case for case in cases if case.family == term]
            or [case for case in cases if resembles(term, f"{case.name} {case.subject}")]
        )
    return chosen


def hint(term: str, cases: Collection[Case], known: Iterable[str]) -> str:
    """Return advice for a term that names nothing, where guessing could pick the wrong cases."""
    if any(case.family == term for case in cases):
        return f" For the family, write family:{term}."
    wider_glob = f"*{'*'.join(term.split())}*"
    if term and any(names_case(wider_glob, case) for case in cases):
        return (
            f"{suggest_closest(term, known)} For every name that contains it, write {wider_glob}."
        )
    return suggest_closest(term, known)


def _names_op(term: str, op: str) -> bool:
    return bool(_op_glob(term)(_normalize_op(op)))


@lru_cache(maxsize=4096)
def _normalize_op(name: str) -> str:
    """Return a name that is equal for `torch.linalg.solve` and `aten::linalg_solve`."""
    return NAMESPACE.sub("", name).removesuffix("()").lower().replace(".", "_").lstrip("_")


@lru_cache(maxsize=1024)
def _op_glob(term: str) -> Callable[[str], object]:
    if not re.fullmatch(r"[A-Z]\w*", NAMESPACE.sub("", term)):
        return glob(_normalize_op(term))
    # A module, such as nn.BatchNorm2d or nn.CrossEntropyLoss, matches the function that it calls.
    module = _normalize_op(term).replace("_", "")
    functions = {module, re.sub(r"(\dd|loss)$", "", module)}
    return lambda op: op.replace("_", "") in functions
