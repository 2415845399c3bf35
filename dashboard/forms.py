"""What a pressed button brings along, and how its faults are told to a person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from torchtrend.errors import UsageError
from torchtrend.server.service import Service

LABELS = {
    "backfill": "Also the last",
    "budget_seconds": "Budget",
    "builds": "Versions",
    "email": "Address",
    "min_change": "From",
    "pattern": "Cases",
}
IN_PERCENT = ("min_change", "threshold")
# By pydantic's type of error.
FAULTS = {
    "missing": "must be filled in",
    "string_too_short": "must be filled in",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be {ge} or more",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be {le} or less",
    "string_too_long": "may have {max_length} characters at most",
    "too_long": "may have {max_length} entries at most",
    "value_error": "is not right: {error}",
}


@dataclass(frozen=True)
class Press:
    service: Service
    of: str
    fields: Mapping[str, Any]

    @property
    def id(self) -> int:
        return int(self.of)

    def given(self, *names: str) -> dict[str, Any]:
        """Those that were filled in, and the device and pool where they were asked for."""
        device, _, pool = self.fields.get("where", "").partition("/")
        values = {name: self.fields.get(name) for name in names} | {"device": device, "pool": pool}
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    def fraction(self) -> float | None:
        text = str(self.fields["percent"] or "").strip().removesuffix("%")
        try:
            return float(text) / 100 if text else None
        except ValueError:
            raise UsageError(f"{text!r} is not a number of percent, such as 20.") from None


def faults(error: ValidationError) -> str:
    """A sentence for each, with the field as the form labels it."""
    sentences = []
    for fault in error.errors():
        name, limits = str(next(iter(fault["loc"]), "the form")), fault.get("ctx", {})
        if name in IN_PERCENT:
            limits = {key: f"{value * 100:g} %" for key, value in limits.items()}
        what = FAULTS.get(fault["type"], "is not valid").format(**limits)
        sentences.append(f"“{LABELS.get(name, name.capitalize())}” {what.removesuffix('.')}.")
    return " ".join(sentences)
