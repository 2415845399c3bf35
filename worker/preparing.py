"""Getting builds ready to be measured: their copies of the project, and their environments."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import torchtrend
from torchtrend.catalog.discovery import built_in_folder
from torchtrend.catalog.programs import COMMAND_NAME
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.options import Options, Plain
from torchtrend.projects.torch_packages import cuda_packages
from torchtrend.sandbox.process import protection
from torchtrend.scratch import Scratch
from torchtrend.settings import Settings
from torchtrend.worker import gpu, probe
from torchtrend.worker.environments import Environment, open_environments
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.heartbeat import Heartbeat
from torchtrend.worker.machine import Machine
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.package_reader import PackageReader
from torchtrend.worker.processes import dropped
from torchtrend.worker.sides import prepare_sides
from torchtrend.worker.subjects import subject_class

ENTRY = """\
import sys
from torchtrend.worker.probe.main import main
if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
"""
# Python runs this at its start wherever the folder is in PYTHONPATH, as it is for projects.
SITECUSTOMIZE = """\
from os.path import dirname
from torchtrend.worker.probe.program.startup import start
start(dirname(__file__))
"""


@contextmanager
def open_context(
    settings: Settings,
    machine: Machine,
    heartbeat: Heartbeat,
    show: Callable[[str], None],
    builds: Sequence[Build],
    case: Case,
    options: Options,
    run_id: int | None = None,
) -> Iterator[Context]:
    """Prepare the builds for any one case of a job. The others share its packages and project."""

    def progress(text: str) -> None:
        text = heartbeat.secrets.mask(text)
        show(text)
        heartbeat.progress(text)

    options = options if case.program else replace(options, plain=Plain())
    machine = machine.for_programs(options) if case.program else machine.for_workloads(options)
    # NVML may be missing where CUDA works, so a plain run gets the driver even with no known card.
    needs_driver = machine.card or options.plain.cards
    requirements = subject_class(case).requirements(case)
    if requirements.sandbox:
        protection(settings)  # if there is none, say so before minutes go into installing
    with ExitStack() as stack:
        folder = stack.enter_context(Scratch()).folder
        sides = prepare_sides(builds, case.project, requirements, folder)
        reader = PackageReader(Store(settings, progress), builds, case, stack)
        assemblers = reader.assemblers(sides, requirements, folder)
        projects = {build: assembler.project for build, assembler in assemblers.items()}
        sides |= {build: replace(sides[build], dependencies=projects[build]) for build in projects}
        opened = stack.enter_context(
            open_environments(
                builds,
                settings,
                packages=case.packages,
                projects=projects,
                assemblers=assemblers,
                progress=progress,
            )
        )
        environments = {}
        for build, environment in opened.ready.items():
            side = sides[build]
            paths = side.import_variables(side.project.folder, folder) if side.project else {}
            variables = environment.variables | side.variables | paths
            environments[build] = replace(_with_cuda_libraries(environment), variables=variables)
        # Where the packages came from and which moved is one matter, and so one note.
        is_installed = any(project.installed for project in projects.values())
        notes = [" ".join(opened.notes)] if is_installed and opened.notes else list(opened.notes)
        context = Context(
            settings=settings,
            machine=machine,
            options=options,
            environments=environments,
            build_errors=dict(opened.failed),
            sides=sides,
            probe_script=_stage_probe(folder),
            driver=gpu.link_driver(folder / "driver") if needs_driver else None,
            secrets=heartbeat.secrets,
            progress=progress,
            raise_if_cancelled=heartbeat.raise_if_cancelled,
            expect_seconds=heartbeat.expect_seconds,
            notes=notes,
            run_id=run_id,
            subject=heartbeat.secrets.mask(_subject(case, builds)),
        )
        with closing(context):
            context.notes += _warnings(context)
            yield context


def _with_cuda_libraries(environment: Environment) -> Environment:
    """Add NVIDIA's libraries to the facts, in the versions that are installed beside torch."""
    facts, versions = environment.facts, pins(environment.lock)
    packages = cuda_packages(facts.libraries.get("cuda"), versions)
    libraries = facts.libraries | {name: versions[package] for name, package in packages.items()}
    return replace(environment, facts=replace(facts, libraries=libraries))


def _subject(case: Case, builds: Sequence[Build]) -> str:
    """Name what a job measures, with no command, path or setting."""
    name = "a program" if case.program and case.workload == COMMAND_NAME else case.workload
    versions = dict.fromkeys(build.version for build in builds if build.version)
    return f"{name} in torch {', '.join(versions)}" if versions else name


def _warnings(context: Context) -> Iterator[str]:
    withheld = {
        name
        for build in context.environments
        for name in dropped(context.variables_of(0, build, cold=False))
        if name not in context.sides[build].variables
    }
    if names := sorted(withheld):
        yield (
            f"Set here, but not passed on, though speed may depend on it: {', '.join(names)}. "
            f"To measure with it, give --env {names[0]}, or `env` in [tool.torchtrend]."
        )
    if unset := sorted({name for side in context.sides.values() for name in side.unset}):
        yield f"To be passed on, but not set here: {', '.join(unset)}."
    if context.threads > len(context.machine.cores):
        yield f"{context.threads} threads had to share {len(context.machine.cores)} cores."


def _stage_probe(folder: Path) -> Path:
    """Return the script that starts a probe, from a small `torchtrend` in the folder.

    So none of the host's packages leaks in.
    """
    package, core = folder / "torchtrend", Path(torchtrend.__file__).parent
    no_caches = shutil.ignore_patterns("*.json")  # bytecode stays: it may fit the build's Python
    shutil.copytree(Path(probe.__file__).parent, package / "worker" / "probe", ignore=no_caches)
    shutil.copytree(built_in_folder(), package / "workloads", ignore=no_caches)
    (package / "worker" / "__init__.py").touch()
    for name in ("__init__.py", "authoring.py", "loading.py"):
        shutil.copyfile(core / name, package / name)
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
    script = folder / "torchtrend_probe.py"
    script.write_text(ENTRY)
    return script
