"""How the terminal, the Markdown and the HTML report choose and group a run's results."""

from collections import defaultdict
from dataclasses import dataclass

from torchtrend.formatting import has_figures
from torchtrend.model.causes import OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.model.report import Report, Summary
from torchtrend.stats.estimates import LEVEL

INTERVAL_TITLE = f"{LEVEL * 100:g} % interval"


@dataclass(frozen=True)
class BuildPair:
    baseline: str
    candidate: str
    comparisons: list[Comparison]
    summary: Summary | None


def build_pairs(report: Report) -> list[BuildPair]:
    """Return the comparisons by pair of builds. The pair with the worst regression is first."""
    by_pair = defaultdict(list)
    for comparison in report.comparisons:
        by_pair[comparison.pair].append(comparison)
    summaries = {(summary.baseline, summary.candidate): summary for summary in report.summaries}
    return [BuildPair(*pair, cases, summaries.get(pair)) for pair, cases in by_pair.items()]


def is_of_one_program(report: Report) -> bool:
    """True if the run has no case but one program, whose figures then stand for a list of cases."""
    return report.cases == 1 and any(comparison.program for comparison in report.comparisons)


def needs_details(comparison: Comparison) -> bool:
    """True if the case has causes to tell."""
    return comparison.regressed or comparison.hides_a_loss or comparison.outputs == "differ"


def detailed(report: Report) -> list[Comparison]:
    """Return the comparisons that get a section. A program's holds the table of its figures."""
    if is_of_one_program(report):
        return report.comparisons
    return [c for c in report.comparisons if needs_details(c) or has_figures(c)]


def leading_ops(comparison: Comparison, limit: int) -> list[OpChange]:
    """Return the ops that added most time, and the vanished ones that they may have replaced."""
    ops = comparison.diagnosis.ops
    return ops[:limit] + [op for op in ops[limit:] if op.change == "vanished"][-limit:]
