"""Gathers the wheels that gpu_check.py needs on a host with no network.

python benchmarks/gpu_wheels.py [--python 3.12] [--machine x86_64] [--wheels FOLDER]

They are the product's dependencies in the versions of requirements.lock. Run it with any pip.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 60 * 2**20
# The host has its own NumPy, and the check uses SQLite and builds no environment.
LEFT_OUT = {"numpy", "psycopg", "uv"}
GLIBC = ("2_28", "2_27", "2_26", "2_24", "2_17")  # pip takes only the very tags that it is given


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on the GPU host")
    parser.add_argument("--machine", default="x86_64", help="what `uname -m` prints there")
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/wheels")
    asked = parser.parse_args()
    if any(asked.wheels.glob("*.whl")):
        parser.error(f"{asked.wheels} already holds wheels. Empty it, or name another folder.")
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    tags = [*(f"manylinux_{version}" for version in GLIBC), "manylinux2014"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--platform={tag}_{asked.machine}" for tag in tags]
    # pip reads 3.11 as 3.11.0, for which some of the locked versions are too new.
    python = asked.python if asked.python.count(".") > 1 else f"{asked.python}.99"
    command += [f"--python-version={python}", f"--dest={asked.wheels}"]
    command += [f"--constraint={ROOT / 'requirements.lock'}"]
    command += [need for need in needs if re.split(r"[^\w-]", need)[0] not in LEFT_OUT]
    if failed := subprocess.run(command).returncode:
        return failed
    sizes = [wheel.stat().st_size for wheel in asked.wheels.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 2**20:.1f} MiB, in {asked.wheels}")
    if sum(sizes) > MOST_BYTES:
        print(f"That is more than the {MOST_BYTES // 2**20} MiB allowed.", file=sys.stderr)
    return int(sum(sizes) > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
