"""How a command line becomes a `Request`."""

from collections.abc import Callable, Collection
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_origin

import typer
from typer.core import TyperCommand

from torchtrend.cli.flags import Request
from torchtrend.errors import UsageError
from torchtrend.model.options import Plain

TOO_FEW_BUILDS = (
    "Put at least two builds before `--`. What follows it is the command to measure, as in: "
    "2.8.0 latest -- python train.py"
)


def add_measuring_command(
    app: typer.Typer, function: Callable[..., None], without: Collection[str] = ()
) -> None:
    """Add a command whose parameter `request` stands for the flags of `Request`, less `without`.

    Typer reads a command's flags from its signature, so the fields are spliced into that.
    """
    flags = {
        name: parameter
        for name, parameter in signature(Request).parameters.items()
        if get_origin(parameter.annotation) is Annotated and name not in without
    }

    @wraps(function)
    def command(context: typer.Context, **values: Any) -> None:
        flag_values = {name: values.pop(name) for name in flags}
        plain = Plain(_is_left_out(context, "threads"), _is_left_out(context, "device"))
        request = Request(command=context.meta.get("command"), plain=plain, **flag_values)
        function(request=request, **values)

    context = Parameter("context", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    own = [p for name, p in signature(function).parameters.items() if name != "request"]
    parameters = [context, *own, *flags.values()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    app.command(cls=_WithTrailingCommand)(command)


def _is_left_out(context: typer.Context, flag: str) -> bool:
    source = context.get_parameter_source(flag)
    return source is None or source.name == "DEFAULT"


class _WithTrailingCommand(TyperCommand):
    """A command that takes all words after `--` as the program to measure."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" not in args:
            return super().parse_args(ctx, args)
        dashes = args.index("--")
        ctx.meta["command"] = args[dashes + 1 :]
        try:
            return super().parse_args(ctx, args[:dashes])
        except typer.BadParameter as error:
            # The only arguments are builds, which take any text, so one of them is missing.
            if error.param and error.param.param_type_name == "argument":
                raise UsageError(TOO_FEW_BUILDS) from None
            raise
