"""A small history on scripted torch, with a little of everything that pages show."""

from tests.support.lab import Lab
from tests.support.product import write_workloads

BUILDS = ["2.8.0", "2.9.0", "2.9.1", "2.10.0"]
NASTY = "<img src=x onerror=alert(1)>"
WORKLOADS = f"""
def in_version(**millis):
    return millis.get("v" + torch.__version__.replace(".", "_"), 1) * 1e-3

@workload(params={{"text": [{NASTY!r}, "=plain"]}}, op="sort", family="sorting", suites="team")
def rows(device, text):
    return lambda: torch.op("aten::sort", in_version(v2_10_0=3))

@workload(op="mm", family="matmul", suites="team")
def mended(device):
    return lambda: torch.op("aten::mm", in_version(v2_9_0=2, v2_9_1=0.5, v2_10_0=0.5))

@workload(suites="team")
def fragile(device):
    if torch.__version__ == "2.9.0":
        raise RuntimeError("<b>no kernel</b>")
    return lambda: torch.spend(1e-3)

@workload(params={{"n": [1, 2]}}, work=lambda n: n, suites="team")
def step(device, n):
    def taking(millis):
        def call():
            with phase("<i>forward</i>"):
                torch.spend(1e-3)
            with phase("backward"):
                torch.spend(millis * 1e-3 * n**6)
        return call
    return {{"slow": taking(4), "quick": taking(1)}}
"""


def make_history(settings):
    """Return a lab with two runs. 2.8.0 and 2.10.0 are never in the same one."""
    write_workloads(settings.workloads[0] / "w.py", WORKLOADS)
    lab = Lab(settings)
    lab.run(*BUILDS[:3])
    lab.run(*BUILDS[2:])
    return lab
