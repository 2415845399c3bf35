"""Builds start from the environment in which a project runs today."""

import pytest

from tests.support.index import tag_for
from tests.support.packages import add_compiled, add_native_torch, add_real_setuptools, install
from tests.support.product import Product, add_scripted_torch
from tests.support.projects import commit, snapshot, write_project

pytestmark = pytest.mark.slow


def versions_of(*modules):
    return f"print(*(__import__(name).__version__ for name in {modules}))"


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "app", {"requirements.txt": "never-read"})


def test_only_torch_and_what_is_tied_to_it_change(index, project, run_in):
    index.add_torch("2.8.0", requires=["sympy>=1", "filelock", "nvidia-cublas-cu12==12.1"])
    index.add_torch("2.9.0", requires=["sympy>=2", "filelock", "nvidia-cudnn-cu12==9"])
    for name, version in ("cublas-cu12", "12.1"), ("cudnn-cu12", "9"), ("dali", "1"):
        index.add(f"nvidia-{name}", version, files={f"nvidia/{name[:4]}/a.txt": ""})
    for name in ("sympy", "filelock", "private"):
        index.add(name, "1.0")
    index.add("trainer", "1.0", requires=["torch<2.9"])
    index.add("torchvision", "0.23.0", requires=["torch==2.8.0"])
    install(index, project / ".venv", "trainer", "torchvision", "private", "nvidia-dali")
    for name in ("sympy", "filelock", "private", "trainer"):
        index.add(name, "2.0")
    index.add("torchvision", "0.24.0", requires=["torch==2.9.0"])
    index.requests.clear()
    before = snapshot(project)

    code = versions_of("torch", "torchvision", "sympy", "filelock", "private", "trainer")
    code = f"import nvidia, os; print(sorted(os.listdir(*nvidia.__path__)), end=' '); {code}"
    result = run_in(project, code, "current", "2.8.0", "2.9.0")

    assert result.printed == {
        "current": "['cubl', 'dali'] 2.8.0 0.23.0 1.0 1.0 1.0 1.0",
        "2.8.0": "['cubl', 'dali'] 2.8.0 0.23.0 1.0 1.0 1.0 1.0",
        "2.9.0": "['cudn', 'dali'] 2.9.0 0.24.0 2.0 1.0 1.0 1.0",
    }
    assert result.notes == [
        "The packages came from .venv.",
        "For 2.9.0, these had to move: sympy from 1.0 to 2.0, torchvision from 0.23.0 to 0.24.0.",
        "These stayed in 2.9.0, though they ask for other versions: trainer (torch<2.9).",
    ]
    assert snapshot(project) == before
    assert not [path for path in index.requests if "private" in path]
    index.requests.clear()
    assert run_in(project, code, "current", "2.8.0", "2.9.0") == result
    assert not index.requests


def test_a_package_is_added_to_every_build_and_not_to_the_environment(index, project, run_in):
    index.add_torch("2.8.0", "2.9.0")
    index.add("six", "1.0", files={"google/cloud/a/__init__.py": ""})
    index.add("triton", "0.5")
    before = snapshot(install(index, project / ".venv", "torch==2.8.0", "six", "triton"))
    index.add("six", "2.0")
    index.add("plots", "3.0", requires=["six"], files={"google/cloud/b/__init__.py": ""})
    code = f"import google.cloud.a, google.cloud.b; {versions_of('plots', 'six', 'triton')}"
    result = run_in(project, code, "current", "2.9.0", packages=["plots"])
    assert set(result.printed.values()) == {"3.0 1.0 0.5"}
    assert "For current, these were added: plots 3.0." in result.notes
    assert snapshot(project / ".venv") == before


