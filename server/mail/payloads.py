"""The news of a mail as the body of a webhook's request."""

import re
from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from torchtrend import formatting
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.server.mail import render
from torchtrend.store.tables import MailRow

MAX_LINE_LENGTH = 700
ZERO_WIDTH_SPACE = "\u200b"
# Chat services make mentions and links of bare text too: @name, #channel, ~channel, scheme://host,
# host.tld and Markdown's [text](address). An invisible space after each of these marks stops that.
_LIVE = re.compile(r"[@#~](?=\w)|:(?=//)|\](?=[(\[:])|(?<=\w)\.(?=[^\W\d_]{2})")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def for_slack(mail: MailRow, address: str) -> dict[str, object]:
    """Only `text`, with no blocks, because the services that imitate Slack all understand that."""
    text = "\n".join(_slack_lines(mail.content, address))
    return {"text": text, "unfurl_links": False, "unfurl_media": False}


def plain(mail: MailRow, address: str) -> dict[str, object]:
    """Data for a program, so names are exact. `id` is the same at each attempt."""
    content = mail.content
    items = [
        {
            "news": item.news,
            "remark": item.remark,
            "others": item.others,
            "url": f"{address}/regressions/{item.regression.id}",
            "regression": to_jsonable_python(item.regression, inf_nan_mode="null"),
        }
        for item in content.items
    ]
    return {
        "id": mail.message_id.strip("<>"),
        "created_at": to_jsonable_python(mail.created_at),
        "subject": content.subject,
        "decision": content.decision,
        "lines": content.lines,
        "items": items,
        "left_out": content.left_out,
        "run": content.run,
        "url": f"{address}/runs/{content.run}" if content.run else address,
    }


def inert(text: str) -> str:
    """One line that can neither mention anyone nor link anywhere."""
    line = " ".join(formatting.printable(text).split())
    line = line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}…"
    return _LIVE.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", line).translate(_ENTITIES)


def _slack_lines(content: MailContent, address: str) -> Iterator[str]:
    yield f"*{inert(content.subject)}*"
    yield from map(inert, filter(None, [content.decision, *content.lines]))
    for item in content.items:
        yield ""
        yield from _slack_item(item, address)
    links = [f"<{address}/regressions|And {content.left_out} more>"] if content.left_out else []
    links += [f"<{address}/runs/{content.run}|Open the run>"] if content.run else []
    if links:
        yield f"\n{' · '.join(links)}"


def _slack_item(item: MailItem, address: str) -> Iterator[str]:
    found = item.regression
    yield f"*{item.tag.upper()}* {inert(found.case)}"
    yield from map(inert, render.item_lines(item))
    links = [f"<{address}/regressions/{found.id}|Open the regression>"]
    if commits := render.commits(item):
        links.append(f"<{commits}|The commits between the two builds>")
    yield " · ".join(links)
