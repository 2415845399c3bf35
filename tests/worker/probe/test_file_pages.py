"""The pages of libraries that a measured process must have, in forks of this one."""

import mmap
import os
from pathlib import Path

import torch

from torchtrend.worker.probe import file_pages


def pages():
    return {page for span in file_pages.mapped() for page in span[:: mmap.PAGESIZE]}


def holds_in_a_fork(check):
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def test_a_fork_gets_the_pages_that_its_parent_has_mapped():
    def check():
        lacked = len(wanted - pages())
        file_pages.map_again(spans)
        return len(wanted - pages()) < lacked / 10

    spans, wanted = file_pages.mapped(), pages()
    assert holds_in_a_fork(check)


def test_every_page_of_torchs_constants_is_mapped():
    def check():
        lacked = wanted - pages()
        file_pages.map_torch_constants()
        return lacked and wanted <= pages()

    library = str(Path(torch.__file__).resolve().parent / "lib/libtorch_cpu.so")
    parts = [
        line.split() for line in Path("/proc/self/maps").read_text().splitlines() if library in line
    ]
    after_the_code = parts[1 + [part[1] for part in parts].index("r-xp")]
    wanted = set(range(*(int(end, 16) for end in after_the_code[0].split("-")), mmap.PAGESIZE))
    assert holds_in_a_fork(check)
