"""Pages as the server draws them, with no browser."""

from urllib.parse import urlencode

from dash import dcc

from torchtrend.dashboard import routing
from torchtrend.dashboard.parts.layout import FormPanel
from torchtrend.dashboard.visit import Visit


def walk(node):
    if isinstance(node, list | tuple):
        for child in node:
            yield from walk(child)
    elif node is not None:
        yield (node := node.content if isinstance(node, FormPanel) else node)
        yield from walk(getattr(node, "children", None))


class Shown:
    """The panels of the page at an address, with its text, links and figures."""

    def __init__(self, lab, path, **query):
        href = f"{path}?{urlencode(query)}" if query else path
        self.panels = routing.page(Visit(lab.service, href)).panels
        nodes = list(walk(self.panels))
        self.text = "".join(node for node in nodes if isinstance(node, str))
        self.links = {node.href for node in nodes if hasattr(node, "href")}
        self.figures = [node.figure for node in nodes if isinstance(node, dcc.Graph)]

    def _table(self, name):
        boxes = (node for node in walk(self.panels) if getattr(node, "aria-label", None) == name)
        return next((box.children.children for box in boxes), None)

    def head(self, name):
        """Return the headings of the table that screen readers know by that name."""
        return table[0].children.children if (table := self._table(name)) else []

    def rows(self, name):
        return table[1].children if (table := self._table(name)) else []
