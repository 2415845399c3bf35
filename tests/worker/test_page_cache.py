"""The pages of torch's library that a measured process must find, with files made here."""

import mmap
import os

from torchtrend.worker import page_cache
from torchtrend.worker.environments.interpreters import Environment
from torchtrend.worker.probe import file_pages


def test_the_library_of_each_kind_of_environment_is_read_whole(tmp_path, monkeypatch):
    def library(folder, size):
        (folder / "lib").mkdir(parents=True)
        (folder / "lib/libtorch_cpu.so").write_bytes(bytes(size))

    def spy(file, length, flags, protection):
        populated.append((os.fstat(file).st_size, bool(flags & mmap.MAP_POPULATE)))
        return real(file, length, flags, protection)

    populated, real = [], mmap.mmap
    monkeypatch.setattr(mmap, "mmap", spy)
    library(tmp_path / "lib/python3.11/site-packages/torch", 10)
    library(tmp_path / "built/torch", 20)
    for folders in [(), (str(tmp_path / "built/torch"),), (str(tmp_path / "missing"),)]:
        page_cache.load_torch(Environment(tmp_path / "bin/python", "", None, {}, folders))
    assert populated == [(10, True), (20, True)]


def test_a_fork_gets_the_pages_that_its_parent_has_mapped():
    def pages():
        return {page for span in file_pages.mapped() for page in span[:: mmap.PAGESIZE]}

    spans, wanted = file_pages.mapped(), pages()
    if (child := os.fork()) == 0:
        lacked = len(wanted - pages())
        file_pages.map_again(spans)
        os._exit(0 if len(wanted - pages()) < lacked / 10 else 1)
    assert os.waitpid(child, 0)[1] == 0
