"""How long `torchtrend export` takes to write a run of 20,000 cases as HTML. The target is 10 s.

    python -m benchmarks.large_report

The runs are synthetic, and have samples. The baselines are a run of 2,000 cases, and CSV.
"""

import sys
import time
from statistics import median

from benchmarks import synthetic
from benchmarks.reading import empty_service
from tests.support.product import Product
from torchtrend.store.database import open_database

REPEATS = 3


def export_seconds(product: Product, run: int, file: str) -> float:
    start = time.monotonic()
    assert product.start("export", run, "--output", file).wait() == 0, product.log("export")
    return time.monotonic() - start


def main() -> None:
    with empty_service("sqlite") as (product, settings):
        product.command = [sys.executable, "-m", "torchtrend.cli"]  # so that imports count too
        database = open_database(settings)
        print(f"{'cases, synthetic':18}{'format':8}{'seconds':>8}{'MB':>8}")
        for copies in (1, 10):
            run = synthetic.add_large_run(database, copies)
            for ending in ("html", "csv"):
                file = settings.home / f"report.{ending}"
                seconds = median(export_seconds(product, run, str(file)) for _ in range(REPEATS))
                cases, megabytes = copies * len(synthetic.CASES), file.stat().st_size / 1e6
                print(f"{cases:<18,}{ending:8}{seconds:8.1f}{megabytes:8.1f}", flush=True)


if __name__ == "__main__":
    main()
