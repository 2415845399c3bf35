"""How a comparison reads: its verdicts, and the remarks beneath them."""

import re
from collections import Counter
from collections.abc import Sequence

from torchtrend.formatting import results
from torchtrend.formatting.advice import advice
from torchtrend.formatting.causes import cause, cause_details, hidden_loss, used_by
from torchtrend.formatting.changes import metric_change, why_unsure
from torchtrend.formatting.programs import (
    ONLY_LARGE,
    TOLERATED,
    figure_title,
    has_figures,
    how_it_ran,
    shown_changes,
)
from torchtrend.formatting.units import as_sentence, change, first_line, printable
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import (
    TIME_MARKS,
    Mark,
    mark_of,
    mark_of_change,
    other_harms,
    untold_by_time,
)
from torchtrend.model.documents import TimeVerdict
from torchtrend.model.measurements import Failure
from torchtrend.model.metrics import METRICS

TRACEBACK_FRAME = re.compile(r'^  File "(.+)", line (\d+), in .+\n    (.+)', re.MULTILINE)


def time_verdict(comparison: Comparison) -> TimeVerdict:
    """Return the one word that reports give as a comparison's `verdict`."""
    if comparison.failure:
        return comparison.failure.failure.verdict
    return TIME_MARKS[comparison.time.stated_verdict if comparison.time else "unsure"]


def verdict(comparison: Comparison) -> str:
    """Return the verdict on time with its size, such as "2.30x slower"."""
    if comparison.time:
        return change_verdict(comparison.time)
    return "newly fails" if comparison.newly_fails else time_verdict(comparison)


def marked_verdicts(comparison: Comparison) -> list[tuple[Mark, str]]:
    """Return each harm in a few words with its mark, and the verdict on speed if it is no harm."""
    leading, others = comparison.leading, other_harms(comparison)
    harms: list[tuple[Mark, str]] = []
    if comparison.outputs == "differ" and not comparison.failure:
        harms.append(("differs", results.OTHER_RESULTS))
    for worse in comparison.worse_changes:
        is_whole = worse.metric == "time" and worse is not leading
        words = f"{brief_harm(worse)}{' as a whole' if is_whole else ''}"
        harms.append(("worse" if worse in others else "slower", words))
    if comparison.failure:
        failed = "newly fails" if comparison.newly_fails else time_verdict(comparison)
        return [(mark_of(comparison), failed), *harms]
    if leading is None:
        return [*harms, ("unsure", "unsure")]
    if leading.is_worse or (leading.verdict == "better" and comparison.outputs == "differ"):
        return harms  # less time is no gain where the results are others
    return [*harms, (mark_of_change(leading), change_verdict(leading))]


def verdicts(comparison: Comparison) -> str:
    """Return each harm and any gain in a few words, or else the verdict on speed."""
    marked = marked_verdicts(comparison)
    return (
        ", ".join(words for mark, words in marked if mark not in ("same", "unsure")) or marked[0][1]
    )


def counted_verdict(comparison: Comparison) -> str:
    """Return the word under which a case's time is counted in a summary."""
    if comparison.is_slower:
        return "slower"
    if comparison.outputs == "differ":
        return f"with {results.OTHER_RESULTS}"
    if comparison.time and comparison.time.is_tolerated:
        return "tolerated"
    return "screened" if comparison.time and comparison.time.screened else time_verdict(comparison)


def tone(comparison: Comparison) -> str:
    """Return the verdict whose colour a case has. Only harm has that of `slower`."""
    if comparison.worse_changes:
        return "slower"
    if comparison.regressed:
        return "error"
    time = comparison.time
    is_plain = time and (time.is_tolerated or comparison.outputs == "differ")
    return "same" if is_plain else time_verdict(comparison)


def verdict_counts(comparisons: Sequence[Comparison]) -> str:
    """Return words such as "2 slower, 8 same in time; 1 worse in peak memory"."""
    counts = Counter(map(counted_verdict, comparisons))
    on_time = ", ".join(f"{number} {verdict}" for verdict, number in counts.items())
    untold = list(filter(None, map(untold_by_time, comparisons)))
    titles = dict.fromkeys(METRICS[c.metric].title.lower() for changes in untold for c in changes)
    if not titles:
        return on_time
    return f"{on_time} in time; {len(untold):,} worse in {' or '.join(titles)}"


def reason(comparison: Comparison) -> str | None:
    """Return why the time, or the size of a slowdown, is unsure, or None if it is not."""
    if comparison.failure or comparison.time_verdict != "unsure":
        return None
    if comparison.doubt:
        return comparison.doubt
    if comparison.time:
        return why_unsure(comparison.time)
    if comparison.throttled:
        return "The card throttled throughout. That rules out nothing. Let it cool, and run again."
    return (
        "Measuring ended before the two builds had taken turns at it. That rules out nothing. "
        "Run it again, alone or with a larger budget."
    )


