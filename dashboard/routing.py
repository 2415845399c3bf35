"""Finds the page for an address, and says what went wrong if it cannot be drawn."""

import logging
from dataclasses import replace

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
from torchtrend.dashboard.parts import reference
from torchtrend.dashboard.parts.layout import Page, button_link, message_page
from torchtrend.dashboard.visit import NoHistory, Visit
from torchtrend.errors import NotFoundError, TorchtrendError

PAGES = {
    "": overview.page,
    "trend": trend.page,
    "search": search.page,
    "compare": compare.page,
    "regressions": regressions.page,
    "findings": findings.page,
    "runs": runs.page,
    "workers": workers.page,
}
DETAIL_PAGES = {"runs": run.page, "regressions": regression.page, "bisections": bisection.page}

log = logging.getLogger(__name__)


def page(visit: Visit) -> Page:
    section, _, id = visit.path.strip("/").partition("/")
    try:
        if section not in (DETAIL_PAGES if id else PAGES):
            raise NotFoundError("There is no such page.")
        visit = trend.on_its_testbed(visit) if section == "trend" else visit
        shown = DETAIL_PAGES[section](visit, id) if id else PAGES[section](visit)
        if visit.on_reference and (shipped := visit.service.reference_testbed):
            return replace(shown, panels=[reference.banner(visit, shipped), *shown.panels])
        return shown
    except NoHistory:
        return runs.no_history_page(visit)
    except TorchtrendError as error:
        top = f"/{section}" if section in PAGES else "/"
        back = button_link("Start from the top of this section", top)
        return message_page(str(error).removesuffix("."), html.P(back))
    except OperationalError:
        advice = "This page returns when it does. `torchtrend doctor` says what is wrong."
        return message_page("The database does not answer", html.P(advice), live=True)
    except Exception:
        log.exception("The page %r failed", visit.href)
        advice = "The server's log has the error. Please report it."
        return message_page("This page failed", html.P(advice))
