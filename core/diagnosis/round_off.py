"""How large a difference round-off explains. It judges programs, workloads and remedies."""

from collections.abc import Collection

UNITS = {
    "float64": 2**-52,
    "float32": 2**-23,
    "float16": 2**-10,
    "bfloat16": 2**-7,
}  # in the last place
UNITS |= {"complex128": UNITS["float64"], "complex64": UNITS["float32"]}
UNITS |= {"complex32": UNITS["float16"], "float8_e4m3fn": 2**-3, "float8_e5m2": 2**-2}
# A control is off by one unit. A kernel that adds thousands of terms in float32 may be off by tens,
# while TF32 and half precision are off by thousands. Narrow types add in float32 and round once.
WIDE_MARGIN, NARROW_MARGIN = 100, 4
DOUBLE_UNITS = 1e5  # still far below anything that float32 could give
BLIND = 0.5  # where controls explain so much, a wholly other tensor would pass


def margin(nudged_dtypes: Collection[str]) -> float:
    """Return how many times its control's size a difference may have."""
    is_narrow = any(UNITS.get(dtype, 0.0) > UNITS["float32"] for dtype in nudged_dtypes)
    return NARROW_MARGIN if is_narrow else WIDE_MARGIN


def floor(dtype: str) -> float:
    """Return what a tensor's own last op may be off by, which no control need show."""
    unit = UNITS.get(dtype, 0.0)
    if unit == UNITS["float64"]:
        return DOUBLE_UNITS * unit
    return unit * (WIDE_MARGIN if unit == UNITS["float32"] else NARROW_MARGIN / 2)


def allowance(dtype: str, control_size: float, nudged_dtypes: Collection[str]) -> float:
    return max(floor(dtype), margin(nudged_dtypes) * control_size)
