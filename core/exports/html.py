"""A report as one HTML file. It has no script, and loads nothing from anywhere."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jinja2

from torchtrend import formatting
from torchtrend.errors import NotFoundError
from torchtrend.exports import layout, minimal
from torchtrend.exports.axes import RatioAxis, linear_position
from torchtrend.exports.reproducer import best_reproducer
from torchtrend.model.causes import commits_link
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import untold_by_time
from torchtrend.model.options import Options, Plain
from torchtrend.model.report import Report
from torchtrend.runs import reports
from torchtrend.settings import Settings
from torchtrend.stats.pairing import round_seconds
from torchtrend.store.database import Database

MAX_UNFOLDED_ROWS = 20  # in a longer table, all but regressions and errors are folded away
# These two keep the page of a run with many thousand cases small enough to attach and to open.
MAX_FOLDED_ROWS = 2000
MAX_DETAILED_CASES = 50

RoundSeconds = dict[str, list[float]]  # by build, the time of a call in each round

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("torchtrend.exports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(formatting=formatting, layout=layout, linear_position=linear_position)
_templates.globals.update(results_program=minimal.results_program)


@dataclass(frozen=True)
class PairTable(layout.BuildPair):
    counts: Counter[str]  # by verdict
    worse_otherwise: int  # cases that are worse in a way that those counts do not tell
    unfolded: list[Comparison]
    folded: dict[str, list[Comparison]]  # by verdict
    axis: RatioAxis
    commits: str | None


@dataclass(frozen=True)
class CaseSection:
    """A regression, or a hidden loss, with its causes."""

    comparison: Comparison
    remarks: list[str]
    rounds: RoundSeconds
    reproducer: str | None
    remedy_axis: RatioAxis


def html(database: Database, settings: Settings, report: Report) -> str:
    """Return the page of a stored run, with its rounds and reproducers."""
    reproducer_of = partial(best_reproducer, database, settings, report.id)
    return render(report, reproducer_of, partial(_round_seconds, database, report.id))


def render(
    report: Report,
    reproducer_of: Callable[[Comparison], str | None] = lambda _: None,
    rounds_of: Callable[[Comparison], RoundSeconds] = lambda _: {},
) -> str:
    """Return the page. With the report alone, it has no rounds and only minimal reproducers."""
    detailed = layout.detailed(report)
    sections = [
        _case_section(
            report,
            comparison,
            reproducer_of(comparison) if layout.needs_details(comparison) else None,
            rounds_of(comparison),
        )
        for comparison in detailed[:MAX_DETAILED_CASES]
    ]
    page = _templates.get_template("report.html").render(
        report=report,
        pairs=[_pair_table(report, pair) for pair in layout.build_pairs(report)],
        sections=sections,
        anchors={s.comparison.key: f"case-{number}" for number, s in enumerate(sections, 1)},
        cases_without_section=len(detailed) - len(sections),
        max_rows=MAX_FOLDED_ROWS,
    )
    return formatting.printable(page) + "\n"


def _round_seconds(database: Database, run_id: int, comparison: Comparison) -> RoundSeconds:
    try:
        by_build = reports.samples(database, run_id, comparison)
    except NotFoundError:  # the samples have been pruned
        return {}
    return {
        build: seconds
        for build, samples in by_build.items()
        if (seconds := list(filter(None, map(round_seconds, samples))))
    }


def _pair_table(report: Report, pair: layout.BuildPair) -> PairTable:
    comparisons = pair.comparisons
    unfolded, folded = [], defaultdict(list)
    for comparison in comparisons:
        is_error = comparison.failure and comparison.failure.failure.verdict == "error"
        if len(comparisons) <= MAX_UNFOLDED_ROWS or layout.needs_details(comparison) or is_error:
            unfolded.append(comparison)
        else:
            folded[formatting.counted_verdict(comparison)].append(comparison)
    git = {build.name: build.git for build in report.builds}
    bounds = [bound for comparison in comparisons for bound in (comparison.low, comparison.high)]
    return PairTable(
        **vars(pair),
        counts=Counter(map(formatting.counted_verdict, comparisons)),
        worse_otherwise=sum(bool(untold_by_time(c)) for c in comparisons),
        unfolded=unfolded,
        folded=folded,
        axis=RatioAxis.around([c.ratio for c in comparisons], bounds, report.threshold),
        commits=commits_link(git.get(pair.baseline), git.get(pair.candidate)),
    )


def _case_section(
    report: Report, comparison: Comparison, reproducer: str | None, rounds: RoundSeconds
) -> CaseSection:
    diagnosis = comparison.diagnosis
    if diagnosis.minimal and not reproducer:
        threads = report.testbed.threads if report.testbed else 1
        options = Options(report.device, threads, plain=Plain(cards=report.device == "cpu"))
        reproducer = minimal.program(diagnosis.minimal.call, options.as_run_by(comparison.program))
    # The page shows these as a chart or in full, so their short remarks would repeat them.
    charted = {*formatting.cause_details(comparison), formatting.failure(comparison)}
    remarks = [line for line in formatting.remarks(comparison) if line not in charted]
    ratios = [comparison.ratio, *(remedy.ratio for remedy in diagnosis.remedies)]
    remedy_axis = RatioAxis.around(ratios, [], comparison.threshold)
    return CaseSection(comparison, remarks, rounds, reproducer, remedy_axis)
