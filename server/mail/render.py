"""A mail as text, as HTML, and as a message that holds both."""

import base64
from email import policy
from email.message import EmailMessage
from email.utils import format_datetime
from typing import Literal

from torchtrend import formatting
from torchtrend.model.mail import MailContent, MailItem
from torchtrend.server.mail.chart import chart
from torchtrend.server.templating import templates
from torchtrend.stats.estimates import LEVEL
from torchtrend.store.tables import MailRow

MAX_SUBJECT_LENGTH, MAX_REASON_LENGTH = 200, 400
CHART_ID = "chart@torchtrend"


def message(mail: MailRow, sender: str, address: str) -> EmailMessage:
    """`address` is the server's. All is the same at each attempt, so copies can be told."""
    leave, picture = f"{address}/unsubscribe/{mail.token}", chart(mail.content.items)
    # With shorter lines, the address in List-Unsubscribe would be encoded, and no client use it.
    made = EmailMessage(policy.SMTP.clone(max_line_length=998, cte_type="7bit"))
    made["From"], made["To"], made["Subject"] = sender, mail.recipient, subject(mail.content)
    made["Date"], made["Message-ID"] = format_datetime(mail.created_at), mail.message_id
    made["Auto-Submitted"] = "auto-generated"
    made["List-Unsubscribe"] = f"<{leave}>"
    if leave.startswith("https://"):  # RFC 8058 allows one click with no other kind of address
        made["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    text, page = EmailMessage(policy.SMTP), EmailMessage(policy.SMTP)
    text.set_content(_fill("txt", mail.content, address, leave), cte="quoted-printable")
    html = _fill("html", mail.content, address, leave, picture and f"cid:{CHART_ID}")
    page.set_content(html, subtype="html", cte="quoted-printable")
    if picture:
        page.add_related(picture, "image", "png", cid=f"<{CHART_ID}>", disposition="inline")
    made["MIME-Version"] = "1.0"
    made.make_alternative()
    made.attach(text)
    made.attach(page)
    return made


def as_text(content: MailContent, address: str) -> str:
    return _fill("txt", content, address)


def as_page(content: MailContent, address: str) -> str:
    """For reading in the product: with the chart inside, and nobody's unsubscribe link."""
    picture = chart(content.items)
    source = picture and f"data:image/png;base64,{base64.b64encode(picture).decode()}"
    return _fill("html", content, address, None, source)


def subject(content: MailContent) -> str:
    """A case's name must neither end the header nor pass for an encoded word."""
    text = " ".join(formatting.printable(content.subject).split()).replace("=?", "= ?")
    return f"[torchtrend] {text}"[:MAX_SUBJECT_LENGTH]


def item_lines(item: MailItem) -> list[str]:
    """All that a form without styling says below an item's name."""
    lines = [formatting.regression(item.regression), evidence(item), *reasons(item), others(item)]
    return [line for line in lines if line]


def evidence(item: MailItem) -> str | None:
    found = item.regression
    if found.kind == "slower":
        return f"Ratio {formatting.interval(found)}."
    return formatting.metric_evidence(found.change) if found.change else None


def reasons(item: MailItem) -> list[str]:
    """The cause and its details are left out once a regression is fixed."""
    found = item.regression
    why = [found.cause, *found.details, formatting.used_by(found.case, found.used_by)]
    return [
        line if len(line) <= MAX_REASON_LENGTH else f"{line[:MAX_REASON_LENGTH]}…"
        for line in [item.remark, *(why if item.news != "fixed" else [])]
        if line
    ]


def commits(item: MailItem) -> str | None:
    return item.regression.commits if item.news != "fixed" else None


def others(item: MailItem) -> str | None:
    more = formatting.count(item.others, "more case")
    return f"With {more} of {item.regression.op}." if item.others else None


def _fill(
    form: Literal["txt", "html"],
    content: MailContent,
    address: str,
    leave: str | None = None,
    picture: object = None,
) -> str:
    names = {"content": content, "address": address, "leave": leave, "picture": picture}
    names |= {part.__name__: part for part in (item_lines, evidence, reasons, commits, others)}
    return templates.get_template(f"mail.{form}").render(names, formatting=formatting, level=LEVEL)
