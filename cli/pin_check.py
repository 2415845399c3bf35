"""The work of `gate`: find the old and the new pin of torch, compare them, publish the answer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchtrend.cli import github, outputs
from torchtrend.cli.failures import message_of
from torchtrend.cli.flags import Request
from torchtrend.cli.statuses import Status
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.model.options import device_type
from torchtrend.projects import refs
from torchtrend.projects.pins import upgrade
from torchtrend.projects.project import Project, read_project
from torchtrend.worker.machine import visible_cards


def check_pin(
    request: Request,
    job: github.Job | None,
    base: str | None,
    pin_files: Sequence[str],
    *,
    base_code: bool,
) -> Status:
    """Compare the torch that the base pins with the one that is pinned now."""
    if request.markdown == outputs.STANDARD_OUTPUT:
        raise UsageError("gate writes --markdown to a file only. Name one.")
    outputs.check_writable(request.files)
    versions: dict[str, str] = {}
    try:
        commit = _base_commit(request.folder, job, base)
        project = read_project(request.folder)
        change = upgrade(project, commit, pin_files, wheel_device(request, project))
        old, new = versions["old"], versions["new"] = change.old, change.new
        if old == new:
            answer, status = "unchanged", Status.OK
            text = f"torch is unchanged at {new}, so there is nothing to measure.\n"
            print(text, end="")
        elif base_code:
            builds, old_code = [f"{old}={old}", new], [f"{old}:{commit}"]
            answer, status, text = _compare(replace(request, builds=builds, refs=old_code))
        else:
            answer, status, text = _compare(replace(request, builds=[old, new]))
    except (Exception, KeyboardInterrupt) as error:
        # The answer to an earlier push must not go on standing as the answer to this one.
        with suppress(OSError, TorchtrendError):
            _publish(request, job, _failure_markdown(error), {"answer": "error", **versions})
        raise
    _publish(request, job, text, {"answer": answer, **versions})
    return status


def wheel_device(request: Request, project: Project) -> str:
    """Return the type of device whose variant of torch is measured, where a lock has several.

    A program that will see a card gets the CUDA variant, which its owner would install there.
    """
    table, names = project.table, ",".join(request.workloads or []).split(",")
    runs_a_program = (
        request.command
        or request.tests
        or ((table.command or table.pytest) and not request.selects_workloads)
        or {"programs", *table.programs} & {name.strip().removeprefix("suite:") for name in names}
    )
    if request.plain.cards and runs_a_program and request.server is None and visible_cards():
        return "cuda"
    return device_type(request.device.strip().lower())


def _base_commit(folder: Path, job: github.Job | None, base: str | None) -> str:
    if not (ref := base or (job and job.base(folder))):
        raise UsageError("Name the branch that the change will go into, as in --base main.")
    commit = refs.fork_point(folder, ref)
    if job or github.is_privileged():
        github.check_checkout(folder, commit)
    return commit


def _compare(request: Request) -> tuple[str, Status, str]:
    """Run and print the comparison. Return its answer, its exit status and its Markdown."""
    # Imported only now, so that a change which leaves torch alone ends at once.
    from torchtrend.cli.measuring import run_comparison
    from torchtrend.cli.reporting import markdown_of, present_report

    report = run_comparison(request)
    status = present_report(replace(request, markdown=None), report, strict=True)
    return report.decision.answer, status, markdown_of(request, report)


def _publish(
    request: Request, job: github.Job | None, markdown: str, step_outputs: Mapping[str, str]
) -> None:
    if job:
        job.report(markdown, step_outputs, only_update=step_outputs["answer"] == "unchanged")
    if request.markdown:
        outputs.write(request.markdown, markdown)


def _failure_markdown(error: BaseException) -> str:
    why = message_of(error) or "The job's log says what stopped it."
    code_block = "".join(f"    {line}\n" for line in why.splitlines())
    return f"## Not known: torchtrend could not check this change.\n\n{code_block}"
