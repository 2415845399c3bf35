"""With no environment, builds get what a project's files ask for."""

import socket

import pytest

from tests.support.index import make_wheel, tag_for
from tests.support.packages import (
    add_compiled,
    add_native_torch,
    add_real_setuptools,
    install,
    symbol_of,
)
from tests.support.product import Product
from tests.support.projects import commit, snapshot, write_project
from tests.worker.environments.test_installed import versions_of

pytestmark = pytest.mark.slow


@pytest.fixture
def outcome(run_in, tmp_path):
    def outcome(files, modules, *builds):
        return run_in(write_project(tmp_path / "app", files), versions_of(*modules), *builds)

    return outcome


def test_setup_py_is_read_in_the_sandbox(index, outcome, tmp_path):
    index.add_torch("2.8.0")
    add_real_setuptools(index)
    for name in ("six", "plots", "unused"):
        index.add(name, "1.0")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        setup = f"""
            import contextlib, setuptools, socket, torch
            open("../victim", "w").write("lost")
            with contextlib.suppress(OSError):
                socket.create_connection({listener.getsockname()}, 1)
            extras = {{"x": ["plots"], "y": ["unused"]}}
            setuptools.setup(name="app", install_requires=["s" + "ix"], extras_require=extras)
        """
        write_project(tmp_path, {"victim": "kept"})
        files = {"setup.py": setup, "requirements.txt": "-e .[x]"}
        before = snapshot(write_project(tmp_path / "app", files))
        result = outcome({}, ["six", "plots"], "2.8.0")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert result.printed == {"2.8.0": "1.0 1.0"}
    assert result.notes == ["The packages came from setup.py, requirements.txt."]
    assert (tmp_path / "victim").read_text() == "kept" and snapshot(tmp_path / "app") == before
    assert not [path for path in index.requests if "unused" in path]


def test_a_setup_py_that_fails_is_named(index, outcome):
    index.add_torch("2.8.0")
    add_real_setuptools(index)
    files = {"setup.py": "raise SystemExit('Needs nvcc')", "requirements.txt": "numpy<2"}
    result = outcome(files, ["numpy"], "2.8.0")
    assert result.printed == {"2.8.0": "1.26.4"}
    assert result.notes[1].endswith("setup.py cannot be read. Needs nvcc")


def test_packages_come_from_git_paths_and_urls_and_never_from_a_namesake(index, outcome, tmp_path):
    index.add_torch("2.8.0")
    add_real_setuptools(index)
    index.add("six", "1.0", requires=["forked"])
    for name in ("forked", "sibling", "bundled"):
        index.add(name, "9.0")
    index.add("linked", "4.0", folder="elsewhere")

    def tree(name, version, needs=""):
        table = f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = [{needs}]'
        return {"pyproject.toml": table, f"{name}.py": f"__version__ = '{version}'"}

    (fork := tmp_path / "fork").mkdir()
    commit(fork, "pinned", tree("forked", "1.5", '"six"'))
    commit(fork, "a/pinned", tree("forked", "1.6"))
    write_project(tmp_path / "sibling", tree("sibling", "2.0"))
    name, content = make_wheel(
        "bundled", "3.0", "py3-none-any", [], {"bundled.py": "__version__ = 3"}
    )
    (tmp_path / name).write_bytes(content)
    url = index.url(f"elsewhere/files/{index.wheels[-1].filename}")
    files = {
        "requirements.txt": f"git+file://{fork}@pinned\n-e ../sibling\n../{name}\nlinked @ {url}"
    }
    modules = ["forked", "six", "sibling", "bundled", "linked"]

    assert outcome(files, modules, "2.8.0").printed == {"2.8.0": "1.5 1.0 2.0 3 4.0"}
    write_project(tmp_path / "sibling", {"sibling.py": "__version__ = 'edited'"})
    assert outcome({}, ["sibling"], "2.8.0").printed == {"2.8.0": "edited"}
    gone = outcome({"requirements.txt": f"git+file://{fork}@gone"}, [], "2.8.0").printed["2.8.0"]
    assert "cannot be fetched at gone" in gone


