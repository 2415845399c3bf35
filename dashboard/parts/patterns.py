"""A field for the cases of a rule or a subscription, which shows what it matches as one types."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.catalog import patterns
from torchtrend.errors import UsageError
from torchtrend.server.service import Service
from torchtrend.server.services import rules


def preview_line(action: str) -> Component:
    return html.P(id={"form": action, "preview": "pattern"}, className="quiet whole", role="note")


def preview(service: Service, pattern: str) -> str:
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
