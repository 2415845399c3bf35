"""The one-op reproducer, as a few lines of plain torch."""

from torchtrend.model.causes import OpCall
from torchtrend.model.options import Options

PROGRAM = """\
import timeit

import torch

torch.set_num_threads({threads})
torch.manual_seed(0)
{setup}timer = timeit.Timer(lambda: {timed})
calls, _ = timer.autorange()
print(f"torch {{torch.__version__}}: {{min(timer.repeat(5, calls)) / calls * 1e3:.4g}} ms a call")
"""


def program(call: OpCall, options: Options) -> str:
    on_cuda = options.device_type == "cuda"
    return PROGRAM.format(
        threads=options.threads,
        setup="".join(f"{line}\n" for line in call.setup),
        timed=f"({call.statement}, torch.cuda.synchronize())" if on_cuda else call.statement,
    )
