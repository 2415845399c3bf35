"""The command to measure, which stands after the builds and `--`."""

import re
from typing import Any

import typer
from typer.core import TyperCommand

from torchtrend.errors import UsageError

KEY = "torchtrend.command"


class WithCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            from torchtrend.model.build_specs import split_list

            before, after = args[: args.index("--")], args[args.index("--") + 1 :]
            given = self.make_parser(ctx).parse_args(args=list(before))[0]
            words = [given.get(name) for name in ("builds", "good", "bad")]
            listed = [one if isinstance(one, list | tuple) else [one] for one in words]
            builds = split_list(word for its in listed for word in its if isinstance(word, str))
            if not _are_builds(after, enough=len(builds) >= 2):
                ctx.meta[KEY], args = after, before
        return super().parse_args(ctx, args)


def command_of(context: typer.Context) -> list[str] | None:
    command: list[str] | None = context.meta.get(KEY)
    return command


def _are_builds(words: list[str], enough: bool) -> bool:
    """`--` may also merely end the flags, with builds after it."""
    from torchtrend.model.build_specs import IndexSpec, parse_spec, split_label, split_list
    from torchtrend.settings import load_settings

    try:
        aliases = load_settings().builds
        specs = [parse_spec(split_label(word)[1], aliases) for word in split_list(words)]
    except UsageError:
        return False
    pythons = all(re.search(r"/python[\d.]*$", word) for word in words)
    return bool(specs) and (not enough or pythons or isinstance(specs[0], IndexSpec))
