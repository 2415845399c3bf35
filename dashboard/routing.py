"""From an address to its page, and to what is shown when that fails."""

import logging
from collections.abc import Callable

from dash import html
from sqlalchemy.exc import OperationalError

from torchtrend.dashboard.pages import (
    bisection,
    compare,
    findings,
    overview,
    regression,
    regressions,
    run,
    runs,
    search,
    trend,
    workers,
)
from torchtrend.dashboard.parts.layout import Page, advice, link
from torchtrend.dashboard.visit import Visit
from torchtrend.errors import NotFoundError, TorchtrendError

PAGES: dict[str, Callable[[Visit], Page]] = {
    "": overview.page,
    "trend": trend.page,
    "search": search.page,
    "compare": compare.page,
    "regressions": regressions.page,
    "findings": findings.page,
    "runs": runs.page,
    "workers": workers.page,
}
PAGES_OF_ONE: dict[str, Callable[[Visit, str], Page]] = {
    "runs": run.page,
    "regressions": regression.page,
    "bisections": bisection.page,
}

log = logging.getLogger(__name__)


def page(visit: Visit) -> Page:
    section, _, id = visit.path.strip("/").partition("/")
    try:
        if id and section in PAGES_OF_ONE:
            return PAGES_OF_ONE[section](visit, id)
        if id or section not in PAGES:
            raise NotFoundError("There is no such page.")
        return PAGES[section](visit)
    except TorchtrendError as error:
        back = link(
            "Start from the top of this section",
            f"/{section}" if section in PAGES else "/",
            "button",
        )
        return advice(str(error).removesuffix("."), html.P(back))
    except OperationalError:
        how = "This page returns when it does. `torchtrend doctor` says what is wrong."
        return advice("The database does not answer", html.P(how), live=True)
    except Exception:
        log.exception("The page %r failed", visit.href)
        return advice(
            "This page failed", html.P("The server's log has the error. Please report it.")
        )
