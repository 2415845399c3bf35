"""The request bodies for Slack webhooks and for JSON webhooks."""

import re
from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from torchtrend.model.mail import MailContent
from torchtrend.server.mail import render
from torchtrend.store.tables import MailRow

ZERO_WIDTH_SPACE = "\u200b"
# Chat services make mentions and links of bare text too: @name, #channel, ~channel, scheme://host,
# host.tld and Markdown's [text](address). An invisible space after each of these marks stops that.
LINK_MARK = re.compile(r"[@#~](?=\w)|:(?=//)|\](?=[(\[:])|(?<=\w)\.(?=[^\W\d_]{2})")
SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def slack_body(mail: MailRow, public_url: str) -> dict[str, object]:
    """Return a message as `text` without blocks, which services that imitate Slack accept too."""
    text = "\n".join(_slack_lines(mail.content, public_url))
    return {"text": text, "unfurl_links": False, "unfurl_media": False}


def json_body(mail: MailRow, public_url: str) -> dict[str, object]:
    """Return a message as data, with names unescaped. Its `id` is the same at each attempt."""
    content = mail.content
    items = [
        {
            "news": item.news,
            "remark": item.remark,
            "others": item.others,
            "url": f"{public_url}/regressions/{item.regression.id}",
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
        "url": f"{public_url}/runs/{content.run}" if content.run else public_url,
    }


def _escape(text: str) -> str:
    """Return text as one line that can neither mention anyone nor link anywhere."""
    line = render.truncate(render.one_line(text), 700)
    return LINK_MARK.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", line).translate(SLACK_ESCAPES)


def _slack_lines(content: MailContent, public_url: str) -> Iterator[str]:
    yield f"*{_escape(content.subject)}*"
    yield from map(_escape, filter(None, [content.decision, *content.lines]))
    for item in content.items:
        yield ""
        yield f"*{item.tag.upper()}* {_escape(item.regression.case)}"
        yield from map(_escape, render.item_lines(item))
        links = [f"<{public_url}/regressions/{item.regression.id}|Open the regression>"]
        if commits := render.commits_link(item):
            links.append(f"<{commits}|The commits between the two builds>")
        yield " · ".join(links)
    links = [f"<{public_url}/regressions|And {content.left_out} more>"] if content.left_out else []
    links += [f"<{public_url}/runs/{content.run}|Open the run>"] if content.run else []
    if links:
        yield f"\n{' · '.join(links)}"
