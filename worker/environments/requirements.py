"""Read the requirements that go into the resolver, and the locks that come out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchtrend.errors import UsageError
from torchtrend.secrets import mask

ORIGIN_LINE = re.compile(r"^ +# from (.+)\n?", re.MULTILINE)
_VIA_LINE = re.compile(r"\s+#\s+(?:via )?([\w.-]+)$")
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==([^\s;]+)")


def parse_packages(texts: Iterable[str]) -> list[Requirement]:
    """Return a workload's extra packages, checked and sorted, without torch."""
    requirements = {}
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            requirement = None
        if requirement and canonicalize_name(requirement.name) == "torch":
            continue
        if requirement is None or requirement.url or not str(requirement).isprintable():
            raise UsageError(
                f"The workload's dependency {mask(text)!r} cannot be installed. "
                "Write a name and versions only, such as 'transformers>=4.50'."
            )
        requirement.name = canonicalize_name(requirement.name)  # uv takes "a.whl" for a file
        requirements[str(requirement)] = requirement
    return [requirements[text] for text in sorted(requirements)]


def overriding(
    packages: Iterable[Requirement], overrides: Sequence[Requirement]
) -> list[Requirement]:
    """Merge two lists. An override that names versions replaces the others on its package."""
    pinned = {package.name for package in overrides if package.specifier}
    return sorted(
        {*(package for package in packages if package.name not in pinned), *overrides}, key=str
    )


def pins(lock: str) -> dict[str, str]:
    """Return a lock's versions by package name."""
    return {match[1]: match[2] for match in map(_PIN.match, lock.splitlines()) if match}


def origins(lock: str) -> dict[str, str]:
    """Return, by package name, the index that the lock says it comes from."""
    return dict(_annotations(lock, ORIGIN_LINE))


def direct_needs(lock: str) -> defaultdict[str, set[str]]:
    """Return, by package name, the packages that it requires directly."""
    needs = defaultdict(set)
    for name, required_by in _annotations(lock, _VIA_LINE):
        needs[required_by].add(name)
    return needs


def _annotations(lock: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield the text that the pattern finds in each of uv's comments, after its package's name."""
    name = ""
    for line in lock.splitlines():
        if pin := _PIN.match(line):
            name = pin[1]
        elif annotation := pattern.match(line):
            yield name, annotation[1]


def brought_by(packages: Iterable[Requirement], lock: str) -> set[str]:
    """Return the names of `packages` and all they need, without torch and its own needs."""
    needs = direct_needs(lock)
    names = {package.name for package in packages}
    while more := {need for name in names for need in needs[name]} - names - {"torch"}:
        names |= more
    return names
