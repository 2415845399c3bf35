"""Reporting each warning that a program gives, once, with the user's line."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from torchtrend.worker.probe.program import channel, sources

MAX_WARNINGS, MAX_CHARACTERS = 200, 1000


def watch() -> None:
    """Report what the program's own filters let through, and deprecations in the user's files."""
    module: Any = warnings
    show = module._showwarnmsg
    reported: set[str] = set()
    if not sys.warnoptions:  # by default Python shows a deprecation only in the main script
        warnings.filterwarnings("default", category=DeprecationWarning)

    def report_and_show(warning: Any) -> None:
        is_deprecation = issubclass(warning.category, DeprecationWarning)
        is_among_libraries = is_deprecation and not sources.shown_name(warning.filename)
        text = str(warning.message)[:MAX_CHARACTERS]
        if not is_among_libraries and text not in reported and len(reported) < MAX_WARNINGS:
            reported.add(text)
            source = sources.user_line(sys._getframe())
            channel.send("warning", category=warning.category.__name__, message=text, source=source)
        # What the program records for itself, as a test does, must reach it in any event.
        if not is_among_libraries or module._showwarnmsg_impl is not _DEFAULT_SHOW:
            show(warning)

    module._showwarnmsg = report_and_show


_DEFAULT_SHOW = vars(warnings)["_showwarnmsg_impl"]
