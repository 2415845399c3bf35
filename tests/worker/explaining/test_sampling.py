import subprocess
import sys
import time
from collections import Counter

import pytest

from torchtrend.worker.explaining import sampling, symbols

SPIN = "import math; print(flush=True)\nwhile True: math.sin(1e300)"


@pytest.fixture
def child():
    with subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_child_is_found_in_the_function_that_glibc_chose_for_this_processor(child):
    addresses = Counter()
    assert sampling.refusal(child.pid) is None
    while ("sin", "libm.so.6") not in symbols.functions(child.pid, addresses):
        assert addresses.total() < 3000
        with sampling.sampling(child.pid, addresses):
            time.sleep(0.05)
    assert child.poll() is None


def test_a_process_that_cannot_be_read_gives_a_reason_and_no_samples(child):
    child.kill()
    child.wait()
    addresses = Counter()
    with sampling.sampling(child.pid, addresses):
        time.sleep(0.01)
    assert (sampling.refusal(child.pid), addresses) == ("No such file or directory", {})
