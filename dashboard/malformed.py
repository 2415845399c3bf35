"""Requests that no page of ours would send get a 400. Dash by itself answers them with a 500."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import flask
from dash import ctx
from dash.exceptions import DependencyException
from pydantic import TypeAdapter
from werkzeug.exceptions import BadRequest, HTTPException, NotFound

from torchtrend.server.api.auth import DASH_CALLBACKS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Malformed(BadRequest):
    description = "This request does not fit the dashboard. Reload the page, and try again."


def refuse_malformed(server: flask.Flask) -> None:
    """Every callback must be `checked`: what fails before that check is the request's fault."""

    @server.errorhandler(Exception)
    def answer(error: Exception) -> HTTPException:
        if isinstance(error, HTTPException):
            return error
        if isinstance(error, DependencyException):  # a script of a package that Dash does not have
            return NotFound()
        if flask.request.path == DASH_CALLBACKS and not flask.g.get("checked"):
            return Malformed()
        raise error


def checked(callback: Callable[Arguments, Result]) -> Callable[..., Result]:
    """The callback, called only with arguments of the types that it declares."""
    kinds = [TypeAdapter(one.annotation) for one in inspect.signature(callback).parameters.values()]
    untyped: Callable[..., Result] = callback

    @functools.wraps(callback)
    def call(*given: object) -> Result:
        arguments = [kind.validate_python(one) for kind, one in zip(kinds, given, strict=True)]
        # Dash would stumble over these only after the call. Ours are never lists of components.
        outputs = ctx.outputs_list if isinstance(ctx.outputs_list, list) else [ctx.outputs_list]
        if not outputs or not all(one and isinstance(one, dict) for one in outputs):
            raise Malformed
        flask.g.checked = True
        return untyped(*arguments)

    return call
