"""The mails that the service writes."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchtrend import formatting
from torchtrend.model.builds import version_key
from torchtrend.model.comparisons import KINDS
from torchtrend.model.decisions import Decision
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.model.regressions import Regression, Unconfirmed
from torchtrend.store.tables import RunRow

MAX_ITEMS, MAX_FIXED_ITEMS, MAX_LINES, MAX_LINE_LENGTH = 10, 3, 5, 600


@dataclass(frozen=True)
class Digest:
    """What all recipients are told of a run."""

    run: RunRow
    decision: Decision
    troubles: Sequence[str]

    def content(self, news: Sequence[MailItem], unconfirmed: Sequence[Unconfirmed]) -> MailContent:
        run, news = self.run, sorted(news, key=_rank)
        shown, subjects = _shown(news), []
        builds = " → ".join(build.name for build in run.builds)
        lines = [f"Run {run.id} measured {builds} on {run.testbed or run.options.device}."]
        lines *= bool(news or unconfirmed)
        if news:
            subjects.append(_subject(news, shown[0]))
        if unconfirmed:
            worst_first = sorted(unconfirmed, key=lambda one: -(one.ratio or math.inf))
            subjects.append(f"Unconfirmed: {_harm(worst_first[0].case, worst_first[0])}")
            lines += _short([f"Unconfirmed: {_harm(u.case, u)}. {u.status}" for u in worst_first])
        if self.troubles:
            how = "failed" if run.state == "failed" else "is incomplete"
            subjects.append(f"The scheduled run of torch {run.builds[-1].name} {how}")
            lines += [f"{subjects[-1]}, so it may have missed regressions.", *_short(self.troubles)]
        left_out = len(news) - sum(1 + item.others for item in shown)
        decision = formatting.decision(self.decision)
        return MailContent(subjects[0], lines, shown, left_out, run.id, decision)


def _shown(news: Sequence[MailItem]) -> list[MailItem]:
    """Cases that moved together make one item, so that the mail stays short."""
    groups = defaultdict(list)
    for item in news:
        groups[item.news, item.regression.group].append(item)
    items = [replace(its[0], others=len(its) - 1) for its in groups.values()]
    bad = [item for item in items if item.news != "fixed"]
    fixed = [item for item in items if item.news == "fixed"]
    # The worst of each kind has a place, so that many slowdowns cannot hide the only leak.
    worst = list({item.regression.kind: item for item in reversed(bad)}.values())
    chosen = sorted(bad, key=lambda item: item not in worst)
    shown = sorted(chosen[: MAX_ITEMS - min(len(fixed), MAX_FIXED_ITEMS)], key=_rank)
    return shown + fixed[: MAX_ITEMS - len(shown)]


def _harm(name: str, of: Regression | Unconfirmed) -> str:
    harm = formatting.harm(of.kind, of.ratio, of.change if isinstance(of, Regression) else None)
    return f"{name} {'is ' * (of.kind == 'slower')}{harm} in torch {of.candidate}"


def stalled(waiting: Sequence[tuple[int, str]], minutes: float) -> MailContent:
    """`waiting` holds each run's id, and what it waits for."""
    runs = f"Run {waiting[0][0]} has" if len(waiting) == 1 else f"{len(waiting)} runs have"
    subject = f"{runs} waited {minutes:g} minutes with no worker"
    lines = _short([f"Run {run_id}: {what}" for run_id, what in waiting])
    return MailContent(
        subject, [f"{subject}, so nothing is being measured.", *lines], run=waiting[0][0]
    )


def blind_watch(watch_id: int, error: str) -> MailContent:
    subject = f"Watch {watch_id} cannot queue new builds"
    return MailContent(subject, [f"{subject}, and keeps trying.", *_short([error])])


def ended_variant(watch_id: int, variant: str | None, reason: str) -> MailContent:
    subject = f"Watch {watch_id} gets no new builds of {variant}"
    return MailContent(subject, [f"{subject}, so nothing is being measured.", reason])


def trial() -> MailContent:
    return MailContent(
        "A test mail", ["It worked. News of regressions will reach you the same way."]
    )


def _rank(item: MailItem) -> tuple[bool, bool, int, bool, float]:
    kind = KINDS.index(item.regression.kind)
    over = bool(item.regression.fixed_in)
    change = item.regression.change
    return (
        item.news == "fixed",
        over,
        kind,
        not item.regression.used_by,
        -(change.added if change else item.regression.ratio or 1),
    )


def _subject(news: Sequence[MailItem], first: MailItem) -> str:
    worst, counts = first.regression, Counter(item.tag for item in news)
    name = worst.case if len(news) == 1 else worst.op
    if first.news == "fixed":
        where = max((item.regression.fixed_in or "" for item in news), key=version_key)
        what = name if len(news) == 1 else formatting.count(len(news), "regression")
        return f"Fixed in torch {where}: {what}"
    harm = _harm(name, worst)
    if worst.fixed_in:
        harm += f", fixed in {worst.fixed_in}"
    if len(news) == 1:
        return harm if first.news == "new" else f"{first.news.capitalize()}: {harm}"
    return f"{harm} ({', '.join(f'{number} {kind}' for kind, number in counts.items())})"


def _short(lines: Sequence[str]) -> list[str]:
    more = [f"And {len(lines) - MAX_LINES} more."] * (len(lines) > MAX_LINES)
    return [line[:MAX_LINE_LENGTH] for line in lines[:MAX_LINES]] + more
