import subprocess

import pytest

from tests.support.index import TORCH_SOURCE
from torchtrend.model.builds import Build
from torchtrend.worker.environments.building import describe_progress
from torchtrend.worker.environments.requirements import pins

PRIVATE = {"login": ("ann@team.test", "s3cret/p@ss"), "form": "html"}


def test_an_environment_is_locked_compiled_and_described(index, opened, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2001-01-01")
    index.add_torch("2.8.0", requires=["triton==3.4.0"])
    index.add("triton", "3.4.0")
    lines = []
    environment = opened("2.8.0", progress=lines.append).ready["2.8.0"]

    assert list(environment.python.parents[1].glob("lib/*/site-packages/numpy/__pycache__/*.pyc"))
    command = [environment.python, "-c", "import torch; print(torch.__version__)"]
    assert subprocess.check_output(command, text=True) == "2.8.0\n"
    assert list(pins(environment.lock)) == ["numpy", "setuptools", "torch", "triton"]
    assert environment.lock.count("--hash=sha256:") == 4
    assert len(environment.facts.git) == 40
    assert environment.facts.libraries == {
        "cuda": "12.6",
        "cudnn": "9.5.1",
        "mkl": "2024.2",
        "onednn": "3.7.1",
        "triton": "3.4.0",
        "numpy": "2.3.0",
    }
    assert {"2.8.0: resolving packages", "2.8.0: importing torch"} <= set(lines)


def test_reuse_needs_no_index_and_starts_no_process(index, opened, monkeypatch):
    index.add_torch("2.7.1", "2.8.0")
    first = opened("2.7.1", "2.8.0").ready["2.8.0"]
    index.requests.clear()
    monkeypatch.delattr(subprocess, "Popen")
    again = opened(Build("a", version="2.8.0"), Build("b", version="2.8.0"))
    assert again.ready == {"a": first, "b": first}
    assert index.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "setuptools"),
    [({}, "69.0.2"), ({"dates": False}, "69.5.1")],
    indirect=["index"],
    ids=["by date", "by caps"],
)
def test_an_old_release_gets_the_numpy_and_setuptools_of_its_day(index, opened, setuptools):
    index.add_torch("2.2.2", uploaded="2024-03-27")
    versions = pins(opened("2.2.2").ready["2.2.2"].lock)
    assert (versions["numpy"], versions["setuptools"]) == ("1.26.4", setuptools)


def test_caps_serve_where_a_mirrors_dates_are_not_those_of_the_releases(index, opened):
    index.add_torch("1.8.1", uploaded="2021-03-25")  # before every NumPy on this index
    versions = pins(opened("1.8.1").ready["1.8.1"].lock)
    assert (versions["numpy"], versions["setuptools"]) == ("1.26.4", "59.5.0")


@pytest.mark.parametrize("index", [PRIVATE], indirect=True)
def test_a_private_indexs_login_is_written_nowhere(index, opened, settings):
    index.add_torch("2.8.0")
    index.add_torch("2.9.0", requires=["missing"])
    lines = []
    result = opened("2.8.0", "2.9.0", "2.9.5", progress=lines.append)
    assert list(result.ready) == ["2.8.0"]
    assert "missing" in result.failed["2.9.0"]
    assert "s3cret" not in repr(result) + "".join(lines)
    files = [path for path in settings.envs.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


@pytest.mark.slow
@pytest.mark.parametrize("index", [PRIVATE], indirect=True)
def test_a_variant_and_its_companions_come_from_its_index_and_the_rest_do_not(index, opened):
    nightly = "2.17.0.dev20261220+cpu"
    index.add_torch("2.8.0", nightly)
    index.add_torch("2.8.0+cpu", requires=["pytorch-triton==3.4.0"])
    index.add("pytorch-triton", "3.4.0")
    index.add("pytorch-triton", "3.4.0", folder="whl/cpu", files={"genuine.py": ""})
    index.add("numpy", "1.24.1", folder="whl/cpu")
    result = opened("2.8.0+cpu", nightly)
    assert [each.facts.version for each in result.ready.values()] == ["2.8.0+cpu", nightly]
    variant = result.ready["2.8.0+cpu"]
    assert pins(variant.lock)["numpy"] == "2.3.0"
    assert list(variant.python.parents[1].glob("lib/*/site-packages/genuine.py"))


@pytest.mark.slow
def test_builds_that_cannot_be_had_say_why_and_the_others_go_on(index, opened):
    index.add_torch("2.8.0")
    index.add_torch("2.9.0", tag="cp311-cp311-win_amd64")
    index.add_torch("2.10.0", claimed_bytes=10**15)
    index.add_torch("2.11.0", source="raise OSError('libcudnn.so.9 is missing')")
    index.add_torch("2.12.0", source=TORCH_SOURCE.format(version="2.8.0", git=""))
    lost = Build("latest", problem="The index is down.")
    result = opened("2.8.1", "2.9.0", "2.10.0", "2.11.0", "2.12.0", lost, "2.8.0")
    assert list(result.ready) == ["2.8.0"]
    assert "does not exist" in result.failed["2.8.1"]
    assert "Nearest: 2.8.0, 2.10.0" in result.failed["2.8.1"]
    assert "has no wheel for" in result.failed["2.9.0"]
    assert "does not fit the disk: it needs about 8.0 PB" in result.failed["2.10.0"]
    assert "libcudnn.so.9 is missing" in result.failed["2.11.0"]
    assert "imports torch 2.8.0" in result.failed["2.12.0"]
    assert result.failed["latest"] == "The index is down."


@pytest.mark.parametrize("version", ["2.8.0 --no-deps", "2.8.0\nrequests", "latest", "../2.8.0"])
def test_only_an_exact_version_reaches_the_installer(index, opened, version):
    assert list(opened(Build("x", version=version)).failed) == ["x"]
    assert index.requests == []


def test_a_folder_that_cannot_be_written_is_named(index, opened, tmp_path):
    index.add_torch("2.8.0")
    (tmp_path / "file").touch()
    assert "set TORCHTREND_ENVS" in opened("2.8.0", envs=tmp_path / "file").failed["2.8.0"]


def test_progress_names_the_largest_download_that_is_left():
    log = "Downloading numpy (16.1MiB)\nDownloading torch (846.0MiB)\n"
    assert describe_progress(log) == "downloading torch (846 MiB) and 1 more"
    assert describe_progress(log + " Downloaded torch\n") == "downloading numpy (16.1 MiB)"
    assert describe_progress(log + "Installed 2 packages in 21ms\n") == "compiling bytecode"
