"""Parses the values of `--env`, `--with` and `--ref`, which may have a `LABEL:` in front."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchtrend import secrets
from torchtrend.errors import UsageError, suggest_closest
from torchtrend.model.builds import Build, BuildSettings
from torchtrend.projects import refs
from torchtrend.settings import PREFIX

# A colon in a value or in a URL does not end a label.
_LABELLED = re.compile(r"((?:(?!://)[^=@])*):(?!//)(.*)", re.DOTALL)


@dataclass(frozen=True)
class BuildOptions:
    """The values of `--env`, `--with` and `--ref` as the user typed them."""

    variables: Sequence[str] = ()
    packages: Sequence[str] = ()
    refs: Sequence[str] = ()
    project: Path | None = None  # the folder in which the refs are looked up
    current: Build | None = None  # what the word `current` stands for

    @property
    def labels(self) -> set[str]:
        texts = [*self.variables, *self.packages, *self.refs]
        return {label for label, _ in map(split_label, texts) if label is not None}

    def apply_to(self, builds: Sequence[Build]) -> list[Build]:
        """Return the builds, each with the settings that apply to it."""
        names = [build.name for build in builds]
        for label in sorted(self.labels - set(names)):
            raise UsageError(
                f"A setting is for {label!r}, which is no build of this run ({', '.join(names)}). "
                f"Name a build by writing {label}=2.8.0.{suggest_closest(label, names)}"
            )
        return [replace(build, settings=self._settings_for(build.name)) for build in builds]

    def _settings_for(self, build: str) -> BuildSettings:
        ref = next(reversed(_texts_for(build, self.refs)), None)
        return BuildSettings(
            variables=variables(_texts_for(build, self.variables)),
            packages=packages(_texts_for(build, self.packages)),
            ref=ref,
            commit=None if ref is None else refs.commit_of(self.project or Path.cwd(), ref),
        )


def split_label(text: str) -> tuple[str | None, str]:
    match = _LABELLED.fullmatch(text)
    return (match[1].strip(), match[2].lstrip()) if match else (None, text.lstrip())


def unlabelled(texts: Iterable[str]) -> list[str]:
    return [text for label, text in map(split_label, texts) if label is None]


def variables(texts: Iterable[str]) -> tuple[str, ...]:
    """Check and sort NAME=value texts. If a name comes twice, the later value wins."""
    by_name = {}
    for text in texts:
        name = text.partition("=")[0]
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in text:
            raise UsageError(f"{name!r} is not a valid name for a variable. Write NAME=value.")
        if name.upper().startswith(PREFIX):
            raise UsageError(f"{name} is torchtrend's own, and is never given to code under test.")
        by_name[name] = text
    return tuple(sorted(by_name.values()))


def values(texts: Iterable[str]) -> dict[str, str]:
    """Return the value of each variable. A bare name takes its value from this process, if set."""
    return {
        name: value if equals else os.environ[name]
        for name, equals, value in (text.partition("=") for text in texts)
        if equals or name in os.environ
    }


def packages(texts: Iterable[str]) -> tuple[str, ...]:
    """Check, normalise and sort requirements. If a package comes twice, the later one wins."""
    by_name = {}
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            requirement = None
        if requirement is None or requirement.url:
            shown = secrets.mask(text)
            raise UsageError(f"{shown!r} is no package. Write a name and versions: numpy==2.2.6.")
        if (name := canonicalize_name(requirement.name)) == "torch":
            raise UsageError(
                "torch cannot be added as a package. Give its version as a build instead."
            )
        requirement.name = name
        by_name[name] = str(requirement)
    return tuple(sorted(by_name.values()))


def _texts_for(build: str, texts: Sequence[str]) -> list[str]:
    """Return the texts that apply to a build. Those with its label come last, so that they win."""
    return unlabelled(texts) + [text for label, text in map(split_label, texts) if label == build]
