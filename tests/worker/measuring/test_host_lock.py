import fcntl
import os
import threading

import pytest

from torchtrend.errors import TorchtrendError
from torchtrend.worker.measuring import host_lock


class Waited(Exception):
    pass


def refuse():
    raise Waited


@pytest.mark.parametrize(
    ("held", "wanted", "waits"),
    [(None, None, True), (None, "a", True), ("a", None, True), ("a", "a", True), ("a", "b", False)],
)
def test_measurements_take_turns_unless_each_has_a_card(tmp_path, held, wanted, waits):
    with host_lock.host_lock(tmp_path, held, refuse):
        try:
            with host_lock.host_lock(tmp_path, wanted, refuse):
                assert not waits
        except Waited:
            assert waits


def test_one_who_waits_goes_before_the_holders_next_round(tmp_path):
    order, waiting = [], threading.Event()

    def other():
        with host_lock.host_lock(tmp_path, None, waiting.set):
            order.append("other")

    with host_lock.host_lock(tmp_path, None, refuse):
        threading.Thread(target=other).start()
        waiting.wait()
    with host_lock.host_lock(tmp_path, None, lambda: None):
        order.append("holder")
    assert order == ["other", "holder"]


def test_a_holder_that_has_been_paused_holds_up_nobody_but_the_others_still_take_turns(tmp_path):
    paused = (tmp_path / "torchtrend-host.lock").open("w")
    fcntl.flock(paused, fcntl.LOCK_EX)
    os.utime(paused.name, (0, 0))
    patience = iter(range(9))
    with paused, host_lock.host_lock(tmp_path, None, lambda: None), pytest.raises(Waited):
        host_lock.host_lock(
            tmp_path, None, lambda: next(patience, None) is None and refuse()
        ).__enter__()


def test_a_card_has_one_worker(tmp_path):
    with host_lock.only_worker(tmp_path, "GPU-a"), host_lock.only_worker(tmp_path, "GPU-b"):
        second = host_lock.only_worker(tmp_path, "GPU-a")
        with pytest.raises(TorchtrendError, match="already has the card GPU-a"):
            second.__enter__()
