"""How a team's own commits read."""

from collections.abc import Sequence

from torchtrend.formatting.units import count, listed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.commits import SHORT_SHA_DIGITS, Branch, Commit


def commit(of: Commit) -> str:
    return f"commit {of.short} by {of.author}, “{of.subject}”"


def build_on(branch: Branch | None, name: str) -> str:
    """Return a build's name with what it is, as in "torch 2.9.0" or "commit 1f3a9c2e"."""
    return f"{'commit' if branch else 'torch'} {name}"


def blame(older: KnownBuild, newer: KnownBuild) -> str | None:
    """Return the commit that a regression came with, and whether torch has changed too."""
    if not (older.commit and newer.commit):
        return None
    sentence = f"It came with {commit(newer.commit)}."
    if not newer.follows(older):
        sentence = (
            f"No one commit was shown to have brought it. It came after {older.name}, and by "
            f"{commit(newer.commit)}."
        )
    if older.public == newer.public:
        return f"{sentence} Both ran under torch {newer.public}."
    return f"{sentence} The project also went from torch {older.public} to {newer.public} there."


def rewritten(branch: Branch, lost: str, head: str, baselines: Sequence[str], closed: int) -> str:
    """Return what a watch does about a branch that no longer has its last head."""
    lost, head, *baselines = (sha[:SHORT_SHA_DIGITS] for sha in (lost, head, *baselines))
    sentences = [f"The history of {branch} was rewritten, and no longer has {lost}."]
    if baselines:
        sentences.append(f"{head} is measured against {listed(baselines)}, which it still has.")
    else:
        sentences.append(f"The next commit will be measured against {head}.")
    if closed:
        sentences.append(f"That closes {count(closed, 'regression')} of the commits that are gone.")
    return " ".join(sentences)
