"""How a decision reads. Every view begins with this sentence."""

from collections.abc import Sequence

from torchtrend.formatting.advice import advice
from torchtrend.formatting.changes import metric_harm
from torchtrend.formatting.program_decisions import program_grounds
from torchtrend.formatting.programs import case_name
from torchtrend.formatting.results import Quote
from torchtrend.formatting.units import at_most, change, count, listed, printable
from torchtrend.model.decisions import Answer, Decision, Doubt, Gap, GapKind, Harm
from torchtrend.model.metrics import METRICS

ANSWERS: dict[Answer, str] = {"safe": "Safe", "not_safe": "Not safe", "unknown": "Not known"}
GAPS: dict[GapKind, str] = {
    "queued": "{run} has not started",
    "waiting": "{run} is waiting",
    "running": "{run} is still going",
    "cancelled": "{run} was cancelled",
    "failed": "{run} failed",
    "partly_failed": "a part of {run} failed",
    "disk_full": "a disk was full",
    "unusable_build": "{build} could not be used",
    "unreadable_file": "a selected file could not be read",
    "unreadable_runs": "some runs of the two could not be read",
}
MAX_REASON_CHARACTERS = 100  # a longer one stands only among the builds, as this may be a subject


def decision(of: Decision, quote: Quote = str) -> str:
    """Return the sentence that gives the answer and its reasons."""
    return f"{ANSWERS[of.answer]}: {grounds(of, quote)}"


def grounds(of: Decision, quote: Quote = str) -> str:
    """Return the part of the decision's sentence that follows the answer."""
    reasons = dict.fromkeys(gap.reason for gap in of.gaps if gap.reason)
    short = [reason for reason in reasons if len(reason) <= MAX_REASON_CHARACTERS]
    after = [*map(printable, short), *([advice(of.advice)] if of.advice else [])]
    return " ".join([_facts(of, quote), *map(quote, after)])


def _facts(of: Decision, quote: Quote) -> str:
    gaps = [_gap(gap, quote) for gap in of.gaps]
    if of.program:
        return program_grounds(of, of.program, gaps, quote)
    baseline, candidate = quote(of.baseline), quote(of.candidate)
    move = f"From {baseline} to {candidate}"
    if of.answer == "not_safe":
        harms = _with_subjects(of, [(harm.cases, _harm(harm)) for harm in of.harms], quote)
        return f"{move}, {'; '.join([listed(harms), *gaps])}."
    if of.answer == "unknown":
        doubts = _with_subjects(of, [(doubt.cases, _doubt(doubt)) for doubt in of.doubts], quote)
        if Doubt("uncompared", of.cases) in of.doubts:
            doubts = ["no case was compared"]
        return f"{move}, {listed([*gaps, *doubts])}."
    caveats = []
    if screened := of.screened_cases:
        caveats.append(f"in {screened:,} only a large change in other metrics would have shown")
    though = f", though {listed(caveats)}" if caveats else ""
    return (
        f"Nothing is more than {at_most(of.bound)} slower in {candidate} than in "
        f"{baseline}, in {count(of.cases, 'case')}{though}.{_quick_tests(of)}"
    )


def _quick_tests(of: Decision) -> str:
    if not of.quick_tests:
        return ""
    return (
        f" Taken together, the {count(of.quick_tests, 'quick test')} that "
        f"{'were' if of.quick_tests > 1 else 'was'} only screened "
        f"{'are' if of.quick_tests > 1 else 'is'} at most {at_most(of.quick_tests_bound)} slower."
    )


def beside_decision(of: Decision, quote: Quote = str) -> list[str]:
    """Return what a run of several builds adds to its decision, which is on the last one alone."""
    lines = []
    if of.answer != "not_safe" and of.regressed_cases:
        where = "" if of.program else f" in {count(of.regressed_cases, 'case')}"
        which = "A build in between" if of.answer == "safe" else "Another pair of its builds"
        lines.append(f"{which} regressed{where}.")
    if of.answer == "not_safe" and not of.regressed_cases:
        baseline = quote(of.baseline)
        lines.append(f"No neighbouring builds show it. Make {baseline} the baseline to see it.")
    if of.answer != "safe" and of.last_good:
        lines.append(f"The last build that is safe is {quote(of.last_good)}.")
    return lines


def regressed(of: Decision) -> str:
    """Return a clause such as "3 cases regressed" or "train.py regressed"."""
    subject = case_name(of.program) if of.program else count(of.regressed_cases, "case")
    return f"{subject} regressed"


def _harm(harm: Harm) -> str:
    several = harm.cases > 1
    if harm.worst:
        return metric_harm(harm.worst, several=several)
    if harm.kind == "broken":
        return "newly fail" if several else "newly fails"
    return "give other results" if several else "gives other results"


def _doubt(doubt: Doubt) -> str:
    several, definition = doubt.cases > 1, METRICS[doubt.metric]
    if doubt.kind == "uncompared":
        return f"{'have' if several else 'has'} no comparison"
    if doubt.kind == "unreached":
        return f"{'have parts that were' if several else 'has a part that was'} not reached"
    if doubt.kind == "results":
        return f"{'have' if several else 'has'} results that are not cleared"
    if doubt.kind == "screened":
        ruled_out = f"which rules out {at_most(doubt.bound or 1)} slower"
        return f"{'were' if several else 'was'} only screened, {ruled_out}"
    if doubt.metric != "time":
        return f"perhaps {definition.plural_harm if several else definition.harm}"
    unsure = f"{'are' if several else 'is'} unsure"
    if doubt.bound:
        return f"{unsure} and may be up to {at_most(doubt.bound)} slower"
    if doubt.suspected:
        return f"{unsure} ({'one' if several else 'it'} looks {change(doubt.suspected)})"
    return unsure


def _gap(gap: Gap, quote: Quote) -> str:
    run = "a run" if gap.among_runs else "the run"
    return GAPS[gap.kind].format(run=run, build=gap.build and quote(gap.build))


def _with_subjects(of: Decision, predicates: Sequence[tuple[int, str]], quote: Quote) -> list[str]:
    """Return clauses such as ["3 of 10 cases are slower", "1 newly fails"]."""
    if not predicates:
        return []
    (cases, first), *rest = predicates
    if of.only_case:
        name = "the program" if of.only_case == "program" else quote(of.only_case)
        return [f"{name} {first}", *(predicate for _, predicate in rest)]
    later = (f"{cases:,} {predicate}" for cases, predicate in rest)
    return [f"{cases:,} of {count(of.cases, 'case')} {first}", *later]
