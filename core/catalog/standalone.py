"""A case as one Python program that needs no torchtrend."""

from collections import defaultdict
from collections.abc import Sequence

from torchtrend.catalog import isolation
from torchtrend.catalog.listing import file_of
from torchtrend.model.cases import Case
from torchtrend.model.options import Options

PROGRAM = """\
from __future__ import annotations

{code}


def time_the_case():
    import random
    import statistics
    import time

    import torch

    torch.set_num_threads({threads})
    random.seed(0)
    torch.manual_seed(0)
    call = {call}

    def seconds(calls):{drain}
        start = time.perf_counter()
        for _ in range(calls):
            call(){drain}
        return (time.perf_counter() - start) / calls

    print("result:", call())
    calls = max(1, int(0.02 / min(seconds(1), seconds(1))))
    median = statistics.median(seconds(calls) for _ in range(15))
    print(f"torch {{torch.__version__}}: {{median * 1e3:.4g}} ms a call")


if __name__ == "__main__":
    time_the_case()
"""


def reproducers(cases: Sequence[Case], options: Options) -> dict[str, str]:
    """By case name. A case whose file can no longer be imported is left out."""
    wanted = defaultdict(list)
    for case in cases:
        wanted[case.source].append(case.workload)
    requests = [(*file_of(source), names) for source, names in wanted.items()]
    answers = isolation.ask("excerpts", requests) if requests else []
    found = {name: excerpt for answer in answers for name, excerpt in answer.items()}
    return {c.name: _program(c, found[c.workload], options) for c in cases if c.workload in found}


def _program(case: Case, excerpt: Sequence[str], options: Options) -> str:
    code, function = excerpt
    arguments = [repr(options.device_type), *(f"{k}={v!r}" for k, v in case.params.items())]
    variant = "" if case.variant is None else f"[{case.variant!r}]"
    return PROGRAM.format(
        code=code,
        threads=options.threads,
        call=f"{function}({', '.join(arguments)}){variant}",
        drain="\n        torch.cuda.synchronize()" * (options.device_type == "cuda"),
    )
