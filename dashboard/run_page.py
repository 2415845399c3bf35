"""The page of one run: its answer first, then a chart for each case, the worst first."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from dash import dcc, html
from dash.development.base_component import Component

from torchtrend import wording
from torchtrend.dashboard.figures import case_figure
from torchtrend.measurements import Measurement
from torchtrend.report import ACTIVE, Comparison, Report, RunOverview

CHARTS_A_PAGE = 24
FIRST_RUN = (
    'torchtrend compare 2.6.0 2.7.1 --setup "x = torch.empty(10**6)" --stmt "x.exponential_()"'
)


def run_label(run: RunOverview) -> str:
    builds = " → ".join(build.name for build in run.builds)
    what = f"checks run {run.confirms}" if run.confirms else ", ".join(run.workloads)
    return f"Run {run.id}: {builds} · {what}"


def no_runs() -> list[Component]:
    return [
        html.H2("No runs yet"),
        html.P(["Start one through the ", html.A("API", href="/docs"), ", or in a terminal:"]),
        html.Pre(FIRST_RUN),
    ]


def no_such_run() -> list[Component]:
    return [html.H2("There is no such run"), html.P("Choose one from the list above.")]


def heading(report: Report) -> list[Component]:
    facts = [str(report.testbed or report.device), f"{report.created_at:%Y-%m-%d %H:%M} UTC"]
    state = html.Span(report.state, className=f"state {report.state}")
    parts: list[Component] = [
        html.H2(wording.headline(report)),
        html.P([state, " · ".join(facts)], className="quiet"),
    ]
    if report.progress:
        parts.append(html.P(report.progress, className="progress", role="status"))
    for summary in report.summaries:
        pair = summary.baseline, summary.candidate
        counts = Counter(c.verdict for c in report.comparisons if (c.baseline, c.candidate) == pair)
        verdicts = ", ".join(f"{number} {verdict}" for verdict, number in counts.items())
        parts.append(html.P(f"{wording.summary(summary)} {verdicts}."))
    left_out = [f"{one.name} was left out: {one.error}" for one in report.builds if one.error]
    problems = [report.error] if report.error else left_out
    return parts + [html.P(text, className="problem") for text in problems + report.notes]


def charts(report: Report, search: str, limit: int) -> tuple[list[Component], int]:
    """The first `limit` cases whose name holds `search`, and how many more there are."""
    changes: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in report.comparisons:
        if search.strip().lower() in comparison.case.lower():
            changes[comparison.case].append(comparison)
    if report.comparisons and not changes:
        return [html.P("No case of this run has that in its name.", className="quiet")], 0
    measured: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for one in report.measurements:
        measured[one.case][one.build] = one
    cards = [_card(report, measured[case], changes[case]) for case in list(changes)[:limit]]
    return cards, len(changes) - len(cards)


def _card(
    report: Report, measured: dict[str, Measurement], changes: Sequence[Comparison]
) -> Component:
    case, builds = changes[0].case, [one.name for one in report.builds if not one.error]
    lines = [
        f"{change.candidate}: {remark}" if len(changes) > 1 else remark
        for change in changes
        if report.state not in ACTIVE or change.verdict != "unsure"
        for remark in wording.remarks(change)
    ]
    for group in wording.grouped_findings([one for one in report.findings if one.case == case]):
        lines.append(f"{group[-1].build}: {group[-1].message}")
    graph = dcc.Graph(
        figure=case_figure(builds, measured, changes),
        config={"displayModeBar": False},
        style={"height": "210px"},
    )
    regressed = any(change.regressed for change in changes)
    title = [html.H3(case), *([html.Span("regression", className="flag")] if regressed else [])]
    return html.Section(
        [html.Header(title), graph, *(html.P(line, className="quiet") for line in lines)],
        className="card regressed" if regressed else "card",
        key=f"{report.id}/{case}",
    )
