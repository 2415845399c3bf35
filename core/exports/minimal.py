"""The one-op reproducer, as a few lines of plain torch."""

from torchtrend.model.op_calls import OpCall
from torchtrend.model.options import Options

PROGRAM = """\
import timeit

import torch

torch.set_num_threads({threads})
torch.manual_seed(0)
{setup}timer = timeit.Timer(lambda: {timed})
calls = {calls}
print(f"torch {{torch.__version__}}: {{min(timer.repeat(5, calls)) / calls * 1e3:.4g}} ms a call")
"""
RESULTS_PROGRAM = """\
import torch

torch.manual_seed(0)
{setup}result = {statement}
print(f"torch {{torch.__version__}}: {{result}}")
"""


def program(call: OpCall, options: Options) -> str:
    on_cuda = options.device_type == "cuda"
    return PROGRAM.format(
        threads=options.threads,
        setup="".join(f"{line}\n" for line in call.setup),
        calls=1 if call.new_shapes else "timer.autorange()[0]",  # or the shapes would come again
        timed=f"({call.statement}, torch.cuda.synchronize())" if on_cuda else call.statement,
    )


def results_program(call: OpCall) -> str:
    """Return a program that prints what the call gives."""
    setup = "".join(f"{line}\n" for line in call.setup)
    return RESULTS_PROGRAM.format(setup=setup, statement=call.statement)
