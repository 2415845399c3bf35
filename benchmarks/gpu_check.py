"""On a GPU host with only Python, torch, NumPy and pytest: the CUDA tests, then the forum suite.

python benchmarks/gpu_check.py [--device cpu]

Nothing is installed or downloaded. `--device cpu` tries this script itself on a host with no card.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
AGREEMENT, ABOVE_SECONDS = 0.03, 50e-6  # with do_bench
COLUMNS = ("wall ms", "host ms", "device ms", "do_bench ms", "ratio", "syncs")


def link_package(folder: Path) -> None:
    (folder / "torchtrend").mkdir()
    for path in [*(ROOT / "core").glob("*.py"), ROOT / "worker", ROOT / "workloads"]:
        (folder / "torchtrend" / path.name).symlink_to(path)


def forum_setups(device: str) -> Iterator[dict[str, Any]]:
    from torchtrend.loading import load

    for file in sorted((ROOT / "workloads/forum").glob("[!_]*.py")):
        source = f"torchtrend.workloads.forum.{file.stem}"
        for found in load(source):
            for params in found.params[device]:
                yield {"source": source, "workload": found.name, "params": params}


def time_forum(device: str) -> int:
    """Prints a row for each case, and returns how many failed."""
    from torchtrend.worker.probe.commands import Commands

    probe, failed, ratios = Commands(device, threads=1), 0, []
    print(f"\n{'case':72}" + "".join(f"{column:>12}" for column in COLUMNS))
    for setup in forum_setups(device):
        values = ",".join(f"{name}={value}" for name, value in setup["params"].items())
        rows = {}
        for variant in probe.first_pass(setup, None, False)["variants"]:
            try:
                rows[variant] = time_case(probe, setup, variant)
            except Exception as error:
                print(f"{setup['workload']}.{variant}[{values}] failed: {error}")
                failed += 1
            probe.clear()
        for variant, (wall, host, ours, theirs, syncs) in rows.items():
            ratio = ours / theirs if ours and theirs else None
            ratios += [ratio] if ratio and theirs > ABOVE_SECONDS else []
            millis = [seconds and seconds * 1e3 for seconds in (wall, host, ours, theirs)]
            cells = ["-" if cell is None else f"{cell:.4g}" for cell in (*millis, ratio, syncs)]
            name = f"{setup['workload']}.{variant}[{values}]"
            print(f"{name:72}" + "".join(f"{cell:>12}" for cell in cells), flush=True)
    within = sum(abs(ratio - 1) <= AGREEMENT for ratio in ratios)
    print(f"\nWithin {AGREEMENT:.0%} of do_bench: {within} of {len(ratios)} cases over 50 µs")
    return failed


def time_case(probe: Any, setup: dict[str, Any], variant: str) -> tuple[Any, ...]:
    probe.first_pass(setup, variant, False)
    syncs = probe.syncs(variant)
    calls = max(1, int(0.002 / probe.warm_up(variant, 0.05)))
    blocks = [probe.block(variant, calls, 0) for _ in range(3)]
    wall, host = (statistics.median(b[key] for b in blocks) for key in ("seconds", "host_seconds"))
    if syncs is None:
        return wall, None, None, None, None
    ours = probe.device_time(variant, 9 if wall < 0.1 else 2)["seconds"]
    with probe.stage.turn(variant) as call:
        return wall, host, ours, do_bench(call), sum(sync["count"] for sync in syncs)


def do_bench(call: Callable[[], object]) -> float | None:
    try:
        from triton import testing
    except ImportError:
        return None
    return float(testing.do_bench(call, return_mode="median")) / 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        return print(f"torch {torch.__version__} finds no CUDA device.", file=sys.stderr) or 3
    where = torch.cuda.get_device_name() if device == "cuda" else device
    print(f"torch {torch.__version__} on {where}")
    with tempfile.TemporaryDirectory() as folder:
        link_package(Path(folder))
        sys.path.insert(0, folder)
        flags = ["-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider"]
        command = [sys.executable, "-m", "pytest", *flags, str(ROOT / "tests/cuda")]
        tests = subprocess.run(command, cwd=folder)  # -m puts that folder first on the path
        return int(bool(time_forum(device) or tests.returncode))


if __name__ == "__main__":
    sys.exit(main())