def test_a_compiled_package_follows_torch_by_what_loads(index, project, run_in):
    add_native_torch(index, "2.8.0", "2.9.0", "2.10.0")
    add_compiled(index, "flash-attn", "1.0", "2.8.0")
    install(index, project / ".venv", "torch==2.8.0", "flash-attn")
    add_compiled(index, "flash-attn", "2.0", "2.9.0")
    add_compiled(index, "flash-attn", "3.0", "2.11.0")
    code = f"try: {versions_of('flash_attn')}\nexcept Exception: print('went on without')"
    result = run_in(project, code, "current", "2.9.0", "2.10.0")
    assert result.printed == {
        "current": "1.0",
        "2.9.0": "2.0",
        "2.10.0": "flash_attn.NoWheel: flash-attn has no wheel for 2.10.0",
    }
    assert "flash-attn has no wheel for 2.10.0, so it was left out." in result.notes


@pytest.mark.parametrize("sources", ["", "-f ."])
def test_a_strangers_package_never_follows_in_place_of_a_private_one(
    index, project, run_in, sources
):
    write_project(project, {"requirements.txt": sources})
    index.add_torch("2.8.0", "2.9.0")
    index.add("acme", "1.0", requires=["torch==2.8.0"])
    install(index, project / ".venv", "acme")
    index.wheels.pop()
    index.add("acme", "9.0")
    printed = run_in(project, versions_of("acme"), "2.9.0").printed
    assert printed["2.9.0"].endswith("acme has no wheel for 2.9.0")


def test_a_package_that_is_broken_today_is_left_alone(index, project, run_in):
    add_native_torch(index, "2.8.0", "2.9.0")
    add_compiled(index, "stale", "1.0", "2.1.0")
    install(index, project / ".venv", "torch==2.8.0", "stale")
    result = run_in(project, "try: import stale\nexcept OSError: print('without')", "2.9.0")
    assert (result.printed, result.notes[1:]) == ({"2.9.0": "without"}, [])


def test_a_torch_for_other_pythons_is_named(index, project, run_in):
    index.add_torch("2.8.0")
    install(index, project / ".venv", "torch")
    index.add_torch("2.9.0", tag=tag_for("3.29"))
    assert "which the installed environment has" in run_in(project, "", "2.9.0").printed["2.9.0"]


def test_the_files_are_read_if_they_are_named_or_the_environment_has_no_torch(
    index, project, run_in
):
    index.add_torch("2.8.0")
    index.add("never-read", "1.0")
    code, file = versions_of("never_read"), str(project / "requirements.txt")
    install(index, project / ".venv", "numpy")
    assert run_in(project, code, "2.8.0").printed == {"2.8.0": "1.0"}
    install(index, project / ".venv", "torch")
    assert run_in(project, code, "2.8.0", packages_from=file).printed == {"2.8.0": "1.0"}


def test_current_is_compared_with_editable_and_git_installs_and_their_scripts(index, tmp_path):
    add_scripted_torch(index, "2.8.0", "2.9.0")
    add_real_setuptools(index)
    setup = "import setuptools\nsetuptools.setup(name={0!r}, py_modules=[{0!r}], {1})"
    scripts = "entry_points={'console_scripts': ['fit=tools:fit']}"
    tools = """
        import forked, torch
        def fit():
            for _ in range(14):
                torch.optimizer_step()
    """
    write_project(
        tmp_path / "tools", {"setup.py": setup.format("tools", scripts), "tools.py": tools}
    )
    (fork := tmp_path / "fork").mkdir()
    commit(fork, "main", {"setup.py": setup.format("forked", ""), "forked.py": ""})
    packages = "torch==2.8.0", f"git+file://{fork}", f"--editable={tmp_path / 'tools'}"
    before = snapshot(environment := install(index, tmp_path / "train", *packages))
    (tmp_path / "app").mkdir()
    product = Product(tmp_path / "app", index.variables(tmp_path))

    refused = product.run("compare", "current", "latest", "--packages-from", fork, "--", "fit")
    assert refused.returncode == 2 and "is no Python that starts" in refused.stdout
    product.variables["VIRTUAL_ENV"] = str(environment)
    result = product.compare("current", "latest", "--budget", "1", "--", "fit")

    comparison = result["program"]
    assert (comparison["baseline"], comparison["candidate"]) == ("2.8.0", "2.9.0")
    assert not comparison["error"] and comparison["program"]["packages_from"] == str(environment)
    assert snapshot(environment) == before
