"""The Jinja templates of mail, and of the few pages outside the dashboard."""

import jinja2

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("torchtrend.server"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
