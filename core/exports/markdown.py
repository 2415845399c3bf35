"""A report that can be pasted into an issue or a pull request. Users' text stands in code spans."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from torchtrend import formatting
from torchtrend.exports.reproducer import for_a_report
from torchtrend.model.comparisons import Comparison
from torchtrend.model.report import Report
from torchtrend.settings import Settings
from torchtrend.stats.estimates import LEVEL
from torchtrend.store.database import Database

MAX_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment
MAX_ROWS, MAX_OPS, MAX_DETAILED = 30, 5, 10


def markdown(database: Database, settings: Settings, report: Report) -> str:
    return render(report, partial(for_a_report, database, settings, report.id))


def render(report: Report, program: Callable[[Comparison], str | None]) -> str:
    regressed = [one for one in report.comparisons if one.regressed or one.hidden_loss]
    start = [f"## {_with_builds(report, report.decision.sentence)}", *_overview(report)]
    end = [*_findings(report), *_environment(report)]
    room, details = MAX_CHARACTERS - sum(len(block) + 2 for block in start + end), []
    for comparison in regressed[:MAX_DETAILED]:
        text = program(comparison)
        folded = (
            [
                _folded(
                    "Minimal reproducer" if comparison.minimal else "Reproducer",
                    _fenced(text, "python"),
                )
            ]
            if text
            else []
        )
        for block in ["\n\n".join(_regression(comparison)), *folded]:
            fits = len(block) + 2 <= room
            details.append(block if fits else "_Left out for length: see `torchtrend export`._")
            room -= len(details[-1]) + 2
    return "\n\n".join([*start, *details, *end]) + "\n"


def _with_builds(report: Report, sentence: str) -> str:
    """Versions and plain labels need no code span."""
    plain = all(re.fullmatch(r"[A-Za-z0-9.+() -]+", build.name) for build in report.builds)
    return sentence if plain else _code(sentence)


def _overview(report: Report) -> Iterator[str]:
    yield from (_with_builds(report, line) for line in formatting.beside_decision(report))
    if report.state != "finished":
        yield f"The run is {report.state}. {_code(report.error) if report.error else ''}".strip()
    for summary in report.summaries:
        pair = summary.baseline, summary.candidate
        verdicts = Counter(one.verdict for one in report.comparisons if one.pair == pair)
        counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
        counts += formatting.worse_otherwise(
            [one for one in report.comparisons if one.pair == pair]
        )
        mean = f" Geometric mean ratio {formatting.interval(summary)}." if summary.cases > 1 else ""
        yield f"{_code(pair[0])} → {_code(pair[1])}: {counts}.{mean}"
    few = len(report.comparisons) <= MAX_ROWS
    shown = [one for one in report.comparisons if few or one.is_notable]
    if shown:
        columns = ["case", "builds", "verdict", f"ratio ({LEVEL * 100:g} % interval)", "a call"]
        yield _table(columns, map(_row, shown[:MAX_ROWS]))
    if len(shown) > MAX_ROWS:
        yield f"And {len(shown) - MAX_ROWS} more that moved or failed."
    if remarks := [
        f"- {_code(one.case)}: {_code(remark) if one.program else remark}"
        for one in shown[:MAX_ROWS]
        for remark in (
            one.reason,
            *(formatting.metric_change(m) for m in one.metrics if m.is_notable),
            *formatting.program_remarks(one),
        )
        if remark and not (one.regressed or one.hidden_loss)
    ]:
        yield "\n".join(remarks)
    for build in report.builds:
        if build.error:
            yield f"{_code(build.name)} was left out: {_code(build.error)}"
    yield from (f"Note: {_code(note)}" for note in report.notes)


def _row(one: Comparison) -> list[str]:
    verdict = formatting.verdicts(one) + ", other results" * (one.outputs == "differ")
    verdict += ", in an op that you use" * bool(formatting.used_by(one.case, one.used_by))
    return [
        _code(one.case),
        f"{_code(one.baseline)} → {_code(one.candidate)}",
        f"**{verdict}**" if one.regressed else verdict,
        formatting.interval(one),
        _step(one.baseline_seconds, one.candidate_seconds) if one.ratio else "",
    ]


def _regression(one: Comparison) -> Iterator[str]:
    yield f"### {_code(one.case)}: {formatting.verdicts(one)} in {_code(one.candidate)}"
    if one.program:
        yield _fenced(one.program.command, "sh")
    if one.error:
        yield _fenced(one.error, "text")
        return
    yield from map(_code, formatting.remarks(one))
    if one.outputs != "differ":
        yield "The results agree." if one.outputs == "agree" else "The results were not compared."
    if one.phases:
        rows = (
            [_code(p.phase), _step(p.baseline_seconds, p.candidate_seconds)] for p in one.phases
        )
        yield _table(["phase", "a call"], rows)
    if one.ops:
        yield from _ops(one)
    if one.native:
        rows = (
            [
                _code(f.function),
                _code(f.library),
                " → ".join(map(formatting.sampled_time, (f.baseline_seconds, f.candidate_seconds))),
            ]
            for f in one.native
        )
        yield _folded("Native functions", _table(["function", "library", "time"], rows))
    if one.remedies and one.tried:
        tried = "\n".join(f"- {_code(formatting.attempt(its))}" for its in one.tried)
        yield _folded("Tried without success", tried)
    if one.commits:
        yield f"[The commits between the two builds]({one.commits})"


def _ops(one: Comparison) -> Iterator[str]:
    vanished = [op for op in one.ops[MAX_OPS:] if op.change == "vanished"][-MAX_OPS:]
    rows = [
        {
            "op": _code(op.op) + (f" ({op.change})" if op.change else ""),
            "shapes": " ".join(map(_code, op.shapes[:1])),
            "calls": f"{op.baseline_calls:g} → {op.candidate_calls:g}",
            "time": _step(op.baseline_seconds, op.candidate_seconds),
            "share": formatting.op_share(op),
            "where": _code(formatting.op_place(op)),
            "kernel": " → ".join(map(_code, op.baseline_kernels[:1] + op.candidate_kernels[:1])),
        }
        for op in one.ops[:MAX_OPS] + vanished
    ]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    if summed := formatting.summed_steps(one):
        yield summed
    yield _table(columns, ([row[name] for name in columns] for row in rows))
    if one.unexplained_seconds:
        left = formatting.duration(one.unexplained_seconds)
        yield f"No op accounts for {left} of the time added."


def _findings(report: Report) -> Iterator[str]:
    if groups := formatting.grouped_findings(report.findings)[:MAX_ROWS]:
        yield "### Findings"
        yield "\n".join(f"- {_code(g[-1].case)}: {_code(g[-1].message)}" for g in groups)


def _environment(report: Report) -> Iterator[str]:
    yield "### Environment"
    yield (
        f"Measured on {_code(str(report.testbed or report.device))} by torchtrend, with the builds "
        f"taking turns in fresh processes. A change counts from {report.threshold * 100:g} %."
    )
    builds = (
        [_code(cell or "") for cell in (build.name, build.version, build.git, build.python)]
        for build in report.builds
    )
    yield _table(["build", "torch", "git", "Python"], builds)
    if changes := report.differences[: 2 * MAX_ROWS]:
        rows = (
            [_code(cell or "") for cell in (one.candidate, one.name, one.before, one.after)]
            for one in changes
        )
        yield _folded("What else changed", _table(["in", "what", "before", "after"], rows))


def _step(before: float | None, after: float | None) -> str:
    return f"{formatting.duration(before)} → {formatting.duration(after)}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    escaped = ([re.sub(r"(\\*)\|", r"\1\1\\|", cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    text = " ".join(formatting.printable(text).split())
    ticks, space = _more_ticks(text), " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}" if text else ""


def _fenced(text: str, language: str) -> str:
    fence = _more_ticks(text + " ``")
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _more_ticks(text: str) -> str:
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
