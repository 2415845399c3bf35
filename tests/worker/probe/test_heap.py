import subprocess
import sys

PROGRAM = """
import resource
from torchtrend.worker.probe import heap

heap.hold()
size = 2**19
blocks = [b"x" * size for _ in range(40)]
del blocks[::2]
heap.trim()
heap.prefault_for_profiler()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
blocks += [b"x" * size for _ in range(20)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
CASES = """
from torchtrend.worker.probe import heap

def faults(mebibytes):
    heap.hold()
    before = heap.page_faults()
    [b"x" * 2**20 for _ in range(mebibytes)]
    heap.release()
    return heap.page_faults() - before

faults(20)
print(faults(20))
faults(300)
print(faults(20))
"""
PLACES = """
from torchtrend.worker.probe import heap

places = set()
for seed in range(20):
    heap.hold()
    heap.shuffle(seed)
    places.add(id(bytes(2**20)) // 2**18)
    heap.release()
print(len(places))
"""


def test_what_lands_in_a_hole_of_a_grown_heap_takes_hardly_any_page_faults():
    pages = 20 * 2**19 // 4096
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < pages / 10


def test_a_held_heap_keeps_its_pages_from_case_to_case_until_they_are_many():
    kept, given_back = map(int, subprocess.check_output([sys.executable, "-c", CASES]).split())
    assert kept < 20 * 2**20 // 4096 / 10 and given_back > 20 * 2**20 // 4096 / 2


def test_each_seed_puts_a_large_tensor_on_other_pages():
    assert int(subprocess.check_output([sys.executable, "-c", PLACES])) >= 15
