"""How the check of results reads, with the warnings and checkpoints that tell what breaks next."""

from collections.abc import Callable, Iterator

from torchtrend.formatting.units import count, first_line, printable
from torchtrend.model.comparisons import Comparison
from torchtrend.model.results import BrokenCheckpoint, Quantity, ResultCheck, Value
from torchtrend.model.warnings import ProgramWarning

Quote = Callable[[str], str]  # makes the user's text safe for a view

MAX_WARNINGS, MAX_WARNING_CHARACTERS = 10, 240
OTHER_RESULTS = "other results"
ONLY_COST = "Only its cost was compared, and not its results."
SUBJECTS: dict[Quantity, str] = {
    "batch": "batch{name}",
    "input": "the input of {name}",
    "output": "the output of {name}",
    "loss": "the loss",
    "gradient": "the gradient of {name}",
    "setting": "the optimizer's {name}",
    "weights": "{name}",
    "optimizer": "the optimizer's {name}",
    "value": "a value that it reads",
    "variable": "the variable {name}",
    "draw": "a random number",
    "result": "the result{name}",
}


def first_difference(check: ResultCheck, quote: Quote = str) -> str | None:
    """Return a clause such as "at step 3 the loss is 48.2 in place of 1.61"."""
    if check.what is None:
        return check.reason and quote(check.reason)
    subject = SUBJECTS[check.what].format(name=quote(_one_line(check.name)) if check.name else "")
    subject = "the batch" if subject == "batch" else subject
    old, new = _values(check.baseline, check.candidate)
    verb = "is" if check.what in ("loss", "setting") else "holds"
    if check.how in ("shape", "dtype"):
        verb = f"has the {check.how}"
    elif check.how == "values" and check.baseline == check.candidate:
        return " ".join(filter(None, [_when(check), subject, "has other elements"]))
    return " ".join(filter(None, [_when(check), subject, verb, new, "in place of", old]))


def place(check: ResultCheck, quote: Quote = str) -> str:
    """Return words such as "aten::addmm at train.py:28, in Net.head"."""
    module = f", in {quote(check.module)}" if check.module else ""
    return " at ".join(quote(words) for words in (check.op, check.source) if words) + module


def change(check: ResultCheck, quote: Quote) -> str:
    """Return the first difference with its place, to follow a colon."""
    return (first_difference(check, quote) or "how is not on record") + _in_brackets(
        place(check, quote)
    )


def in_a_decision(comparison: Comparison, quote: Quote) -> str | None:
    """Return the sentence on results that do not make a program's decision `not_safe`."""
    if (check := comparison.results) is None:
        return ONLY_COST
    if check.verdict == "changed":
        return f"With its code, its results change: {change(check, quote)}."
    if check.verdict == "random_stream":
        rest = (
            "given the same numbers"
            if check.judged_by == "draws"
            else "as closely as other seeds do"
        )
        return (
            f"The same seed draws other numbers{_in_brackets(place(check, quote))}; "
            f"{rest}, its results agree."
        )
    if check.verdict == "unchecked":
        return None
    return (
        "Its results are identical."
        if check.verdict == "identical"
        else "Its results differ only by round-off."
    )


def doubts(comparison: Comparison, quote: Quote) -> Iterator[str]:
    if comparison.results and comparison.leaves_results_in_doubt:
        if comparison.outputs == "unchecked":
            yield f"its results were not compared, since {quote(comparison.results.reason or '')}"
        for checkpoint in comparison.results.checkpoints[:1]:
            yield f"its {quote(checkpoint.name)} no longer opens with a plain torch.load"


