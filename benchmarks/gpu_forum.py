"""The forum suite in one process, with our device times beside Triton's `do_bench`.

gpu_check.py runs this with a device and a file, to which it adds a line of JSON for each case.
"""

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torchtrend.loading import load
from torchtrend.worker.probe.commands import Commands

FORUM = Path(__file__).resolve().parents[1] / "workloads/forum"


def setups(device: str) -> Iterator[dict[str, Any]]:
    for file in sorted(FORUM.glob("[!_]*.py")):
        source = f"torchtrend.workloads.forum.{file.stem}"
        for workload in load(source):
            for params in workload.params[device]:
                yield {"source": source, "workload": workload.name, "params": params}


def time_case(probe: Commands, setup: dict[str, Any], variant: str) -> dict[str, Any]:
    probe.first_pass(setup, variant, False)
    calls = max(1, int(0.002 / probe.warm_up(variant, 0.05)))
    blocks = probe.blocks(variant, calls, 0, 3)
    row = {key: statistics.median(b[key] for b in blocks) for key in ("seconds", "host_seconds")}
    if probe.stage.device == "cuda":
        timed = probe.device_time(variant, 9 if row["seconds"] < 0.1 else 2)
        row |= {"device_seconds": timed["seconds"], "ahead": timed["ahead"]}
        with probe.stage.turn(variant) as call:
            row["do_bench_seconds"] = do_bench(call)
        row |= probe.on_device(variant)
    return row


def do_bench(call: Callable[[], object]) -> float | None:
    try:
        from triton import testing
    except ImportError:
        return None
    return float(testing.do_bench(call, return_mode="median")) / 1e3


def main(device: str, file: str) -> None:
    probe = Commands(device, threads=1)
    for setup in setups(device):
        values = ",".join(f"{name}={value}" for name, value in setup["params"].items())
        for variant in probe.first_pass(setup, None, False)["variants"]:
            try:
                row = time_case(probe, setup, variant)
            except Exception as error:
                row = {"error": str(error)}
            probe.clear()
            name = f"{setup['workload']}.{variant}[{values}]"
            with Path(file).open("a") as lines:
                print(json.dumps({"case": name, **row}), file=lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
