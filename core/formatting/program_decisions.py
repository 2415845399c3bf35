"""How the decision on one program reads. Its figures are those of `programs.figures`."""

from collections.abc import Iterator, Sequence

from torchtrend.diagnosis.last_words import EXCEPTION_LINE
from torchtrend.formatting import results
from torchtrend.formatting.changes import metric_harm
from torchtrend.formatting.programs import (
    TOLERATED,
    is_of_shortened_run,
    share,
    share_bounds,
    short_command,
    shown_changes,
)
from torchtrend.formatting.results import Quote
from torchtrend.formatting.units import as_sentence, count, duration, first_line, listed, printable
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import CaseFailure, Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.measurements import Failure
from torchtrend.model.metrics import METRICS
from torchtrend.model.programs import ProgramRun

MAX_ERROR_CHARACTERS = 240


def program_grounds(of: Decision, program: Comparison, gaps: Sequence[str], quote: Quote) -> str:
    """Return what follows the answer: the command, the time of its step, and what decides."""
    run, leading = program.program, program.leading
    assert run
    name, old, new = quote(short_command(run.command)), quote(of.baseline), quote(of.candidate)
    if failed := program.failure:
        clause = "; ".join([f"{name} {_fails(program, failed, quote)}", *gaps])
        words = _last_words(failed.failure)
        return f"{clause}. {quote(as_sentence(words) if of.advice else words)}"
    harms = list(_harms(program, run))
    if leading is None:
        start = f"{name} was not timed in both {old} and {new}"
    else:
        start = f"{name} {_speed(leading, run, old, new)}"
    if program.results and "differs" in program.harms:
        costs = [_speed(leading, run, old, new)] if leading and leading.is_worse else []
        also = f" It also {listed([*costs, *harms])}." if costs or harms else ""
        clause = f"{name} gives other results in {new} than in {old}"
        return f"{'; '.join([f'{clause}: {results.change(program.results, quote)}', *gaps])}.{also}"
    is_told = leading and (program.results is None or program.outputs == "differ")
    caveat = f" {results.in_a_decision(program, quote)}" if is_told else ""
    if of.answer == "not_safe":
        joint = "and" if leading and leading.is_worse else "but"
        clause = "; ".join([f"{start}, {joint} it {listed(harms)}" if harms else start, *gaps])
        return f"{clause}.{caveat}"
    if of.answer == "unknown":
        doubts = [*gaps, *_doubts(program, run, quote), *results.doubts(program, quote)]
        joint = "and" if leading is None or leading.leaves_doubt else "but"
        return f"{start}, {joint} {listed(doubts)}.{caveat}" if doubts else f"{start}.{caveat}"
    costs = [
        _harm(change, run)
        for change in _beside_the_lead(program)
        if change.is_tolerated and change.metric != "time"  # which is only the sum of the others
    ]
    sentences = [f"{start}.", f"It {listed(costs)}: {TOLERATED}." if costs else None]
    return " ".join(
        filter(
            None,
            [
                *sentences,
                results.in_a_decision(program, quote),
                "It ran shortened." if run.shortened else None,
            ],
        )
    )


def _speed(change: Change, run: ProgramRun, old: str, new: str) -> str:
    """Return words such as "takes 24 % longer a step in 2.7 than in 2.6 (14.8 ms to 18.3 ms)"."""
    unit = " a step" if change.metric == "step" or run.stopped else ""
    times, size = _times(change, run), share(change)
    than = f"{unit} in {new} than in {old}"
    if change.has_worsened:
        tolerated = f", {TOLERATED}" if change.is_tolerated and not change.leaves_doubt else ""
        return f"takes {size.lstrip('+')} longer{than} ({times}{tolerated})"
    if (bounds := share_bounds(change)) is None:
        return f"may or may not take longer{than} ({times}, {size})"
    bound = bounds[1]
    if change.leaves_doubt:
        return f"may take up to {bound.lstrip('+')} longer{than} ({times}, {size})"
    if change.verdict == "better":
        return f"takes {size.lstrip('-')} less time{than} ({times}, at worst {bound})"
    if change.verdict == "unsure" and change.is_below(0):
        return f"takes no longer{than} ({times}, {size}, at worst {bound})"
    return f"takes about as long{unit} in {new} as in {old} ({times}, {size}, at worst {bound})"


def _times(change: Change, run: ProgramRun) -> str:
    times = f"{duration(change.baseline)} to {duration(change.candidate)}"
    if not is_of_shortened_run(run, change.metric):
        return times
    return f"an estimated {times}" if run.plain_steps else f"{times} in what ran"


def _beside_the_lead(program: Comparison) -> list[Change]:
    return [change for change in shown_changes(program) if change is not program.leading]


def _harms(program: Comparison, run: ProgramRun) -> Iterator[str]:
    others = _beside_the_lead(program)
    yield from (_harm(change, run) for change in program.worse_changes if change in others)


def _harm(change: Change, run: ProgramRun) -> str:
    if change.metric == "time":
        return f"takes {share(change).lstrip('+')} longer as a whole ({_times(change, run)})"
    if change.metric == "outside_steps":
        return f"takes {duration(change.added)} longer outside its steps ({_times(change, run)})"
    return metric_harm(change)


def _doubts(program: Comparison, run: ProgramRun, quote: Quote) -> Iterator[str]:
    doubtful = [change for change in _beside_the_lead(program) if change.leaves_doubt]
    if titles := [_subject(change) for change in doubtful]:
        yield f"{listed(titles)} {'are' if titles[1:] else 'is'} not settled"
    if not run.is_partly_unseen:
        return
    unreached = "what comes later was not run"
    if run.unreached:
        first, *rest = run.unreached
        others = f" and {count(len(rest), 'other line')} were" if rest else " was"
        unreached = f"{quote(first)}{others} not reached"
    steps = count(run.steps, "step")
    yield f"it was stopped after {steps}, so {unreached}" if run.stopped else unreached


def _subject(change: Change) -> str:
    return (
        "its whole time"
        if change.metric == "time"
        else f"its {METRICS[change.metric].title.lower()}"
    )


def _fails(program: Comparison, failed: CaseFailure, quote: Quote) -> str:
    verb = "fails" if failed.failure.verdict == "error" else "does not run"
    builds = " and ".join(map(quote, failed.builds))
    if program.newly_fails:
        return f"newly fails in {builds}, and ran in {quote(program.baseline)}"
    return f"{verb} in {builds}" + (
        f", and runs in {quote(failed.works_in)}" if failed.works_in else ""
    )


def _last_words(failure: Failure) -> str:
    """Return the reason for a failure, with the error's last line where the reason lacks that."""
    reason = first_line(printable(failure.reason))
    lines = EXCEPTION_LINE.findall(printable(failure.traceback))
    if lines and not any(line[:80].strip() in reason for line in lines):
        reason = f"{reason} {lines[-1]}"
    return reason if len(reason) <= MAX_ERROR_CHARACTERS else f"{reason[:MAX_ERROR_CHARACTERS]}…"
