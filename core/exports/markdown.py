"""A report that can be pasted into an issue or a pull request. Users' text stands in code spans."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from torchtrend import formatting
from torchtrend.exports import layout, minimal
from torchtrend.exports.reproducer import best_reproducer
from torchtrend.model.causes import NativeChange
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.report import Report
from torchtrend.settings import Settings
from torchtrend.store.database import Database

# GitHub takes 65,536 characters in a comment. The other two limits share that room out.
MAX_CHARACTERS = 60_000
MAX_ROWS = 30
MAX_DETAILED_CASES = 10


def markdown(database: Database, settings: Settings, report: Report) -> str:
    """Return the Markdown of a stored run, with its reproducers."""
    return render(report, partial(best_reproducer, database, settings, report.id))


def render(report: Report, reproducer_of: Callable[[Comparison], str | None]) -> str:
    start = [*_decision(report.decision), *_overview(report)]
    end = [*_findings(report), *_environment(report)]
    room, details = MAX_CHARACTERS - sum(len(block) + 2 for block in start + end), []
    for comparison in layout.detailed(report)[:MAX_DETAILED_CASES]:
        blocks = ["\n\n".join(_case_section(comparison))]
        if layout.needs_details(comparison) and (reproducer := reproducer_of(comparison)):
            title = "Minimal reproducer" if comparison.diagnosis.minimal else "Reproducer"
            blocks.append(_folded(title, _fenced(reproducer, "python")))
        for block in blocks:
            fits = len(block) + 2 <= room
            details.append(block if fits else "_Left out for length: see `torchtrend export`._")
            room -= len(details[-1]) + 2
    return "\n\n".join([*start, *details, *end]) + "\n"


def _decision(decision: Decision) -> list[str]:
    heading = f"## {formatting.decision(decision, _name)}"
    return [heading, *formatting.beside_decision(decision, _name)]


def _overview(report: Report) -> Iterator[str]:
    if report.state != "finished":
        yield f"The run is {report.state}. {_code(report.error)}".strip()
    if not layout.is_of_one_program(report):
        yield from _cases(report)
    for build in report.builds:
        if build.error:
            yield f"{_code(build.name)} was left out: {_code(build.error)}"
    yield from (f"Note: {_code(note)}" for note in report.notes)


def _cases(report: Report) -> Iterator[str]:
    for summary in report.summaries:
        pair = summary.baseline, summary.candidate
        counts = formatting.verdict_counts([c for c in report.comparisons if c.pair == pair])
        mean = f" Geometric mean ratio {formatting.interval(summary)}." if summary.cases > 1 else ""
        yield f"{_builds(pair)}: {counts}.{mean}"
    all_fit = len(report.comparisons) <= MAX_ROWS
    listed = [comparison for comparison in report.comparisons if all_fit or comparison.is_notable]
    if listed:
        columns = ["case", "builds", "verdict", f"ratio ({layout.INTERVAL_TITLE})", "a call"]
        yield _table(columns, map(_case_row, listed[:MAX_ROWS]))
    if len(listed) > MAX_ROWS:
        yield f"And {len(listed) - MAX_ROWS} more that moved or failed."
    detailed = {comparison.key for comparison in layout.detailed(report)}
    undetailed = [c for c in listed[:MAX_ROWS] if c.key not in detailed]
    if items := [item for comparison in undetailed for item in _remark_items(comparison)]:
        yield "\n".join(items)


def _case_row(comparison: Comparison) -> list[str]:
    verdict = formatting.verdicts(comparison)
    if formatting.used_by(comparison):
        verdict += ", in an op that you use"
    return [
        _code(comparison.case),
        _builds(comparison.pair),
        f"**{verdict}**" if comparison.regressed else verdict,
        formatting.interval(comparison),
        _durations(*comparison.seconds) if comparison.time else "",
    ]


def _remark_items(comparison: Comparison) -> Iterator[str]:
    """Yield a list item for each remark on a case that has no section of its own."""
    notable = (change for change in formatting.other_changes(comparison) if change.is_notable)
    remarks = [
        formatting.reason(comparison),
        *map(formatting.metric_change, notable),
    ]
    may_quote_user = comparison.program or comparison.doubt
    for remark in filter(None, remarks):
        yield f"- {_code(comparison.case)}: {_code(remark) if may_quote_user else remark}"


def _case_section(comparison: Comparison) -> Iterator[str]:
    verdicts, diagnosis = formatting.verdicts(comparison), comparison.diagnosis
    if comparison.program:
        harm = f": {verdicts}" if comparison.regressed else ""
        yield f"### {_code(formatting.case_name(comparison))}{harm}, {_builds(comparison.pair)}"
    else:
        yield f"### {_code(comparison.case)}: {verdicts} in {_code(comparison.candidate)}"
    if comparison.program:
        yield _fenced(comparison.program.command, "sh")
    if error := formatting.error(comparison):
        yield _fenced(error, "text")
        return
    if comparison.program and comparison.changes:
        yield _figures(comparison)
    yield from map(_code, formatting.remarks(comparison))
    if summary := formatting.result_summary(comparison):
        yield (
            _code(summary) if comparison.program and comparison.outputs == "unchecked" else summary
        )
    if comparison.results and (call := comparison.results.reproducer):
        yield _folded(
            "Minimal reproducer of its results", _fenced(minimal.results_program(call), "python")
        )
    if comparison.phases:
        rows = (
            [_code(phase.phase), _durations(phase.baseline_seconds, phase.candidate_seconds)]
            for phase in comparison.phases
        )
        yield _table(["phase", "a call"], rows)
    if diagnosis.ops:
        yield from _ops(comparison)
    if diagnosis.native:
        table = _table(["function", "library", "time"], map(_native_row, diagnosis.native))
        yield _folded("Native functions", table)
    for remedy in diagnosis.remedies:
        if remedy.code:
            yield _folded(formatting.remedy_code_title(remedy), _fenced(remedy.code, "python"))
    if diagnosis.remedies and diagnosis.tried:
        items = (f"- {_code(formatting.attempt(attempt))}" for attempt in diagnosis.tried)
        yield _folded("Tried without success", "\n".join(items))
    if diagnosis.commits:
        yield f"[The commits between the two builds]({diagnosis.commits})"


def _figures(comparison: Comparison) -> str:
    metric, old, new, *rest = formatting.figure_columns(comparison, layout.INTERVAL_TITLE)
    rows = (
        [f"**{cell}**" if figure.tone == "slower" else cell for cell in figure.cells]
        for figure in formatting.figures(comparison)
    )
    return _table([metric, _name(old), _name(new), *rest], rows)


def _native_row(native: NativeChange) -> list[str]:
    times = map(formatting.sampled_time, (native.baseline_seconds, native.candidate_seconds))
    return [_code(native.function), _code(native.library), " → ".join(times)]


def _ops(comparison: Comparison) -> Iterator[str]:
    rows = [
        {
            "op": _code(op.op) + (f" ({op.change})" if op.change else ""),
            "shapes": " ".join(map(_code, op.shapes[:1])),
            "calls": f"{op.baseline_calls:g} → {op.candidate_calls:g}",
            "time": _durations(op.baseline_seconds, op.candidate_seconds),
            "share": formatting.op_share(op),
            "where": _code(formatting.op_place(op)),
            "kernel": " → ".join(map(_code, op.baseline_kernels[:1] + op.candidate_kernels[:1])),
        }
        for op in layout.leading_ops(comparison, 5)
    ]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    if note := formatting.summed_steps(comparison):
        yield note
    yield _table(columns, ([row[name] for name in columns] for row in rows))
    if unexplained := comparison.diagnosis.unexplained_seconds:
        yield f"No op accounts for {formatting.duration(unexplained)} of the time added."


def _findings(report: Report) -> Iterator[str]:
    findings = [group[-1] for group in formatting.grouped_findings(report.findings)[:MAX_ROWS]]
    if findings:
        yield "### Findings"
        yield "\n".join(f"- {_code(f.case)}: {_code(f.message)}" for f in findings)


def _environment(report: Report) -> Iterator[str]:
    yield "### Environment"
    yield (
        f"Measured on {_code(str(report.testbed or report.device))} by torchtrend, in rounds of "
        f"fresh processes. A change counts from {report.threshold * 100:g} %."
    )
    rows = (map(_code, (b.name, b.version, b.git, b.python)) for b in report.builds)
    yield _table(["build", "torch", "git", "Python"], rows)
    if differences := report.differences[: 2 * MAX_ROWS]:
        rows = (map(_code, (d.candidate, d.name, d.before, d.after)) for d in differences)
        yield _folded("What else changed", _table(["in", "what", "before", "after"], rows))


def _builds(pair: tuple[str, str]) -> str:
    return " → ".join(map(_code, pair))


def _durations(before: float | None, after: float | None) -> str:
    return f"{formatting.duration(before)} → {formatting.duration(after)}"


def _table(columns: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    escaped = ([re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _name(name: str) -> str:
    """Return a name as it is if it can hold no markup, and else in a code span."""
    return name if re.fullmatch(r"[A-Za-z0-9.+() -]+", name) else _code(name)


def _code(text: str | None) -> str:
    text = " ".join(formatting.printable(text or "").split())
    delimiter, space = _delimiter(text), " " if "`" in text else ""
    return f"{delimiter}{space}{text}{space}{delimiter}" if text else ""


def _fenced(text: str, language: str) -> str:
    fence = _delimiter(text).ljust(3, "`")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _delimiter(text: str) -> str:
    """Return a run of backticks that is longer than any in the text."""
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