def what_breaks_next(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each checkpoint that no longer opens, and for each new warning."""
    for checkpoint in comparison.results.checkpoints if comparison.results else ():
        yield _of_a_checkpoint(comparison, checkpoint)
    for warning in comparison.warnings[:MAX_WARNINGS]:
        yield f"Only {comparison.candidate} warns{_of_a_warning(warning)}"
    if (more := len(comparison.warnings) - MAX_WARNINGS) > 0:
        yield f"The JSON report has {count(more, 'more new warning')}."


def on_results(comparison: Comparison) -> Iterator[str]:
    """Yield the sentences on the first difference, or on why a program has none to tell of."""
    if not (check := comparison.results):
        return
    if check.verdict == "changed":
        yield from _of_a_change(comparison, check)
    elif check.verdict == "random_stream":
        yield _of_a_stream(comparison, check)
    elif check.verdict == "unchecked" and comparison.program and not check.decides:
        yield f"Its results were not compared, since {check.reason}."
    if check.reproducer:
        yield f"{check.reproducer.op} does so by itself too, in the minimal reproducer."


def result_summary(comparison: Comparison) -> str | None:
    """Return a sentence on results of which `on_results` says nothing."""
    check = comparison.results
    if check is None or check.verdict == "unchecked":
        why = f", since {check.reason}" if check and check.reason else ""
        is_told = check and comparison.program and not check.decides
        return None if is_told else f"The results were not compared{why}."
    sentences = {"identical": "The results are identical.", "round_off": "The results agree."}
    return sentences.get(check.verdict)


def _of_a_change(comparison: Comparison, check: ResultCheck) -> Iterator[str]:
    how = first_difference(check)
    sentence = f"The two builds compute different results{f': {how}' if how else ''}."
    if check.size is not None and check.allowed:
        sentence += (
            f" That is {_share(check.size)} of its size, where round-off explains "
            f"{_share(check.allowed)}."
        )
    yield sentence
    if check.op:
        build = comparison.baseline if check.only_in == "baseline" else comparison.candidate
        only = f", which only {build} runs there" if check.only_in else ""
        yield f"The first op that differs is {place(check)}{only}."
    elif check.source:
        unknown = "" if check.what == "setting" else " No op could be shown to cause it."
        yield f"It first shows at {check.source}.{unknown}"


def _of_a_stream(comparison: Comparison, check: ResultCheck) -> str:
    old, new = _values(check.baseline, check.candidate)
    start = f"The same seed draws other numbers in {comparison.candidate}"
    if check.op:
        values = f": {new} in place of {old}" if check.baseline is not None else ""
        start += f", first {_when(check)} in {place(check)}{values}."
    else:
        start += f", within a kernel: {change(check, str)}."
    if check.judged_by == "draws":
        return f"{start} The rest was judged with the draws of {comparison.baseline}."
    return (
        f"{start} Those could not be replayed, so what they reach was judged against other seeds."
    )


def _of_a_checkpoint(comparison: Comparison, checkpoint: BrokenCheckpoint) -> str:
    how = "as the program opens it" if checkpoint.is_loaded else "with a plain torch.load"
    return (
        f"{checkpoint.name}, which {checkpoint.source} saves in {comparison.baseline}, does not "
        f"open in {comparison.candidate} {how}. {_shortened(first_line(checkpoint.error).strip())}"
    )


def _of_a_warning(warning: ProgramWarning) -> str:
    where = f", at {warning.source}" if warning.source else ""
    return f"{where}: {warning.category}: {_shortened(_one_line(warning.message))}"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_WARNING_CHARACTERS else f"{text[:MAX_WARNING_CHARACTERS]}…"


def _when(check: ResultCheck) -> str:
    if check.step is None or (not check.step and not check.in_step):
        return "" if check.step is None else "before any step"
    return f"{'at' if check.in_step else 'after'} step {check.step:,}"


def _values(old: Value | None, new: Value | None) -> tuple[str, str]:
    """Return both values, numbers with as many digits as tell them apart."""
    if isinstance(old, float) and isinstance(new, float):
        digits = next((n for n in range(3, 17) if f"{old:.{n}g}" != f"{new:.{n}g}"), 3)
        return f"{old:.{digits + 1}g}", f"{new:.{digits + 1}g}"
    before, after = (f"{v:.4g}" if isinstance(v, float) else str(v) for v in (old, new))
    return before.replace("nan", "NaN"), after.replace("nan", "NaN")


def _share(size: float) -> str:
    return f"{100 * size:.3g} %" if size >= 1e-3 else f"{size:.1e}".replace("e-0", "e-")


def _in_brackets(words: str) -> str:
    return f" ({words})" if words else ""
