"""What a command does with a result: it writes the files, prints it, and chooses a status."""

from torchtrend import formatting
from torchtrend.cli import outputs, printed_report, terminal
from torchtrend.cli.flags import Request
from torchtrend.cli.remote import Remote, server_address
from torchtrend.cli.statuses import Status, run_status
from torchtrend.errors import TorchtrendError
from torchtrend.exports import html, markdown
from torchtrend.model.report import Bisection, Report
from torchtrend.runs.reports import as_json
from torchtrend.settings import load_settings
from torchtrend.store.database import open_database


def present_report(
    request: Request, report: Report, *, strict: bool, fail_on_regression: bool = False
) -> Status:
    """Write the requested files, print the report, and return the exit status."""
    try:
        if request.json:
            outputs.write(request.json, as_json(formatting.report_document(report)))
        if request.markdown:
            outputs.write(request.markdown, markdown_of(request, report))
        if request.html:
            outputs.write(request.html, _html_of(request, report))
    finally:  # a file that cannot be written must not cost the result
        server = request.server and server_address(request.server)
        printed_report.print_report(report, server, to_stderr=_writes_to_stdout(request))
    _check_saved(report)
    status = run_status(
        report.decision, report.state, strict=strict, fail_on_regression=fail_on_regression
    )
    printed_report.print_status(report, status, is_gate=strict or fail_on_regression)
    return status


def present_bisection(request: Request, bisection: Bisection) -> Status:
    """Write the requested file, print the bisection, and return the exit status."""
    try:
        if request.json:
            outputs.write(request.json, as_json(bisection))
    finally:
        terminal.print_bisection(bisection, to_stderr=_writes_to_stdout(request))
    statuses = {"finished": Status.OK, "cancelled": Status.INTERRUPTED}
    return statuses.get(bisection.state, Status.FAILED)


def markdown_of(request: Request, report: Report) -> str:
    settings = load_settings()
    if request.server:  # only the server has the reproducers
        return Remote(settings, request.server).markdown(report)
    return markdown.markdown(open_database(settings), settings, report)


def _html_of(request: Request, report: Report) -> str:
    if request.server:
        return html.render(report)
    settings = load_settings()
    return html.html(open_database(settings), settings, report)


def _writes_to_stdout(request: Request) -> bool:
    return outputs.STANDARD_OUTPUT in request.files.values()


def _check_saved(report: Report) -> None:
    """Raise if a disk or the database failed, which no gate may report as an answer on torch."""
    if any(gap.kind == "disk_full" for gap in report.decision.gaps):
        raise TorchtrendError(
            f"Run {report.id} gives no answer, because a disk was full. Free some space, and "
            "run it again."
        )
    if report.finished_at is None:
        raise TorchtrendError(
            f"Run {report.id} did not end, because its results could not be saved. Check the "
            "database and its disk with `torchtrend doctor`."
        )
