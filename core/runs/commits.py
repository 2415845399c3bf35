"""A branch's commits as builds, each with the torch that the project asks for at that commit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from torchtrend import secrets
from torchtrend.errors import UsageError
from torchtrend.model.build_specs import IndexSpec, parse_spec, split_list
from torchtrend.model.builds import Build, KnownBuild
from torchtrend.model.cases import Case
from torchtrend.model.commits import Commit
from torchtrend.projects import pins
from torchtrend.projects.branches import BranchLog
from torchtrend.projects.project import read_project
from torchtrend.releases.resolve import available_versions, resolve_builds
from torchtrend.settings import Settings


def log_of(cases: Sequence[Case], branch: str) -> BranchLog:
    """Return the branch of the one project whose programs these cases are."""
    if other := next((case for case in cases if not (case.program and case.project)), None):
        raise UsageError(f"{other.name} is no program of a project, so it has no branch {branch}.")
    if len(folders := {case.project or "" for case in cases}) != 1:
        raise UsageError("A branch is of one project. Choose the programs of that one.")
    return BranchLog(read_project(Path(*folders)), branch)


class CommitBuilds:
    def __init__(
        self, settings: Settings, log: BranchLog, device_type: str, known: Iterable[KnownBuild]
    ) -> None:
        """A commit that is among the `known` builds keeps the torch that it had first."""
        self.log, self._settings, self._device_type = log, settings, device_type
        self._versions = {
            build.commit: build.request.version
            for build in sorted(known, key=lambda build: -build.id)
            if build.commit and build.commit.branch == log.branch and build.request.version
        }

    def named(self, texts: Sequence[str]) -> list[Build]:
        """Return the builds of commits or branches as they were typed, the oldest first."""
        shas = [self.log.find(text) for text in split_list(texts)]
        for older, newer in pairwise(shas):
            if older == newer or self.log.fork_point(older, newer) != older:
                raise UsageError(
                    f"{newer[:8]} does not come after {older[:8]} on {self.log.branch}. "
                    "Name each commit once, and the oldest first."
                )
        return list(map(self.build, shas))

    def build(self, sha: str) -> Build:
        commit = self.log.commit(sha)
        commit = replace(commit, subject=secrets.mask(commit.subject))
        build = Build.of_commit(commit, *self._torch(commit))
        if build.version:
            self._versions[commit] = build.version
        return build

    def _torch(self, commit: Commit) -> tuple[str | None, str | None]:
        """Return a commit's torch, or why it has none. In a range, it is the nearest commit's."""
        try:
            pin, allowed = pins.torch_at(self.log.project, commit.sha, self._device_type)
        except UsageError as error:
            return None, secrets.mask(f"Its torch is not known. {error}")
        if (version := self._versions.get(commit)) and version in allowed:
            return version, None
        spec = parse_spec(pin) if pin else IndexSpec()
        assert isinstance(spec, IndexSpec)
        if spec.exact:
            (pinned,) = resolve_builds([str(spec)], self._settings, allow_paths=False)
            return pinned.version, pinned.problem
        nearest = min(self._versions, key=lambda c: abs(c.depth - commit.depth), default=None)
        if nearest and self._versions[nearest] in allowed:
            return self._versions[nearest], None
        if offered := list(allowed.filter(available_versions(spec, self._settings))):
            return str(offered[-1]), None
        return None, f"The index has no torch{allowed} for this platform."
