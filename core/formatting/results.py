"""How verdicts, metrics and regressions read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from torchtrend.formatting.causes import cause_details, used_by
from torchtrend.formatting.units import change, count, duration, interval, size
from torchtrend.model.metrics import METRICS, Metric, MetricChange
from torchtrend.model.regressions import Kind, Regression, metric_of
from torchtrend.model.report import (
    BisectionStep,
    Comparison,
    Difference,
    Finding,
    Report,
    Summary,
)
from torchtrend.model.trends import Point

FRAME = re.compile(r'^  File "(.+)", line (\d+), in .+\n    (.+)', re.MULTILINE)
PLACES_SHOWN, OUTPUT_LINES_SHOWN = 2, 15


def verdict(comparison: Comparison) -> str:
    if comparison.verdict in ("slower", "faster") and comparison.ratio is not None:
        return change(comparison.ratio)
    if comparison.is_slower:
        return f"at least {change(comparison.low or 1)}"
    if comparison.screened:
        return "screened"
    return "newly fails" if comparison.newly_fails else comparison.verdict


def verdicts(comparison: Comparison) -> str:
    """On time and the other metrics. That time did not change goes unsaid beside what did."""
    if not comparison.worse:
        return verdict(comparison)
    first = [METRICS[one.metric].harm for one in comparison.piling_up]
    rest = [METRICS[one.metric].harm for one in comparison.worse if one not in comparison.piling_up]
    moved = comparison.is_slower or comparison.verdict == "faster"
    return ", ".join(first + [verdict(comparison)] * moved + rest)


def worse_otherwise(comparisons: Sequence[Comparison]) -> str:
    """To follow a count of verdicts on time."""
    worse = [one for one in comparisons if one.worse]
    titles = dict.fromkeys(METRICS[m.metric].title.lower() for one in worse for m in one.worse)
    return f" in time; {len(worse):,} worse in {' or '.join(titles)}" * bool(worse)


def harm(kind: Kind, ratio: float | None, in_metric: MetricChange | None = None) -> str:
    if (metric := metric_of(kind)) != "time":
        if in_metric is None:
            return METRICS[metric].harm
        added, more = amount(metric, in_metric.added), " more" * bool(in_metric.baseline)
        return METRICS[metric].sized_harm.format(size=added, more=more)
    if kind == "slower" and ratio:
        return change(ratio)
    return {"slower": "slower", "broken": "newly fails", "differs": "gives other results"}[kind]


def regression(of: Regression) -> str:
    """Such as "2.30x slower in 2.9.0 than in 2.8.0; fixed in 2.9.1."."""
    what = harm(of.kind, of.ratio, of.change)
    than = " than in" if of.kind != "broken" else " and ran in"
    text = f"{what[0].upper()}{what[1:]} in {of.candidate}"
    text += f"{', against' if of.change else than} {of.baseline}"
    text += ", in small steps" * of.gradual
    return f"{text}; fixed in {of.fixed_in}." if of.fixed_in else f"{text}."


def amount(metric: Metric, value: float) -> str:
    if not value:
        return "0"
    shown = duration if METRICS[metric].quantity == "seconds" else size
    return f"{'-' * (value < 0)}{shown(abs(value))}"


def metric_step(of: MetricChange) -> str:
    """Such as "0 → 1.50 MiB a call"."""
    before, after = amount(of.metric, of.baseline), amount(of.metric, of.candidate)
    return f"{before} → {after} {METRICS[of.metric].per}".strip()


def metric_evidence(of: MetricChange) -> str:
    """Such as "Peak memory: 40.0 MiB → 52.0 MiB (the change lies between ..., in 3 trials)"."""
    bounds = f"{amount(of.metric, of.low)} and {amount(of.metric, of.high)}"
    evidence = f"the change lies between {bounds}, in {count(of.trials, 'trial')}"
    ratio = f", {change(of.candidate / of.baseline)}" if of.metric == "step" and of.baseline else ""
    ratio *= of.verdict != "unsure"
    return f"{METRICS[of.metric].title}: {metric_step(of)}{ratio} ({evidence})."


def metric_change(of: MetricChange) -> str:
    """With its cause, or why it has no verdict."""
    why = "That is unsure: run the case alone, with no budget, on a quiet machine."
    if of.screened:
        why = "Only a large change would have shown in so few calls."
    endings = {"unsure": why, "better": "That is better."}
    return f"{metric_evidence(of)} {endings.get(of.verdict) or of.cause or ''}".strip()


def step_result(of: BisectionStep) -> str:
    return of.reason or (metric_step(of.change) if of.change else interval(of))


def has_moved(of: Summary | Point) -> bool:
    """Whether a mean or a chain, which gets no verdict, is worth calling slower or faster."""
    clear = of.low is not None and of.high is not None and not of.low <= 1 <= of.high
    return clear and not 1 / 1.01 < (of.ratio or 1) < 1.01


def summary(of: Summary) -> str:
    pair = f"{of.candidate} against {of.baseline}"
    if of.ratio is None:
        return f"{pair}: no case ran in both."
    left_out = f", {of.left_out} left out" if of.left_out else ""
    return f"{pair}: geometric mean ratio {interval(of)} over {count(of.cases, 'case')}{left_out}."


def beside_decision(report: Report) -> list[str]:
    """What a run of several builds adds to its decision, which is about the last one alone."""
    decision, cases = report.decision, len({c.case for c in report.comparisons if c.regressed})
    lines = []
    if decision.answer == "safe" and cases:
        lines.append(f"A build in between regressed in {count(cases, 'case')}.")
    if decision.answer == "not_safe" and not cases:
        first = report.builds[0].name
        lines.append(f"No neighbouring builds show it. Make {first} the baseline to see it.")
    if decision.answer != "safe" and decision.last_good:
        lines.append(f"The last build that is safe is {decision.last_good}.")
    return lines


def remarks(comparison: Comparison) -> list[str]:
    """What a reader should know beside the verdict, a line each."""
    moved = [one for one in comparison.metrics if one.notable and one not in comparison.piling_up]
    moved = [replace(one, cause=None) if one.cause == comparison.cause else one for one in moved]
    lines = [*map(metric_change, comparison.piling_up), comparison.cause, comparison.hidden_loss]
    lines += [
        *cause_details(comparison),
        used_by(comparison.case, comparison.used_by),
        _reason(comparison),
    ]
    lines += [(comparison.error or "").partition("\n")[0], *map(metric_change, moved)]
    if comparison.outputs == "differ":
        lines.append(other_results(comparison))
    if not comparison.took_turns:
        why = "Memory held one build at a time"
        why = "The builds could not take turns" if comparison.program else why
        lines.append(f"{why}, so they were timed one after the other.")
    lines += program_remarks(comparison)
    if comparison.doubt != comparison.reason and not comparison.error:
        lines.append(comparison.doubt)
    if comparison.memory_grew and all(one.metric != "peak_memory" for one in moved):
        before, after = comparison.baseline_peak_bytes or 0, comparison.candidate_peak_bytes or 0
        lines.append(f"Peak memory grew from {size(before)} to {size(after)}.")
    return [line for line in lines if line]


def _reason(comparison: Comparison) -> str | None:
    """Beside a verdict on its steps, a bound on a whole program must say that it is one."""
    run, step = comparison.program, comparison.metric("step")
    if comparison.reason and run and step and not run.stopped and not comparison.doubt:
        return f"Of the whole command, with its imports: {comparison.reason}"
    return comparison.reason


def program_remarks(comparison: Comparison) -> list[str]:
    """What was taken for its steps, and the figures that have no remark of their own."""
    run = comparison.program
    if run is None or not comparison.metrics:
        return []
    quiet = [
        f"{METRICS[one.metric].title}: {metric_step(one)}{' (unsure)' * (one.verdict == 'unsure')}."
        for one in comparison.metrics
        if not one.notable
    ]
    kind, _, module = (run.steps_of or "").partition(" ")
    names = {"optimizer": "optimizer steps", "loader": "batches", "module": f"calls of {module}"}
    if not kind:
        steps = "No steps were found in both builds, so it was timed whole."
    elif run.stopped:
        steps = (
            f"It was stopped after {run.steps:,} {names[kind]}: the times are those of one step, "
            "and what comes later was not run."
        )
    else:
        steps = f"Its steps are {run.steps:,} {names[kind]}."
    return list(filter(None, [" ".join(quiet), steps]))


def other_results(comparison: Comparison) -> str:
    how = f": {comparison.difference}" if comparison.difference else ""
    return f"The two builds compute different results{how}."


def error_places(comparison: Comparison) -> list[str]:
    """The last lines of the workload's own code that an error went through, or else a library's."""
    if comparison.program:  # the end of its output, which may be no traceback
        return (comparison.error or "").splitlines()[1:][-OUTPUT_LINES_SHOWN:]
    frames = FRAME.findall(comparison.error or "") if comparison.verdict == "error" else []
    own = [frame for frame in frames if not re.search("(site|dist)-packages", frame[0])]
    return [f"At {file}:{line}: {code}" for file, line, code in (own or frames)[-PLACES_SHOWN:]]


def difference(of: Difference) -> str:
    return f"{of.name} {of.before or 'none'} → {of.after or 'none'}"


def grouped_findings(findings: Sequence[Finding]) -> list[list[Finding]]:
    """What several builds have in common is told once, in the words of the last."""
    groups = defaultdict(list)
    for finding in findings:
        words = finding.message if finding.kind == "hidden_sync" else None
        groups[finding.case, finding.kind, words].append(finding)
    return list(groups.values())
