"""The package as it is installed outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.support.history import WORKLOADS
from tests.support.product import write_workloads
from torchtrend.projects import syntax
from torchtrend.releases.index_config import default_index
from torchtrend.settings import Settings

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FOLDERS = ["cli", "core", "dashboard", "migrations", "server", "worker", "workloads"]
DEPENDENCIES = [
    Requirement(text)
    for text in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
]
# SQLAlchemy loads the one by name, and Dash serves the other's script.
NOT_IMPORTED = {"psycopg", "plotly"}
IN_ENVIRONMENTS = {"torch", "triton", "pytest"}  # imported only by what runs in those


def uv(*arguments):
    index = {"UV_DEFAULT_INDEX": default_index(Settings()).quoted_url}
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, env=os.environ | index)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, in a folder with a space in its name."""
    folder, no_caches = tmp_path_factory.mktemp("a clone"), shutil.ignore_patterns("__pycache__")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=no_caches)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-C", folder]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "-o", folder, source)
    return next(folder.glob("*.whl"))


def source_files(source):
    return {
        f"torchtrend/{str(path.relative_to(source)).removeprefix('core/')}"
        for name in FOLDERS
        for path in (source / name).rglob("*")
        if path.is_file()
    }


def test_the_wheel_holds_every_source_file(source, wheel):
    packed = zipfile.ZipFile(wheel).namelist()
    assert {name for name in packed if ".dist-info" not in name} == source_files(source)


@pytest.mark.thorough
def test_an_install_from_a_git_url_holds_the_same_and_does_the_main_job(source, product):
    """It borrows the tests' libraries, but not their links to the checkout."""
    uv("venv", "--python", sys.executable, venv := product.folder / "venv")
    uv("pip", "install", "--python", venv, "--no-deps", f"git+{source.as_uri()}")
    (site,) = venv.glob("lib/*/site-packages")
    files = (path for path in (site / "torchtrend").rglob("*") if path.is_file())
    assert {str(path.relative_to(site)) for path in files} == source_files(source)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    file = write_workloads(product.folder / "w.py", WORKLOADS)
    product.command = [venv / "bin" / "torchtrend"]
    flags = "-w", "rows[text==plain]", "--strict", "--html", "report.html"
    product.variables["TORCHTREND_WORKLOADS"] = str(file)
    assert product.start("compare", "2.9.1", "2.10.0", *flags).wait() == 1, product.log("compare")
    assert "aten::sort" in (product.folder / "report.html").read_text()


def test_what_is_imported_is_declared_and_what_is_declared_is_used():
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else node.names[0].name).split(".")[0]
        for name in FOLDERS
        for file in (ROOT / name).rglob("*.py")
        for node in ast.walk(syntax.parse(file.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    } - {*sys.stdlib_module_names, "torchtrend", *IN_ENVIRONMENTS}
    owners = packages_distributions()
    used = {canonicalize_name(min(owners[name], key=len)) for name in imported}
    # These come with Celery, pydantic, FastAPI and Flask, which say what versions of them fit.
    used -= {"kombu", "pydantic-core", "starlette", "werkzeug"}
    assert used | NOT_IMPORTED == {one.name for one in DEPENDENCIES}
    assert all(re.fullmatch(r">=[\d.]+", str(one.specifier)) for one in DEPENDENCIES)


@pytest.mark.thorough
def test_the_wheel_does_the_main_job_with_the_oldest_dependencies(
    wheel, product, postgres_url, redis_url, page
):
    venv, wanted = product.folder / "a venv", [str(wheel), *map(str, DEPENDENCIES)]
    uv("venv", "--python", sys.executable, venv)
    uv(
        "pip",
        "install",
        "--python",
        venv,
        "--resolution",
        "lowest-direct",
        "--only-binary",
        ":all:",
        *wanted,
    )
    found = distributions(path=[*map(str, venv.glob("lib/*/site-packages"))])
    versions = {canonicalize_name(one.name): Version(one.version) for one in found}
    bounds = {one.name: Version(str(one.specifier)[2:]) for one in DEPENDENCIES}
    untested = {name: versions[name] for name in bounds if versions[name] != bounds[name]}
    assert not untested or sys.version_info >= (3, 12)  # old ones have no wheels for a new Python
    write_workloads(product.folder / "team" / "w.py", WORKLOADS)
    product.command = [venv / "bin" / "torchtrend"]
    assert (
        product.start("compare", "2.9.1", "2.10.0", "-w", "rows", "--fail-on-regression").wait()
        == 1
    )
    assert "aten::sort" in product.log("compare")
    product.variables |= {
        "TORCHTREND_DATABASE_URL": postgres_url,
        "TORCHTREND_BROKER_URL": redis_url,
    }
    with product.serving() as server:
        server.post("/runs", builds=["2.8.0", "2.9.0"], workloads="mended")
        page.goto(f"{server.address}/regressions")
        page.locator("a[href^='/regressions/']", has_text="mended").click()
        expect(page.locator(".ytick", has_text="aten::mm")).to_be_visible()
        page.goto(f"{server.address}/api/v1/mails/1/html")
        expect(page.get_by_role("img")).to_be_visible()
        assert server.get("/runs/1")["comparisons"][0]["verdict"] == "slower"
    assert "Traceback" not in product.log("serve")
