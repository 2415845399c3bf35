"""How a program reads: its name, the table of its figures, and how it ran."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torchtrend.formatting.changes import amount, amount_with_interval, over_run
from torchtrend.formatting.units import count, printable, three_digits
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.programs import ProgramRun

MAX_NAME_CHARACTERS = 48  # leaves room for the step's figures in a mail's subject
MAX_UNREACHED_LINES = 5
TOLERATED = "too small to decide"
ONLY_LARGE = "only a large change would show"

Tone = Literal["slower", "faster", "unsure", "same"]  # `slower` is for harm alone


@dataclass(frozen=True)
class Figure:
    """A row in the table of a program's metrics. It holds none of the user's text."""

    title: str
    baseline: str
    candidate: str
    change: str  # with its interval
    verdict: str
    tone: Tone

    @property
    def cells(self) -> list[str]:
        return [self.title, self.baseline, self.candidate, self.change, self.verdict]


def short_command(command: str) -> str:
    """Return the command as people say it, such as "train.py --lr 0.1" or "torchrun … fit.py"."""
    words = printable(command).split() or ["the program"]
    if words[0] == "python" and words[1:] and not words[1].startswith("-"):
        words = words[1:]
    script = next((index for index, word in enumerate(words) if word.endswith(".py")), 0)
    if script > 1 and len(" ".join(words[: script + 1])) > MAX_NAME_CHARACTERS:
        words, script = [words[0], "…", *words[script:]], 2
    kept = len(words)
    while kept > script + 1 and len(" ".join(words[:kept])) > MAX_NAME_CHARACTERS:
        kept -= 1
    # The word after `pytest` or `-m` says what runs, however long it is.
    kept = max(kept, {"pytest": 2, "python": 3}.get(words[0], 1))
    if kept < len(words) and kept > script + 1 and words[kept - 1].startswith("-"):
        kept -= 1  # a flag would stand without its value
    name = " ".join([*words[:kept], "…"] if words[kept:] else words)
    half = MAX_NAME_CHARACTERS
    return name if len(name) <= 2 * half else f"{name[: half - 1]}…{name[-half:]}"


def case_name(comparison: Comparison) -> str:
    """Return a program's command, or else the name of the case."""
    return short_command(comparison.program.command) if comparison.program else comparison.case


def shown_changes(comparison: Comparison) -> list[Change]:
    """Return a program's changes in the order of its table: the step, other times, then memory."""
    run, leading = comparison.program, comparison.leading
    told = ("step", "time") if run and run.stopped else (leading.metric,) if leading else ()
    rest = [change for change in comparison.changes.values() if change.metric not in told]
    rest.sort(key=lambda c: (not METRICS[c.metric].paired, METRICS[c.metric].piles_up))
    return [leading, *rest] if leading else rest


def has_figures(comparison: Comparison) -> bool:
    """True if it is a program with more figures than a row in a table of cases can hold."""
    return comparison.program is not None and bool(comparison.changes.keys() - {"time"})


def figure_columns(comparison: Comparison, interval_title: str) -> list[str]:
    return ["metric", *comparison.pair, f"change ({interval_title})", "verdict"]


def figures(comparison: Comparison) -> list[Figure]:
    """Return the table of a program's metrics, which every view shows."""
    return [
        Figure(
            figure_title(comparison, change.metric),
            amount(change.metric, change.baseline),
            amount(change.metric, change.candidate),
            _change_with_interval(change),
            *_verdict_and_tone(change, comparison.outputs == "differ"),
        )
        for change in shown_changes(comparison)
    ]


def figure_title(comparison: Comparison, metric: Metric) -> str:
    change = comparison.changes.get(metric)
    return metric_title(metric, comparison.program, per_step=bool(change and change.per_step))


def metric_title(metric: Metric, run: ProgramRun | None, *, per_step: bool) -> str:
    """Return words such as "Memory growth a step" or "Whole time (estimated)"."""
    definition = METRICS[metric]
    title = f"{definition.title} {definition.per_step if per_step else definition.per}".strip()
    if run and metric == "time" and run.steps_of:
        title = METRICS["step"].title if run.stopped else "Whole time"
    if run and is_of_shortened_run(run, metric):
        title += " (estimated)" if run.plain_steps else " (of what ran)"
    return title


