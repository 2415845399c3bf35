import subprocess
import sys

PROGRAM = """
import resource
from torchtrend.worker.probe import heap

heap.hold()
size = 2**19
blocks = [b"x" * size for _ in range(40)]
del blocks[::2]
heap.give_back()
heap.grow()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
blocks += [b"x" * size for _ in range(20)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def test_what_lands_in_a_hole_of_a_grown_heap_takes_hardly_any_page_faults():
    pages = 20 * 2**19 // 4096
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < pages / 10
