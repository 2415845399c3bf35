"""The table `limits` of pyproject.toml: for a metric, the change from which it counts."""

import math
import re

from pydantic import ByteSize, TypeAdapter, ValidationError

from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.programs import Limit

# A program has a first step in place of a first call.
PROGRAM_METRICS: list[Metric] = [metric for metric in METRICS if metric != "first_call"]
SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
EXAMPLES = {"seconds": '"0.2s", "50ms" or "2%"', "bytes": '"50MB", "1GiB" or "10%"'}
AMOUNT = re.compile(r"\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*(?P<unit>\S*)\s*")


def parse_limits(table: object) -> dict[Metric, Limit]:
    """Return the limits of a table such as {"step": "2%"}. A mistake raises ValueError."""
    if not isinstance(table, dict):
        raise ValueError('it must be a table, as in limits = { step = "2%" }')
    for key in table.keys() - set(PROGRAM_METRICS):
        raise ValueError(f"a program has no metric {key!r}. Use {', '.join(PROGRAM_METRICS)}")
    return {metric: _limit(metric, value) for metric, value in table.items()}


def _limit(metric: Metric, value: object) -> Limit:
    quantity = METRICS[metric].quantity
    advice = f"Write it as {EXAMPLES[quantity]}"
    if not (match := AMOUNT.fullmatch(str(value))):
        raise ValueError(f"{metric} = {value!r} is not a number with a unit. {advice}")
    number, unit = float(match["number"]), match["unit"]
    if not 0 < number < math.inf:
        raise ValueError(f"{metric} must be more than zero, not {value!r}")
    if not unit:
        raise ValueError(f"{metric} = {value!r} has no unit. {advice}")
    if unit == "%":
        return Limit(metric, share=number / 100)
    if not (factor := SECONDS.get(unit) if quantity == "seconds" else _bytes_in(unit)):
        raise ValueError(f"{metric} is in {quantity}, and {unit!r} is no unit of those. {advice}")
    return Limit(metric, amount=number * factor)


def _bytes_in(unit: str) -> int | None:
    if not re.fullmatch(r"[a-z]{0,2}b", unit.lower()):  # pydantic would ignore what follows a unit
        return None
    try:
        return TypeAdapter(ByteSize).validate_python(f"1{unit}")
    except ValidationError:
        return None
