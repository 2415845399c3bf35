"""Write a case as one Python program that needs no torchtrend."""

from collections import defaultdict
from collections.abc import Sequence

from torchtrend.catalog.isolated_calls import run_isolated
from torchtrend.model.cases import Case
from torchtrend.model.options import Options

PROGRAM = """\
from __future__ import annotations

{code}


def time_the_case():
    import random
    import resource
    import statistics
    import time

    import torch

    def peak_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before = peak_mib()
    torch.set_num_threads({threads})
    random.seed(0)
    torch.manual_seed(0)
    call = {call}

    def seconds(calls):{sync_in_function}
        start = time.perf_counter()
        for _ in range(calls):
            call(){sync_in_function}
        return (time.perf_counter() - start) / calls

    start = time.perf_counter()
    result = call(){sync}
    first = time.perf_counter() - start
    print("result:", result)
    calls, early = max(1, int(0.02 / min(seconds(1), seconds(1)))), peak_mib()
    blocks = [seconds(calls) * 1e3 for _ in range(15)]
    print(f"first call: {{first * 1e3:.4g}} ms")
    print(f"over {{15 * calls}} more calls: from {{blocks[0]:.4g}} to {{blocks[-1]:.4g}} ms each")
    print(f"peak: {{early - before:.0f}} MiB by call 3, {{peak_mib() - before:.0f}} in the end")
    print(f"torch {{torch.__version__}}: {{statistics.median(blocks):.4g}} ms a call")


if __name__ == "__main__":
    time_the_case()
"""


def reproducers(cases: Sequence[Case], options: Options) -> dict[str, str]:
    """Return programs by case name. A case whose file can no longer be imported is left out."""
    names_by_source = defaultdict(list)
    for case in (case for case in cases if not case.program):
        names_by_source[case.source].append(case.workload)
    results = run_isolated("excerpts", names_by_source)[0] if names_by_source else []
    excerpts = {name: excerpt for result in results for name, excerpt in result.items()}
    return {
        case.name: _program(case, options, *excerpts[case.workload])
        for case in cases
        if case.workload in excerpts
    }


def _program(case: Case, options: Options, code: str, function: str) -> str:
    arguments = [repr(options.device_type), *(f"{k}={v!r}" for k, v in case.params.items())]
    variant = "" if case.variant is None else f"[{case.variant!r}]"
    on_cuda = options.device_type == "cuda"
    return PROGRAM.format(
        code=code,
        threads=options.threads,
        call=f"{function}({', '.join(arguments)}){variant}",
        sync="\n    torch.cuda.synchronize()" if on_cuda else "",
        sync_in_function="\n        torch.cuda.synchronize()" if on_cuda else "",
    )
