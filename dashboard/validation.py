"""Answers malformed callback requests with a 400. Dash by itself answers them with a 500."""

import functools
import inspect
from collections.abc import Callable

import flask
from dash import ctx
from dash.exceptions import DependencyException
from pydantic import TypeAdapter
from werkzeug.exceptions import BadRequest, HTTPException, NotFound

from torchtrend.server.api.auth import DASH_CALLBACKS


class MalformedRequest(BadRequest):
    description = "This request does not fit the dashboard. Reload the page, and try again."


def handle_error(error: Exception) -> HTTPException:
    """Blame the request for any error that comes before a callback's arguments are validated."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, DependencyException):  # a script of a package that Dash does not have
        return NotFound()
    if flask.request.path == DASH_CALLBACKS and not flask.g.get("validated"):
        return MalformedRequest()
    raise error


def validate_arguments(callback: Callable[..., object]) -> Callable[..., object]:
    """Wrap a callback so that it gets only the types that it declares. Every callback needs it."""
    parameters = inspect.signature(callback).parameters.values()
    adapters = [TypeAdapter(parameter.annotation) for parameter in parameters]

    @functools.wraps(callback)
    def call(*values: object) -> object:
        arguments = [a.validate_python(value) for a, value in zip(adapters, values, strict=True)]
        # Dash would fail on malformed outputs only after the call. Each of ours is one component.
        outputs = ctx.outputs_list if isinstance(ctx.outputs_list, list) else [ctx.outputs_list]
        if not outputs or not all(output and isinstance(output, dict) for output in outputs):
            raise MalformedRequest
        flask.g.validated = True
        return callback(*arguments)

    return call
