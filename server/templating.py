"""The templates of mail, and of the few pages that are not the dashboard's."""

import jinja2

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("torchtrend.server"),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
