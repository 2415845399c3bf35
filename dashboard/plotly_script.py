"""Serves Plotly's 5 MB of script, compressed once and cached by browsers until it changes."""

import gzip
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import flask

PATH = f"/assets/plotly-{version('plotly')}/plotly.min.js"


def serve() -> flask.Response:
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if compressed := flask.request.accept_encodings["gzip"] > 0:
        headers["Content-Encoding"] = "gzip"
    return flask.Response(_read_script(compressed), mimetype="text/javascript", headers=headers)


@cache
def _read_script(compressed: bool) -> bytes:
    script = files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
    return gzip.compress(script, compresslevel=2) if compressed else script
