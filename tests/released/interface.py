"""What today's code offers, in the form in which a release's fixtures hold it."""

import tempfile
from pathlib import Path

from typer.main import get_command

from torchtrend.catalog import list_catalog
from torchtrend.cli.main import app
from torchtrend.settings import Settings


def commands():
    def walk(name, command):
        yield name, [_parameter(one) for one in command.params]
        for word, inner in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", inner)

    return {
        "commands": dict(walk("torchtrend", get_command(app))),
        "settings": list(Settings.model_fields),
    }


def _parameter(one):
    return {
        "kind": one.param_type_name,
        "names": one.opts + one.secondary_opts,
        "many": one.multiple or one.nargs == -1,
        "switch": getattr(one, "is_flag", False),
        "required": one.required,
        "default": str(one.default),
    }


def revisions():
    """By device type, then case."""
    return {
        device: {case.name: [case.revision, case.source, list(case.suites)] for case in cases}
        for device, cases in list_catalog().cases.items()
    }


def own_cases(files):
    """Of users' workload files, which are given as their text by their name."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        catalog = list_catalog([Path(folder)], built_in=False)
    assert not catalog.problems
    return {
        device: {case.name: [case.revision, list(case.packages)] for case in cases}
        for device, cases in catalog.cases.items()
    }
