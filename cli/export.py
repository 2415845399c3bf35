"""`torchtrend export`."""

from pathlib import Path
from typing import Annotated

import typer

from torchtrend.cli import bundles, flags, outputs
from torchtrend.errors import UsageError

FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "json", ".md": "markdown", ".html": "html"}


def export(
    run_ids: Annotated[
        list[int] | None,
        typer.Argument(metavar="[RUN]...", help="By default the newest, and for a bundle all."),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="csv|json|markdown|html",
            help="By default it follows the ending of --output, or is csv.",
        ),
    ] = None,
    samples: Annotated[
        bool, typer.Option("--samples", help="Every timed block, in place of the comparisons.")
    ] = False,
    reproducer: Annotated[
        str | None, typer.Option(metavar="CASE", help="That case as a stand-alone Python file.")
    ] = None,
    minimal: Annotated[
        bool, typer.Option("--minimal", help="With --reproducer: only the op to blame.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="By default, stdout.")
    ] = outputs.STANDARD_OUTPUT,
    html: flags.Html = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Whole runs, for `torchtrend import`.")
    ] = None,
) -> None:
    """Write a stored run as a table, a report, a reproducer or a bundle."""
    from torchtrend.exports import html as html_report
    from torchtrend.exports import markdown, tables
    from torchtrend.exports.reproducer import reproducer as write_reproducer
    from torchtrend.runs import reports
    from torchtrend.settings import load_settings
    from torchtrend.store.database import open_database

    has_other_flags = form or samples or reproducer is not None or output != outputs.STANDARD_OUTPUT
    if bundle is not None:
        if has_other_flags or html or minimal:
            raise UsageError("--bundle names both the format and the file, so give no other flag.")
        bundles.export_bundle(bundle, run_ids or [])
        return
    if run_ids and run_ids[1:]:
        raise UsageError("Only a bundle holds several runs. Name one, or add --bundle FILE.")
    if html is not None:
        if has_other_flags:
            raise UsageError("--html names both the format and the file, so give no other flag.")
        form, output = "html", html
    if reproducer is not None and (samples or form):
        raise UsageError("A reproducer is a Python file: leave out --samples and --format.")
    form = (form or FORMAT_BY_SUFFIX.get(output.suffix.lower(), "csv")).strip().lower()
    if form not in FORMAT_BY_SUFFIX.values():
        raise UsageError(f"{form!r} is not a format. Choose csv, json, markdown or html.")
    if samples and form not in ("csv", "json"):
        raise UsageError("Samples can be written only as csv or json.")
    if minimal and reproducer is None:
        raise UsageError("--minimal is a kind of reproducer. Name its case with --reproducer CASE.")
    outputs.check_writable({"--html" if html else "--output": output})
    settings = load_settings()
    database = open_database(settings)
    if not (chosen := run_ids or [newest.id for newest in reports.overviews(database, 1)]):
        raise UsageError("There is no run to export yet. Make one with `torchtrend compare`.")
    (run,) = chosen
    if reproducer is not None:
        case = reproducer.strip()
        text = write_reproducer(database, settings, run, case, minimal=minimal, own_files=True)
    elif form in ("markdown", "html"):
        render = markdown.markdown if form == "markdown" else html_report.html
        text = render(database, settings, reports.report(database, run, measurements=False))
    else:
        table: tables.Table = "samples" if samples else "comparisons"
        text = tables.table(database, run, table, "json" if form == "json" else "csv")
    outputs.write(output, text)