def test_a_pin_gives_way_only_where_it_must_and_the_report_says_so(index, outcome):
    index.add_torch("2.8.0", requires=["sympy"])
    index.add_torch("2.9.0", requires=["sympy>=2"])
    for version in ("1.0", "2.0", "3.0"):
        index.add("sympy", version)
        index.add("tqdm", version)
        index.add("scipy", version, tag=tag_for("3.8") if version == "1.0" else "py3-none-any")
    index.add("kernels", "0.1")
    index.add("kernels", "1.0", requires=["torch==2.8.0"])
    index.add("kernels", "2.0", requires=["torch==2.9.0"])
    files = {
        "requirements.txt": "-c limits.txt\nsympy<2\ntqdm\nscipy==1.0\nkernels==1.0",
        "limits.txt": "tqdm<3",
        "pyproject.toml": '[project]\nrequires-python = "<3.8"',
    }
    result = outcome(files, ["sympy", "tqdm", "scipy", "kernels"], "2.8.0", "2.9.0")
    assert result.printed == {"2.8.0": "1.0 2.0 2.0 1.0", "2.9.0": "3.0 2.0 2.0 2.0"}
    assert result.notes[2].startswith(
        "2.9.0 departs from the project's pins: kernels 2.0 in place of 1.0, "
        "scipy 2.0 in place of 1.0, sympy 3.0 in place of <2, Python 3."
    )


def test_tied_packages_never_fall_back_on_a_release_that_pins_no_torch(index, outcome):
    index.add_torch("2.8.0", "2.9.0", "2.12.0")
    for version, needs in ("2.8.0", ["torch==2.8.0"]), ("2.11.0", []):
        index.add("torchaudio", version, requires=needs)
    for version in ("0.7.0", "0.8.0", "0.12.0"):
        index.add("torchcodec", version)
    index.add("speech", "1.0", requires=["torchaudio", "torchcodec"])
    builds = "2.8.0", "2.9.0", "2.12.0"
    assert outcome(
        {"requirements.txt": "speech"}, ["torchaudio", "torchcodec"], *builds
    ).printed == {
        "2.8.0": "2.8.0 0.7.0",
        "2.9.0": "torchaudio has no wheel for 2.9.0.",
        "2.12.0": "2.11.0 0.12.0",
    }


def test_a_compiled_package_with_no_release_for_a_build_is_the_answer(index, outcome):
    add_native_torch(index, "2.8.0", "2.9.0")
    add_compiled(index, "flash-attn", "1.0", "2.8.0")
    result = outcome({"requirements.txt": "flash-attn==1.0"}, ["flash_attn"], "2.8.0", "2.9.0")
    assert result.printed == {"2.8.0": "1.0", "2.9.0": "flash-attn has no wheel for 2.9.0."}
    add_compiled(index, "stale", "1.0", "2.1.0")
    index.add("tools", "1.0", requires=["stale"])
    result = outcome({"requirements.txt": "tools"}, ["tools"], "2.8.0", "2.9.0")
    assert set(result.printed.values()) == {"1.0"}
    assert "stale was compiled for none of these builds." in result.notes


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("import torch", "fast-ops has no wheel for 2.8.0."),
        ("print('cairo not found'); raise OSError('failed')", "Its build says: cairo not found"),
    ],
)
def test_sources_that_cannot_be_built_are_named(index, outcome, backend, reason):
    index.add_torch("2.8.0")
    index.add_sources("fast-ops", "1.0", backend)
    assert outcome({"requirements.txt": "fast-ops"}, [], "2.8.0").printed["2.8.0"].endswith(reason)


