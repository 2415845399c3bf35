"""The lines of a comparison's remedies, ready to be copied."""

from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import collapsible, copy_box
from torchtrend.model.comparisons import Comparison


def code_boxes(comparison: Comparison) -> list[Component]:
    return [
        collapsible(formatting.remedy_code_title(remedy), copy_box(f"remedy {number}", remedy.code))
        for number, remedy in enumerate(comparison.diagnosis.remedies, 1)
        if remedy.code
    ]
