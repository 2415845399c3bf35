"""How findings read."""

from collections import defaultdict
from collections.abc import Sequence

from torchtrend.formatting.units import count, interval, times
from torchtrend.model.findings import (
    Cliff,
    FasterVariant,
    Finding,
    FindingKind,
    HeldHeap,
    HiddenSync,
    Insight,
    Recompiles,
    VariantsDisagree,
)


def finding(insight: Insight) -> Finding:
    kind, message = _in_words(insight)
    faster = insight.faster if isinstance(insight, FasterVariant) else None
    return Finding(kind, insight.case, insight.build, message, variant=faster)


def grouped_findings(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group the findings that several builds have in common, so that each is told once."""
    groups = defaultdict(list)
    for item in findings:
        places = item.message if item.kind == "hidden_sync" else None
        groups[item.case, item.kind, places].append(item)
    return list(groups.values())


def _in_words(insight: Insight) -> tuple[FindingKind, str]:
    match insight:
        case FasterVariant(variant=variant, faster=faster, ratio=ratio):
            return "faster_variant", (
                f"{variant} takes {times(ratio)} times as long as {faster}, with equal results."
            )
        case VariantsDisagree(variant=variant, reference=reference):
            return "variants_disagree", (
                f"{variant} does not compute the same result as {reference}."
            )
        case Cliff(phase=phase):
            where = f"; the time goes to the {phase} phase" if phase else ""
            return "cliff", (
                f"{insight.case} takes {times(insight.ratio)} times as long as "
                f"{insight.smaller_case}, for {times(insight.growth)} times the "
                f"{insight.grown}{where}."
            )
        case HiddenSync(syncs=syncs, added=added):
            total = count(sum(sync.count for sync in syncs), "time")
            news = f", {added} of them new since {insight.baseline}" if added else ""
            places = "; ".join(f"{sync.count} at {sync.line}" for sync in syncs)
            return "hidden_sync", f"The host waits for the device {total} a call{news}: {places}"
        case Recompiles(survey=survey):
            return "recompiles", (
                f"The first call compiles {count(survey.graphs, 'graph')}, and "
                f"{survey.recompilations} more follow by call {survey.compiled_by_call:,}. "
                "TORCH_LOGS=recompiles says why."
            )
        case HeldHeap(held=held, unheld=unheld):
            return "held_heap", (
                f"It allocates more than in {held.baseline}, and holding the heap hides the cost: "
                f"the ratio is {interval(held)}, but {interval(unheld)} with the default "
                "allocator. Measure it with --no-hold-heap."
            )
