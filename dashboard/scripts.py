"""Plotly's 5 MB of script, packed once and kept by browsers until it changes."""

import gzip
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import flask

PLOTLY = f"/assets/plotly-{version('plotly')}/plotly.min.js"
KEPT = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}


def serve_plotly(server: flask.Flask) -> None:
    @server.get(PLOTLY)
    def plotly() -> flask.Response:
        packed = flask.request.accept_encodings["gzip"] > 0
        headers = KEPT | ({"Content-Encoding": "gzip"} if packed else {})
        return flask.Response(_script(packed), mimetype="text/javascript", headers=headers)


@cache
def _script(packed: bool) -> bytes:
    script = files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return gzip.compress(script, compresslevel=2) if packed else script