def failure(comparison: Comparison) -> str | None:
    """Return one line on the builds in which a case failed, and why."""
    return first_line(error(comparison) or "") or None


def error(comparison: Comparison) -> str | None:
    """Return the builds in which a case failed and why, followed by the traceback."""
    if (failed := comparison.failure) is None:
        return None
    builds = " and ".join(failed.builds)
    return printable(
        f"In {builds}: {with_advice(failed.failure)}\n{failed.failure.traceback}"
    ).strip()


def with_advice(failure: Failure) -> str:
    """Return the reason for a failure, with what to do about it in its first line."""
    first, newline, rest = failure.reason.partition("\n")
    if failure.advice is None:
        return failure.reason
    return f"{as_sentence(first)} {advice(failure.advice)}{newline}{rest}"


def error_places(comparison: Comparison) -> list[str]:
    """Return the last lines of the user's code that an error went through, or else a library's."""
    if (failed := comparison.failure) is None:
        return []
    if comparison.program:  # the end of its output, which may be no traceback
        return (error(comparison) or "").splitlines()[1:][-15:]
    if failed.failure.verdict != "error":
        return []
    frames = TRACEBACK_FRAME.findall(failed.failure.traceback)
    own = [frame for frame in frames if not re.search("(site|dist)-packages", frame[0])]
    return [f"At {file}:{line}: {code}" for file, line, code in (own or frames)[-2:]]


def remarks(comparison: Comparison) -> list[str]:
    """Return what a reader should know beside the verdict, a line each."""

    def with_cause(notable: Change) -> str:
        is_told = notable.metric == comparison.profiled_metric
        return metric_change(notable, None if is_told else cause(comparison, notable.metric))

    in_table = has_figures(comparison)
    piling_up = [] if in_table else comparison.piling_up
    others = [] if in_table else other_changes(comparison)
    moved = [other for other in others if other.is_notable and other not in piling_up]
    lines = [
        *results.on_results(comparison),
        *results.what_breaks_next(comparison),
        *map(with_cause, piling_up),
        cause(comparison),
        hidden_loss(comparison),
        *cause_details(comparison),
        used_by(comparison),
        *(program_remarks(comparison) if in_table else [reason(comparison)]),
        failure(comparison),
        *map(with_cause, moved),
    ]
    if not comparison.took_turns:
        why = "Memory held one build at a time"
        why = "The builds could not take turns" if comparison.program else why
        lines.append(f"{why}, so they were timed one after the other.")
    lines += [*how_it_ran(comparison), None if comparison.failure else comparison.doubt]
    return list(dict.fromkeys(filter(None, lines)))


def other_changes(comparison: Comparison) -> list[Change]:
    """Return the changes that have no place in the columns on time."""
    return [change for metric, change in comparison.changes.items() if metric != "time"]


def program_remarks(comparison: Comparison) -> list[str]:
    """Return the causes and the doubts that belong below the table of a program's figures."""
    lines = []
    for shown in shown_changes(comparison):
        is_told = shown.metric == comparison.profiled_metric
        is_unsure = shown.verdict == "unsure" and (shown.leaves_doubt or shown.is_worse)
        has_own_reason = shown.metric == "time" and comparison.doubt
        notes = [
            why_unsure(shown) if is_unsure and not has_own_reason else None,
            cause(comparison, shown.metric) if shown.is_notable and not is_told else None,
        ]
        if any(notes):
            title = figure_title(comparison, shown.metric)
            lines.append(f"{title}: {' '.join(filter(None, notes))}")
    return lines


def change_verdict(of: Change) -> str:
    """Return the verdict on one metric, with the size of a speed that has moved."""
    if of.is_worse or (of.verdict == "better" and METRICS[of.metric].is_speed):
        return brief_harm(of)
    if of.is_tolerated:
        return TOLERATED
    if of.screened:
        return "screened" if METRICS[of.metric].paired else ONLY_LARGE
    return of.verdict


def _speed(moved: Change) -> str:
    if moved.verdict == "unsure":
        return f"at least {change(moved.ratio_low or 1)}"
    return change(moved.ratio)


def brief_harm(worse: Change) -> str:
    """Return a change for the worse in a few words, such as "leaks" or "1.24x slower a step"."""
    if not METRICS[worse.metric].is_speed:
        return METRICS[worse.metric].harm
    return _speed(worse) if worse.metric == "time" else f"{_speed(worse)} a {worse.metric}"
