import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests.support.index import serve_index
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.scratch import Scratch
from torchtrend.worker.environments import open_environments
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.package_reader import PackageReader
from torchtrend.worker.sides import Requirements, prepare_sides


@pytest.fixture
def index(request, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with serve_index(**getattr(request, "param", {})) as index:
        yield index


@pytest.fixture
def settings(index, tmp_path):
    return index.settings(tmp_path)


@pytest.fixture
def opening(index, tmp_path):
    """The context of some builds, each a `Build` or a version."""

    def opening(*builds, packages=(), progress=lambda line: None, **settings):
        builds = [Build(b, version=b) if isinstance(b, str) else b for b in builds]
        settings = index.settings(tmp_path, **settings)
        return open_environments(builds, settings, packages=packages, progress=progress)

    return opening


@pytest.fixture
def opened(opening):
    """What that context gives, once it has ended."""

    def opened(*builds, **options):
        with opening(*builds, **options) as result:
            return result

    return opened


@dataclass
class Outcome:
    printed: dict  # by build, what the code printed, or why it could not run
    notes: list


@pytest.fixture
def run_in(settings, tmp_path):
    """Run some code in each build of a project, outside the sandbox."""

    def run_in(project, code, *builds, packages=(), packages_from=None):
        own = str(project / ".venv/bin/python")
        builds = [Build(b, interpreter=own) if b == "current" else Build(b, b) for b in builds]
        case = Case("a", project=str(project), packages_from=packages_from)
        with ExitStack() as stack:
            scratch = stack.enter_context(Scratch()).folder
            sides = prepare_sides(builds, case.project, Requirements(), scratch)
            reader = PackageReader(Store(settings), builds, case, stack)
            assemblers = reader.assemblers(sides, Requirements(), scratch)
            options = {"projects": {b: a.project for b, a in assemblers.items()}, "progress": len}
            opened = stack.enter_context(
                open_environments(
                    builds, settings, packages=packages, assemblers=assemblers, **options
                )
            )
            printed = dict(opened.failed)
            for build, environment in opened.ready.items():
                command, variables = [environment.python, "-c", code], environment.variables
                done = subprocess.run(
                    command, env=variables, capture_output=True, text=True, cwd="/"
                )
                printed[build] = (done.stdout + done.stderr).strip().rpartition("\n")[2]
            return Outcome(printed, opened.notes)

    return run_in
