"""`torchtrend import`, and `torchtrend export --bundle`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from torchtrend.cli import outputs
from torchtrend.errors import UsageError


def import_bundle(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `export --bundle`.")],
    server: Annotated[
        str | None, typer.Option(metavar="URL", help="Send it to a server, and not the database.")
    ] = None,
) -> None:
    """Add the runs of a bundle to the history. Those that are there already stay as they are."""
    from torchtrend import formatting
    from torchtrend.bundles import importing, packing
    from torchtrend.cli.remote import Remote
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    packed, settings = _read(file), load_settings()
    packing.check_size(len(packed))
    if server is None:
        bundle = packing.unpack(packed)
        imported = importing.add(open_database(settings), bundle)
    else:
        imported = Remote(settings, server).send_bundle(packed)
    print(formatting.printable(imported.message))


def export_bundle(file: Path, run_ids: Sequence[int]) -> None:
    from torchtrend import formatting
    from torchtrend.bundles import exporting, packing
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    outputs.check_writable({"--bundle": file})
    if file.name.isdecimal():
        raise UsageError(f"--bundle takes the file first, as in `--bundle runs.bundle {file}`.")
    settings = load_settings()
    bundle = exporting.gather(open_database(settings), settings, run_ids)
    outputs.write_bytes(file, packed := packing.pack(bundle))
    runs = formatting.run_ids([run.id for run in bundle.runs])
    print(f"The bundle holds {runs}, in {formatting.size(len(packed))}.", file=sys.stderr)


def _read(file: Path) -> bytes:
    """Return the file's bytes, but no more than it takes to tell that there are too many."""
    from torchtrend.limits import MAX_BUNDLE_BYTES

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            return stream.read(MAX_BUNDLE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