def test_a_locked_version_without_a_wheel_moves_to_the_next(index, outcome):
    index.add_torch("2.8.0")
    for version in ("1.0", "2.0", "3.0"):
        index.add("scipy", version, tag=tag_for("3.8") if version == "1.0" else "py3-none-any")
    files = {
        "requirements.txt": "scipy",
        "pdm.lock": '[[package]]\nname = "scipy"\nversion = "1.0"',
    }
    assert outcome(files, ["scipy"], "2.8.0").printed == {"2.8.0": "2.0"}


def test_a_subfolder_gets_the_packages_of_its_repository(index, run_in, tmp_path):
    index.add_torch("2.8.0")
    add_real_setuptools(index)
    index.add("six", "1.0")
    table = '[project]\nname = "acme"\nversion = "1"\ndependencies = ["six"]'
    (top := tmp_path / "acme").mkdir()
    commit(
        top, "main", {"pyproject.toml": table, "acme.py": "__version__ = 3", "examples/a.py": ""}
    )
    result = run_in(top / "examples", versions_of("acme", "six"), "2.8.0")
    assert result.printed == {"2.8.0": "3 1.0"}
    assert result.notes == ["The packages came from ../pyproject.toml."]
    install(index, top / ".venv", "torch")
    assert run_in(top / "examples", "", "2.8.0").notes == [f"The packages came from {top}/.venv."]


EXTENSION = {
    "setup.py": """
        import setuptools, torch
        options = {"libraries": ["c10"], "library_dirs": [torch.LIBRARY_FOLDER]}
        options["define_macros"] = [("OF", torch.SYMBOL)]
        ops = setuptools.Extension("acme._ops", ["ops.c"], **options)
        setuptools.setup(name="acme", packages=["acme"], ext_modules=[ops])
    """,
    "ops.c": "int OF(void); int call(void) { return OF(); }",
    "acme/__init__.py": """
        import ctypes, pathlib, torch
        (library,) = pathlib.Path(__file__).parent.glob("_ops*.so")
        assert ctypes.CDLL(library).call() == int(torch.__version__.split(".")[1])
    """,
}


@pytest.mark.parametrize("installed", [None, "--editable=", ""])
def test_the_projects_extension_is_built_once_for_each_build(index, tmp_path, installed):
    add_native_torch(index, "2.8.0", "2.9.0")
    add_real_setuptools(index)
    project = write_project(tmp_path / "app", EXTENSION | {"bin/run.py": "import acme"})
    if installed is not None:
        install(index, project / ".venv", "torch==2.8.0", "setuptools")
        install(index, project / ".venv", "--no-build-isolation", f"{installed}{project}")
    before, product = snapshot(project), Product(tmp_path, index.variables(tmp_path))

    def compare():
        arguments = "2.8.0", "2.9.0", "--budget", "1", "--no-results", "--project", project
        return product.compare(*arguments, "--", "python", "bin/run.py")

    assert not compare()["program"]["error"]
    wheels = snapshot(tmp_path / "envs/built")
    assert len([path for path in wheels if path.suffix == ".whl"]) == 2
    assert snapshot(project) == before
    if installed is None:
        assert not compare()["program"]["error"] and snapshot(tmp_path / "envs/built") == wheels
        only_old = f"\n#define {symbol_of('2.9.0')} 1 +\nint OF(void);"
        write_project(project, {"ops.c": EXTENSION["ops.c"] + only_old})
        result = compare()
        assert result.report["decision"]["answer"] == "unknown"
        assert "app cannot be built for torch 2.9.0." in result.output


def test_a_package_with_no_wheel_is_in_the_decision(index, tmp_path):
    add_native_torch(index, "2.8.0", "2.9.0")
    add_compiled(index, "flash-attn", "1.0", "2.8.0")
    write_project(tmp_path, {"requirements.txt": "flash-attn", "a.py": "import flash_attn"})
    report = (
        Product(tmp_path, index.variables(tmp_path)).compare("2.8.0", "2.9.0", "--", "a.py").report
    )
    assert report["decision"]["answer"] == "unknown"
    assert report["decision"]["sentence"].endswith("flash-attn has no wheel for 2.9.0.")
