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


def message(mail: MailRow, sender: str, public_url: str) -> EmailMessage:
    """Return the mail to send. Every attempt has the same id and date, so duplicates show."""
    content, unsubscribe_url = mail.content, f"{public_url}/unsubscribe/{mail.token}"
    # With shorter lines the List-Unsubscribe header would be encoded, and clients would ignore it.
    email = EmailMessage(policy.SMTP.clone(max_line_length=998, cte_type="7bit"))
    email["From"], email["To"], email["Subject"] = sender, mail.recipient, subject(content)
    email["Date"], email["Message-ID"] = format_datetime(mail.created_at), mail.message_id
    email["Auto-Submitted"] = "auto-generated"
    email["List-Unsubscribe"] = f"<{unsubscribe_url}>"
    if unsubscribe_url.startswith("https://"):  # RFC 8058 allows one click only over HTTPS
        email["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    text_part, html_part = EmailMessage(policy.SMTP), EmailMessage(policy.SMTP)
    png, png_id = chart(content.items), "chart@torchtrend"
    text = _render("txt", content, public_url, unsubscribe_url)
    html = _render("html", content, public_url, unsubscribe_url, f"cid:{png_id}" if png else None)
    text_part.set_content(text, cte="quoted-printable")
    html_part.set_content(html, subtype="html", cte="quoted-printable")
    if png:
        html_part.add_related(png, "image", "png", cid=f"<{png_id}>", disposition="inline")
    email["MIME-Version"] = "1.0"
    email.make_alternative()
    email.attach(text_part)
    email.attach(html_part)
    return email


def as_text(content: MailContent, public_url: str) -> str:
    return _render("txt", content, public_url)


def as_html(content: MailContent, public_url: str) -> str:
    """Return a mail as a web page, with its chart embedded and without an unsubscribe link."""
    png = chart(content.items)
    chart_url = f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None
    return _render("html", content, public_url, chart_url=chart_url)


def subject(content: MailContent) -> str:
    """Return a subject in which a case's name cannot end the header or pass for an encoded word."""
    return f"[torchtrend] {one_line(content.subject).replace('=?', '= ?')}"[:200]


def one_line(text: str) -> str:
    return " ".join(formatting.printable(text).split())


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def item_lines(item: MailItem) -> list[str]:
    """Return the lines that plain text and Slack show below an item's name."""
    headline = formatting.regression(item.regression)
    return list(filter(None, [headline, evidence(item), *reasons(item), other_cases(item)]))


def evidence(item: MailItem) -> str | None:
    regression = item.regression
    if regression.kind == "slower":
        return f"Ratio {formatting.interval(regression)}."
    return formatting.metric_evidence(regression.change) if regression.change else None


def reasons(item: MailItem) -> list[str]:
    """Return an item's remark and, unless it is fixed, its cause with the details."""
    regression, lines = item.regression, [item.remark, item.regression.disputed]
    if item.news != "fixed":
        used_by = formatting.used_by(regression)
        lines += [regression.blame, regression.cause, *regression.details, used_by]
    return [truncate(line, 400) for line in lines if line]


def commits_link(item: MailItem) -> str | None:
    return item.regression.commits if item.news != "fixed" else None


def other_cases(item: MailItem) -> str | None:
    more = formatting.count(item.others, "more case")
    return f"With {more} of {item.regression.op}." if item.others else None


def _render(
    extension: Literal["txt", "html"],
    content: MailContent,
    public_url: str,
    unsubscribe_url: str | None = None,
    chart_url: str | None = None,
) -> str:
    helpers = item_lines, evidence, reasons, commits_link, other_cases
    return templates.get_template(f"mail.{extension}").render(
        {helper.__name__: helper for helper in helpers},
        content=content,
        public_url=public_url,
        unsubscribe_url=unsubscribe_url,
        chart_url=chart_url,
        formatting=formatting,
        level=LEVEL,
    )
