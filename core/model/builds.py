"""A build: one torch under test."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

from packaging.version import Version

from torchtrend import secrets
from torchtrend.model.commits import Branch, Commit


@dataclass(frozen=True)
class BuildSettings:
    """What a build changes beside torch. The API can set only a commit."""

    variables: tuple[str, ...] = ()  # "NAME=value", or "NAME" to pass on the value that it has
    packages: tuple[str, ...] = ()
    ref: str | None = None  # of the project, as it was typed
    commit: str | None = None

    def __bool__(self) -> bool:
        return bool(self.identity)

    @property
    def identity(self) -> tuple[str, ...]:
        return *self.variables, *self.packages, *filter(None, [self.commit])

    @property
    def shown(self) -> dict[str, str]:
        """The settings by flag. Secrets are masked, as older releases stored them as typed."""
        variables = secrets.in_variables(self.variables).mask_each(self.variables)
        texts = {
            "--env": " ".join(variables),
            "--with": " ".join(self.packages),
            "--ref": f"{self.ref} ({self.commit[:8]})" if self.commit else "",
        }
        return {flag: text for flag, text in texts.items() if text}


@dataclass(frozen=True)
class Build:
    """A build as a run has resolved it, once for all its jobs.

    One of `version`, `interpreter` and `alias` says where it comes from, unless it has a `problem`.
    """

    name: str  # unique within the run
    version: str | None = None  # exact and validated: "2.8.0", "2.17.0.dev20261220+cpu"
    interpreter: str | None = None  # from the command line only
    alias: str | None = None  # a name that each worker looks up in its own TORCHTREND_BUILDS
    problem: str | None = None  # why it is unavailable
    settings: BuildSettings = BuildSettings()
    commit: Commit | None = None  # that it stands for, where a run follows a project's branch

    @classmethod
    def of_commit(cls, commit: Commit, version: str | None, problem: str | None = None) -> Self:
        settings = BuildSettings(ref=commit.branch.name, commit=commit.sha)
        return cls(commit.short, version, problem=problem, settings=settings, commit=commit)

    @property
    def branch(self) -> Branch | None:
        return self.commit.branch if self.commit else None


@dataclass(frozen=True)
class BuildFacts:
    """What an imported torch reports about itself."""

    version: str  # torch.__version__, such as "2.6.0+cu124"
    git: str | None
    python: str
    config: str  # torch.__config__.show()
    libraries: dict[str, str] = field(default_factory=dict)  # cuda, cudnn, mkl, onednn, triton...
    defaults: dict[str, str] = field(default_factory=dict)  # switches that move timings


@lru_cache(maxsize=4096)
def version_key(text: str) -> tuple[bool, Version, str]:
    """Return a sort key for build names: 2.10 after 2.9, "2.8.0 (2)" after 2.8.0, labels last."""
    try:
        return False, Version(re.sub(r" \(\d+\)$", "", text)), text
    except ValueError:
        return True, Version("0"), text


@dataclass(frozen=True)
class KnownBuild:
    """A build as it is stored across runs, whatever label each run gave it."""

    id: int
    version: str  # torch.__version__
    git: str | None
    request: Build  # how a run asks for it, with its display name
    dropped: bool = False  # it is a commit that its branch has lost by being rewritten

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def commit(self) -> Commit | None:
        return self.request.commit

    @cached_property
    def public(self) -> Version:
        return Version(version_key(self.version)[1].public)

    @cached_property
    def order(self) -> tuple[int, Version, int]:
        """A sort key: by a commit's place or else by version, then by when it was first stored."""
        return self.commit.depth if self.commit else 0, self.public, self.id

    @cached_property
    def released(self) -> bool:
        """True of a release, and of a commit that is on its branch."""
        return not (self.dropped if self.commit else self.public.is_prerelease)

    def follows(self, other: "KnownBuild") -> bool:
        """True if this is a commit that comes right after the other."""
        return self.commit is not None and self.commit.follows(other.commit)

    def precedes(self, other: "KnownBuild") -> bool:
        """True if this build is older than the other, and has the same settings.

        Two wheel variants of one version have no order. Two interpreters do, since the later one
        may be a patched build.
        """
        if self.commit or other.commit:
            return self.request.branch == other.request.branch and self.order < other.order
        if self.request.settings.identity != other.request.settings.identity:
            return False
        from_index = self.request.version and other.request.version
        return self.public < other.public or (self.order < other.order and not from_index)

    @property
    def local_only(self) -> bool:
        """True if only a command line can ask for the build, so the service never measures it."""
        return bool(self.request.interpreter or (self.request.settings and not self.commit))

    @property
    def variant(self) -> str | None:
        """The wheel variant, if the request named one."""
        return (self.request.version or "").partition("+")[2] or None
