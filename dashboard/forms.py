"""The input that a button sends, and the checks of it with their messages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from torchtrend import formatting
from torchtrend.catalog import patterns
from torchtrend.errors import UsageError
from torchtrend.server.service import Service
from torchtrend.server.services import rules

DEFAULT_PLACE = "default"  # in the field `where`: as with no --device
FIELD_LABELS = {
    "backfill": "Past builds",
    "budget_seconds": "Budget",
    "builds": "Versions",
    "email": "Address",
    "min_change": "From",
    "pattern": "Cases",
}
PYDANTIC_MESSAGES = {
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
class ButtonPress:
    service: Service
    target: str  # what the button acts on: an id, or several values with slashes between them
    fields: Mapping[str, Any]  # of the button's form

    @property
    def id(self) -> int:
        return int(self.target)

    def filled_in(self, *names: str) -> dict[str, Any]:
        """Return the named fields that are not empty, and any device and pool that was chosen."""
        device, _, pool = self.fields.get("where", "").partition("/")
        device = "" if device == DEFAULT_PLACE else device
        values = {name: self.fields.get(name) for name in names} | {"device": device, "pool": pool}
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    def fraction(self) -> float | None:
        """Return the field `percent` as a fraction, or None if it is empty."""
        text = str(self.fields["percent"] or "").strip().removesuffix("%")
        try:
            return float(text) / 100 if text else None
        except ValueError:
            raise UsageError(f"{text!r} is not a number of percent, such as 20.") from None


def validation_message(error: ValidationError) -> str:
    """Return a sentence for each invalid field, which names the field as its form does."""
    sentences = []
    for fault in error.errors():
        name, limits = str(next(iter(fault["loc"]), "the form")), fault.get("ctx", {})
        if name in ("min_change", "threshold"):  # forms take these in percent
            limits = {key: f"{value * 100:g} %" for key, value in limits.items()}
        label = FIELD_LABELS.get(name, name.capitalize())
        message = PYDANTIC_MESSAGES.get(fault["type"], "is not valid").format(**limits)
        sentences.append(f"“{label}” {message.removesuffix('.')}.")
    return " ".join(sentences)


def preview_pattern(service: Service, pattern: str) -> str:
    if not pattern.strip():
        return ""
    try:
        names = require_match(service, pattern)
    except UsageError as error:
        return str(error)
    rest = f", and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"Matches {formatting.count(len(names), 'case')}: {', '.join(names[:3])}{rest}."


def require_match(service: Service, pattern: str) -> list[str]:
    """Return the cases that a pattern covers. Raise UsageError if a term matches none.

    In a form such a term is probably a typo. The API allows it, for cases that will come later.
    """
    cases = rules.known_cases(service)
    whole, *parts = patterns.terms(pattern)
    if not any(patterns.names_case(whole, case) for case in cases):
        for term in parts or [whole]:
            if not any(patterns.names_case(term, case) for case in cases):
                hint = patterns.hint(term, cases, {case.subject for case in cases})
                raise UsageError(f"No op, case or suite matches {term!r}.{hint}")
    return [case.name for case in cases if patterns.covers(pattern, case)]
