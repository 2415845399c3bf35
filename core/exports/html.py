"""A report as one HTML file. It has no script, and loads nothing from anywhere."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import jinja2

from torchtrend import formatting
from torchtrend.errors import NotFoundError
from torchtrend.exports import minimal
from torchtrend.exports.axes import RatioAxis, share
from torchtrend.exports.reproducer import for_a_report
from torchtrend.model.causes import commits_link
from torchtrend.model.comparisons import Comparison
from torchtrend.model.options import Options
from torchtrend.model.report import Report, Summary
from torchtrend.runs import reports
from torchtrend.settings import Settings
from torchtrend.stats.estimates import LEVEL
from torchtrend.stats.pairing import round_seconds
from torchtrend.store.database import Database

FEW_ROWS = 20  # of more than this, all but regressions and errors are folded away
MAX_FOLDED_ROWS, MAX_DETAILED, MAX_OPS = 2000, 50, 6

Rounds = dict[str, list[float]]  # by build, each round's time for a call

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("torchtrend.exports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(formatting=formatting, share=share, level=LEVEL)


@dataclass(frozen=True)
class Pair:
    """The table of two builds."""

    baseline: str
    candidate: str
    counts: Counter[str]
    summary: Summary | None
    shown: list[Comparison]
    folded: dict[str, list[Comparison]]  # by verdict
    axis: RatioAxis
    commits: str | None


@dataclass(frozen=True)
class Detail:
    """A regression, or a hidden loss, with its causes."""

    found: Comparison
    remarks: list[str]
    rounds: Rounds
    program: str | None
    remedy_axis: RatioAxis


def html(database: Database, settings: Settings, report: Report) -> str:
    def rounds(of: Comparison) -> Rounds:
        with suppress(NotFoundError):  # the samples have been pruned
            found = reports.samples(database, report.id, of).items()
            return {build: list(filter(None, map(round_seconds, its))) for build, its in found}
        return {}

    return render(report, partial(for_a_report, database, settings, report.id), rounds)


def render(
    report: Report,
    program: Callable[[Comparison], str | None] = lambda of: None,
    rounds: Callable[[Comparison], Rounds] = lambda of: {},
) -> str:
    regressed = [one for one in report.comparisons if one.regressed or one.hidden_loss]
    details = [
        Detail(
            one,
            _remarks(one),
            {build: its for build, its in rounds(one).items() if its},
            program(one) or _minimal(report, one),
            RatioAxis.around(
                [one.ratio, *(remedy.ratio for remedy in one.remedies)], [], report.threshold
            ),
        )
        for one in regressed[:MAX_DETAILED]
    ]
    page = _templates.get_template("report.html").render(
        report=report,
        pairs=_pairs(report),
        details=details,
        anchors={one.found.key: f"case-{number}" for number, one in enumerate(details, 1)},
        undetailed=len(regressed) - len(details),
        max_rows=MAX_FOLDED_ROWS,
        max_ops=MAX_OPS,
    )
    return formatting.printable(page) + "\n"


def _pairs(report: Report) -> list[Pair]:
    """The one with the worst regression comes first."""
    by_pair = defaultdict(list)
    for one in report.comparisons:
        by_pair[one.baseline, one.candidate].append(one)
    return [_pair(report, *builds, its) for builds, its in by_pair.items()]


def _pair(report: Report, baseline: str, candidate: str, its: Sequence[Comparison]) -> Pair:
    shown, folded = [], defaultdict(list)
    for one in its:
        if len(its) <= FEW_ROWS or one.regressed or one.hidden_loss or one.verdict == "error":
            shown.append(one)
        else:
            folded[_kind(one)].append(one)
    summaries = {(one.baseline, one.candidate): one for one in report.summaries}
    git = {build.name: build.git for build in report.builds}
    bounds = [bound for one in its for bound in (one.low, one.high)]
    return Pair(
        baseline,
        candidate,
        Counter(map(_kind, its)),
        summaries.get((baseline, candidate)),
        shown,
        folded,
        RatioAxis.around([one.ratio for one in its], bounds, report.threshold),
        commits_link(git.get(baseline), git.get(candidate)),
    )


def _kind(found: Comparison) -> str:
    return "slower" if found.is_slower else "screened" if found.screened else found.verdict


def _remarks(found: Comparison) -> list[str]:
    """Without those that the page shows as a chart or in full."""
    shown = {*formatting.cause_details(found), (found.error or "").partition("\n")[0]}
    return [line for line in formatting.remarks(found) if line not in shown]


def _minimal(report: Report, found: Comparison) -> str | None:
    """From the report alone, which is all that there is of a server's run."""
    options = Options(report.device, report.testbed.threads if report.testbed else 1)
    return minimal.program(found.minimal.call, options) if found.minimal else None
