import shutil
import subprocess
import zipfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
FOLDERS = ["cli", "core", "dashboard", "migrations", "server", "worker", "workloads"]


def test_a_wheel_built_from_the_sdist_holds_every_source_file(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([find_uv_bin(), "build", "--quiet", "-o", tmp_path, source], check=True)
    packed = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    expected = {f"torchtrend/{str(file).removeprefix('core/')}" for file in files}
    assert {name for name in packed if ".dist-info" not in name} == expected
