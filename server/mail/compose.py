"""The content of each kind of mail that the server sends."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchtrend import formatting
from torchtrend.model.builds import version_key
from torchtrend.model.commits import Branch
from torchtrend.model.comparisons import KINDS
from torchtrend.model.decisions import Decision
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.model.regressions import Regression, Unconfirmed
from torchtrend.store.tables import RunRow

MAX_ITEMS = 10  # keeps a mail to about a screen; it links to the rest


@dataclass(frozen=True)
class Digest:
    """The facts of a run that are the same in every recipient's mail."""

    run: RunRow
    decision: Decision
    errors: Sequence[str]  # that may have made a scheduled run miss regressions

    def content(self, news: Sequence[MailItem], unconfirmed: Sequence[Unconfirmed]) -> MailContent:
        """Return the mail for a recipient who has subscribed to these regressions."""
        run, news = self.run, sorted(news, key=_rank)
        items, subjects, lines = _choose_items(news), [], []
        if news or unconfirmed:
            builds = " → ".join(build.name for build in run.builds)
            lines.append(f"Run {run.id} measured {builds} on {run.testbed or run.options.device}.")
        if self.decision.program and items and items[0].news == "new":  # it names only the head
            lines[:0] = filter(None, [items[0].regression.blame])
        lines += _program_lines(self.decision)
        if news:
            subjects.append(_program_subject(self.decision, items[0]) or _subject(news, items[0]))
        if unconfirmed:
            suspects = sorted(unconfirmed, key=lambda suspect: -(suspect.ratio or math.inf))
            subjects.append(f"Unconfirmed: {_harm(suspects[0])}")
            lines += _shorten([f"Unconfirmed: {_harm(s)}. {s.status}" for s in suspects])
        if self.errors:
            ending = "failed" if run.state == "failed" else "is incomplete"
            build = formatting.build_on(run.branch, run.builds[-1].name)
            subjects.append(f"The scheduled run of {build} {ending}")
            lines += [f"{subjects[-1]}, so it may have missed regressions.", *_shorten(self.errors)]
            if run.branch and (program := self.decision.program) and program.newly_fails:
                subjects[-1] = f"{program.case} does not run in {build}"
        left_out = len(news) - sum(1 + item.others for item in items)
        decision = formatting.decision(self.decision)
        return MailContent(subjects[0], lines, items, left_out, run.id, decision)


def stalled_runs(reasons: Sequence[tuple[int, str]], minutes: float) -> MailContent:
    """Return the mail on runs that no worker takes, from each run's id and what it waits for."""
    first_id = reasons[0][0]
    runs = f"Run {first_id} has" if len(reasons) == 1 else f"{len(reasons)} runs have"
    subject = f"{runs} waited {minutes:g} minutes with no worker"
    lines = _shorten([f"Run {run_id}: {reason}" for run_id, reason in reasons])
    return MailContent(subject, [f"{subject}, so nothing is being measured.", *lines], run=first_id)


def failing_watch(watch_id: int, error: str) -> MailContent:
    subject = f"Watch {watch_id} cannot queue new builds"
    return MailContent(subject, [f"{subject}, and keeps trying.", *_shorten([error])])


def ended_variant(watch_id: int, variant: str | None, reason: str) -> MailContent:
    subject = f"Watch {watch_id} gets no new builds of {variant}"
    return MailContent(subject, [f"{subject}, so nothing is being measured.", reason])


def rewritten_branch(branch: Branch, notice: str) -> MailContent:
    return MailContent(f"The history of {branch} was rewritten", [notice])


def _choose_items(news: Sequence[MailItem]) -> list[MailItem]:
    """Return the items that a mail shows. Cases that got worse together make one item."""
    groups = defaultdict(list)
    for item in news:
        groups[item.news, item.regression.own, item.regression.group].append(item)
    items = [replace(group[0], others=len(group) - 1) for group in groups.values()]
    harms = [item for item in items if item.news != "fixed"]
    fixes = [item for item in items if item.news == "fixed"]
    # The worst of each kind goes first, so that many slowdowns cannot crowd out the only leak.
    worst_of_kinds = list({item.regression.kind: item for item in reversed(harms)}.values())
    harms.sort(key=lambda item: item not in worst_of_kinds)
    places_for_fixes = min(len(fixes), 3)
    harms = sorted(harms[: MAX_ITEMS - places_for_fixes], key=_rank)
    return harms + fixes[: MAX_ITEMS - len(harms)]


def _rank(item: MailItem) -> tuple[bool, bool, bool, int, bool, float]:
    """Return a key that sorts the most urgent item first. The team's own cases lead."""
    regression = item.regression
    size = regression.change.added if regression.change else regression.ratio or 1
    standing = item.news == "fixed", bool(regression.fixed_in), not regression.own
    return *standing, KINDS.index(regression.kind), not regression.used_by, -size


def _program_subject(decision: Decision, first: MailItem) -> str | None:
    """Return the decision's own words, if it is on one program and tells the most urgent news."""
    program, worst = decision.program, first.regression
    if not program or first.news == "fixed" or worst.fixed_in or worst.kind not in program.harms:
        return None
    if program.key != (worst.case, worst.baseline, worst.candidate):
        return None
    grounds = formatting.grounds(decision).removesuffix(".")
    return grounds if first.news == "new" else f"{first.news.capitalize()}: {grounds}"


def _program_lines(decision: Decision) -> list[str]:
    """Return the figures behind the decision on one program, and how it ran."""
    if (program := decision.program) is None:
        return []
    rows = (
        f"{row.title}: {row.baseline} → {row.candidate}, {row.change}: {row.verdict}."
        for row in formatting.figures(program)
    )
    paragraphs = "\n".join(rows), " ".join(formatting.how_it_ran(program))
    return list(filter(None, [*paragraphs, *formatting.what_breaks_next(program)]))


def _subject(news: Sequence[MailItem], first: MailItem) -> str:
    worst, counts = first.regression, Counter(item.tag for item in news)
    if first.news == "fixed":
        version = max((item.regression.fixed_in or "" for item in news), key=version_key)
        name = worst.case if len(news) == 1 else formatting.count(len(news), "regression")
        return f"Fixed in {formatting.build_on(worst.branch, version)}: {name}"
    harm = _harm(worst)
    if worst.fixed_in:
        harm += f", fixed in {worst.fixed_in}"
    if len(news) == 1:
        return harm if first.news == "new" else f"{first.news.capitalize()}: {harm}"
    return f"{harm} ({', '.join(f'{count} {tag}' for tag, count in counts.items())})"


def _harm(regression: Regression | Unconfirmed) -> str:
    """Return a clause such as "sort is 2.00x slower in torch 2.9.0"."""
    change = regression.change if isinstance(regression, Regression) else None
    harm = formatting.harm(regression.kind, regression.ratio, change)
    verb = "is " if regression.kind == "slower" else ""
    build = formatting.build_on(regression.branch, regression.candidate)
    return f"{regression.case} {verb}{harm} in {build}"


def _shorten(lines: Sequence[str]) -> list[str]:
    """Return the start of each of the first lines, and a count of the rest."""
    first, rest = [line[:600] for line in lines[:5]], lines[5:]
    return [*first, f"And {len(rest)} more."] if rest else first
