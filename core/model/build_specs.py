"""Parse builds as people type them, without asking the index or the disk."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

from torchtrend.errors import UsageError, suggest_closest

MAX_LABEL_LENGTH = 64
CURRENT = "current"

Channel = Literal["releases", "rc", "nightlies"]
WORDS: dict[str, Channel] = {"latest": "releases", "rc": "rc", "nightly": "nightlies"}

_LABELLED = re.compile(r"(?![/~]|\.\.?/)(?P<label>[^=]*)(?<![<>!~])=(?!=)(?P<rest>.*)", re.DOTALL)
_INDEX_SPEC = re.compile(
    r"""(?:(?:py)?torch\s*==\s*)?
        (?: (?P<word>latest|rc|nightly)
          | v?(?P<minor>\d{1,4}\.\d{1,4})(?:\.\*)?
          | v?(?P<exact>\d{1,4}\.\d{1,4}\.\d{1,4}(?:(?:a|b|rc|\.post|\.dev)\d{1,14})?) )
        (?:\s*\+\s*(?P<variant>[a-z][a-z0-9]{0,15}(?:\.[a-z0-9]{1,8}){0,3}))?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True)
class IndexSpec:
    """A torch on an index: an exact version, or the newest of a minor release or of all."""

    exact: Version | None = None  # without the variant
    minor: tuple[int, ...] | None = None
    channel: Channel = "releases"
    variant: str | None = None

    def matches(self, version: Version) -> bool:
        if self.variant and version.local != self.variant:
            return False
        if self.exact:
            return Version(version.public) == self.exact
        if self.channel != "releases":
            return version.is_devrelease if self.channel == "nightlies" else bool(version.pre)
        return not version.is_prerelease and self.minor in (None, version.release[:2])

    def __str__(self) -> str:
        word = next(word for word, channel in WORDS.items() if channel == self.channel)
        base = str(self.exact or ".".join(map(str, self.minor or ())) or word)
        return f"{base}+{self.variant}" if self.variant else base


@dataclass(frozen=True)
class AliasSpec:
    name: str


@dataclass(frozen=True)
class PathSpec:
    path: str  # as typed


@dataclass(frozen=True)
class CurrentSpec:
    """The torch of the environment in which the project runs today."""


Spec = IndexSpec | AliasSpec | PathSpec | CurrentSpec


def channel_of(version: Version) -> Channel:
    """Return where a version lies. A plain one such as 2.9.0rc1 can only be among the releases."""
    if version.is_devrelease:
        return "nightlies"
    return "rc" if is_named_by_day(version) or (version.pre and version.local) else "releases"


def is_named_by_day(version: Version) -> bool:
    """True of our name for a release candidate, which `releases.candidates` explains."""
    return version.pre is not None and version.pre[0] == "rc" and not 0 < version.pre[1] < 10_000


def split_list(texts: Iterable[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def split_label(text: str) -> tuple[str | None, str]:
    """Split `LABEL=BUILD` into its two parts. `torch==2.8.0` has no label."""
    match = _LABELLED.fullmatch(text)
    if match is None:
        return None, text
    label = match["label"].strip()
    if not 0 < len(label) <= MAX_LABEL_LENGTH or not label.isprintable():
        raise UsageError(
            f"The label in {_quote(text)} must be 1 to {MAX_LABEL_LENGTH} printable characters."
        )
    return label, match["rest"].strip()


def parse_spec(text: str, aliases: Collection[str] = ()) -> Spec:
    """Parse one build, given without its label."""
    if text in aliases:
        return AliasSpec(text)
    if text.lower() == CURRENT:
        return CurrentSpec()
    if match := _INDEX_SPEC.fullmatch(text):
        exact = Version(match["exact"]) if match["exact"] else None
        variant = match["variant"].lower() if match["variant"] else None
        whole = exact and Version(f"{exact}+{variant}" if variant else str(exact))
        return IndexSpec(
            exact=exact,
            minor=Version(match["minor"]).release if match["minor"] else None,
            channel=channel_of(whole) if whole else WORDS[(match["word"] or "latest").lower()],
            variant=variant,
        )
    if text.isprintable() and ("/" in text or re.fullmatch(r"python[\d.]*", text)):
        return PathSpec(text)
    raise UsageError(f"{_quote(text)} is not a build. {_advice(text, aliases)}")


def _advice(text: str, aliases: Collection[str]) -> str:
    if re.search(r"[<>]|[!~]=", text):
        return "A build is one version, not a range: write 2.8.0, or 2.8 for its newest patch."
    if len(words := text.split()) > 1 and all(map(_INDEX_SPEC.fullmatch, words)):
        return "Put commas between builds."
    versions = re.findall(r"\d{1,4}\.\d{1,4}(?:\.\d{1,4})?", text[:MAX_LABEL_LENGTH], re.ASCII)
    return (
        "Write a version (2.8.0, 2.8, 2.8.0+cpu), current, latest, rc, nightly "
        "or a name in TORCHTREND_BUILDS."
        + suggest_closest(text[:MAX_LABEL_LENGTH], [CURRENT, *WORDS, *aliases, *versions])
    )


def _quote(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")