def is_of_shortened_run(run: ProgramRun, metric: Metric) -> bool:
    """True if the figure is an estimate for a plain run, or covers only the part that ran."""
    return run.ran == "shortened" and metric in ("time", "outside_steps")


def share(change: Change) -> str:
    """Return the change in a speed as "+24 %" or "-3 %", and from twice on as "2.30x"."""
    return _percent(change.ratio, round) if change.ratio < 2 else f"{three_digits(change.ratio)}x"


def share_bounds(change: Change) -> tuple[str, str] | None:
    """Return the ends of a speed's interval in the form of its share, rounded outwards."""

    def bound(ratio: float, outwards: Callable[[float], float]) -> str:
        if change.ratio < 2 and ratio < 10:
            return _percent(ratio, outwards)
        scale = 100 if ratio < 10 else 10 if ratio < 100 else 1
        return f"{three_digits(outwards(round(ratio * scale, 6)) / scale)}x"

    low, high = change.ratio_low, change.ratio_high
    return (bound(low, math.floor), bound(high, math.ceil)) if low and high else None


def _percent(ratio: float, rounded: Callable[[float], float]) -> str:
    percent = rounded(round((ratio - 1) * 100, 6))
    return f"{percent:+.0f} %" if percent else "0 %"


def how_it_ran(comparison: Comparison) -> list[str]:
    """Return sentences on how much of a program ran and on what, and on what its steps are."""
    run = comparison.program
    if run is None or not (run.steps_of or has_figures(comparison)):
        return []
    means = [
        run.threads and f"with {count(run.threads, 'thread')}",
        run.device and f"on {run.device}",
    ]
    using = "".join(f" {words}" for words in means if words)
    lines = [_extent(run, using), _steps(run)]
    if run.unreached:
        first, rest = run.unreached[:MAX_UNREACHED_LINES], run.unreached[MAX_UNREACHED_LINES:]
        more = f" and {count(len(rest), 'more line')}" if rest else ""
        lines.append(f"Not reached: {', '.join(first)}{more}.")
    return lines


def _extent(run: ProgramRun, using: str) -> str:
    if run.ran == "whole":
        return f"It ran whole{using}."
    if run.ran == "stopped":
        return f"It ran{using} until it was stopped, so what comes later was not run."
    if run.plain_steps:
        return (
            f"It ran shortened{using}. Estimates are for a plain run of "
            f"{count(run.plain_steps, 'step')}."
        )
    return f"It ran shortened{using}. How long a plain run is, is not known."


def _steps(run: ProgramRun) -> str:
    kind, _, module = (run.steps_of or "").partition(" ")
    if not kind:
        return "No steps were found in both builds."
    names = {"optimizer": "optimizer steps", "loader": "batches", "module": f"calls of {module}"}
    name = f"passes of the loop at {run.loop}" if run.loop else names.get(kind, "passes of a loop")
    return f"Its steps are {run.steps:,} {name}."


def _change_with_interval(change: Change) -> str:
    if METRICS[change.metric].is_speed:
        size, bounds = share(change), share_bounds(change)
        text = f"{size} ({' to '.join(bounds)})" if bounds else size
    else:
        text = amount_with_interval(change.metric, change.added, change.low, change.high)
    return f"{text}, {total}" if (total := over_run(change)) else text


def _verdict_and_tone(change: Change, computes_otherwise: bool) -> tuple[str, Tone]:
    if change.is_worse:
        return "worse", "slower"
    if change.is_tolerated:
        limit = amount(change.metric, change.limit)
        if change.leaves_doubt:
            return f"worse, perhaps by over {limit}", "unsure"
        return f"{TOLERATED} (under {limit})", "same"
    if change.verdict == "unsure":
        if change.screened:
            return ONLY_LARGE, "same"
        return ("unsure", "unsure") if change.leaves_doubt else ("unsure, but small", "same")
    if change.verdict == "better" and computes_otherwise:
        return "less, for other results", "same"
    return change.verdict, "faster" if change.verdict == "better" else "same"
