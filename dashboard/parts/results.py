"""What a page shows of a check of results beyond its sentences: the losses, and the reproducer."""

from dash.development.base_component import Component

from torchtrend.dashboard.figures.losses import losses
from torchtrend.dashboard.parts.layout import copy_box, graph, note
from torchtrend.exports.minimal import results_program
from torchtrend.model.comparisons import Comparison


def evidence(comparison: Comparison) -> list[Component]:
    parts: list[Component] = []
    if not (check := comparison.results):
        return parts
    if check.reproducer:
        parts.append(copy_box("the reproducer", results_program(check.reproducer)))
    if curves := check.curves:
        old, new = comparison.pair
        how = (
            "with other seeds"
            if curves.has_other_seeds
            else "when its ops are off by one unit in the last place"
        )
        caption = f"The loss in {old} and in {new}. The band is how far that of {old} moves {how}."
        parts += [
            graph(f"losses/{comparison.key}", losses(curves, old, new), caption),
            note(caption),
        ]
    return parts
