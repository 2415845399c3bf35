"""From a request to the catalog, the selectors and the options of a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from torchtrend.catalog import Catalog, list_catalog, snippet, split_selectors
from torchtrend.cli.flags import Request
from torchtrend.cli.programs import ProjectChoice
from torchtrend.errors import UsageError
from torchtrend.model.cases import Case
from torchtrend.model.options import Options
from torchtrend.projects.project import PYPROJECT
from torchtrend.scratch import Scratch
from torchtrend.settings import Settings


@contextmanager
def open_catalog(
    settings: Settings, request: Request, choice: ProjectChoice
) -> Iterator[tuple[Catalog, list[str | Path]]]:
    """Yield the catalog that a request needs, and its selectors. Print the catalog's problems."""
    if request.setup is not None and request.stmt is None:
        raise UsageError("--setup needs a --stmt to time.")
    selectors = split_selectors(request.workloads or [])
    paths = [selector for selector in selectors if isinstance(selector, Path)]
    selects_nothing = not (selectors or request.stmt is not None or choice.programs)
    # Only a name, or the default suite, needs the built-in and the configured workloads listed.
    by_name = len(paths) < len(selectors) or selects_nothing
    selectors += [case.workload for case in choice.programs]

    def read_catalog() -> Catalog:
        pyproject = [choice.project.folder / PYPROJECT] if choice.project else []
        configured = [*filter(Path.is_file, pyproject), *settings.workloads] if by_name else []
        return list_catalog(
            [*paths, *configured],
            built_in=by_name,
            project=choice.project,
            in_project=paths,
            programs=choice.programs,
        )

    with ExitStack() as stack:
        if request.stmt is not None:
            file = stack.enter_context(Scratch()).folder / f"{snippet.NAME}.py"
            file.write_text(snippet.snippet_source(request.setup or "", request.stmt), "utf-8")
            paths.insert(0, file)
            selectors.append(snippet.NAME)
        catalog = read_catalog()
        for index, selector in enumerate(selectors):
            if isinstance(selector, str) and _is_only_a_folder(selector, catalog):
                selectors[index] = Path(selector).resolve()
                paths.append(Path(selector))
                catalog = read_catalog()
        for problem in catalog.problems:
            print(problem, file=sys.stderr)
        yield _with_flags(catalog, request.network, choice), selectors


def run_options(request: Request) -> Options:
    return Options(
        device=request.device.strip().lower(),
        threads=request.threads,
        budget_seconds=request.budget,
        timeout_seconds=request.timeout,
        threshold=_parse_threshold(request.threshold),
        hold_heap=request.hold_heap,
        baseline=request.baseline,
        remedies=request.remedies,
        results=request.results,
        plain=request.plain,
    )


def _parse_threshold(text: str) -> float:
    if text.strip().isdecimal() and 1 <= int(text) < 100:
        raise UsageError(f"Write the threshold with a per cent sign: {text.strip()}%.")
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        raise UsageError(f"{text!r} is not a threshold. Write 5% or 0.05.") from None
    return number / 100 if "%" in text else number


def _with_flags(catalog: Catalog, network: bool, choice: ProjectChoice) -> Catalog:
    """Return the catalog with the network for every program, and the project's packages."""

    def apply(case: Case) -> Case:
        if case.program and network:
            case = replace(case, program=replace(case.program, network=True))
        is_own = choice.project and case.project == str(choice.project.folder)
        return replace(case, packages_from=choice.packages_from) if is_own else case

    by_device = {device: list(map(apply, cases)) for device, cases in catalog.cases.items()}
    return replace(catalog, cases=by_device)


def _is_only_a_folder(selector: str, catalog: Catalog) -> bool:
    """True if the selector names a folder, and no workload or suite, which would come first."""
    cases = (case for cases in catalog.cases.values() for case in cases)
    is_name = selector == "all" or any(selector in (case.workload, *case.suites) for case in cases)
    return not is_name and os.path.isdir(selector)  # noqa: PTH112
