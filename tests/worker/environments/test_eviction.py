import shutil
from types import SimpleNamespace

import pytest

from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.inventory import prune, take_inventory

MB = 10**6


@pytest.fixture(autouse=True)
def releases(index):
    index.add("cublas", "12.6", files={"cublas/lib.so": "x" * 4 * MB})
    options = {"ballast_bytes": 4 * MB, "claimed_bytes": MB // 2}
    index.add_torch("2.6.0", "2.7.0", "2.8.0", requires=["cublas"], **options)


def versions(settings):
    return [entry.name.partition("-")[0] for entry in take_inventory(settings).entries]


@pytest.mark.slow
def test_shared_files_count_once_and_removal_frees_uvs_copy_too(opened, settings):
    opened("2.6.0", "2.7.0")
    inventory = take_inventory(settings)
    assert inventory.used_bytes // (4 * MB) == 3
    assert [(e.size_bytes // MB, e.own_bytes // MB) for e in inventory.entries] == [(8, 4)] * 2

    assert prune(settings, names=["2.6.0"], progress=len).freed_bytes // MB == 4
    assert list(opened("2.7.0").ready) == ["2.7.0"]
    assert prune(settings, names=["2.7.0"], progress=len).used_bytes < MB


@pytest.mark.slow
def test_the_cap_evicts_the_least_recently_used(opened, settings):
    for version in ("2.6.0", "2.7.0", "2.6.0", "2.8.0"):
        opened(version, envs_max_size=15 * MB)
    assert versions(settings) == ["2.6.0", "2.8.0"]
    assert Store(settings).used_bytes() <= 15 * MB


@pytest.mark.slow
def test_the_cap_spares_what_this_run_or_another_is_using(opening, opened, settings):
    opened("2.7.0")
    with opening("2.6.0"):
        lines = []
        assert not opened("2.8.0", "2.7.0", envs_max_size=1, progress=lines.append).failed
        assert "2.7.0: installing" not in lines
        assert versions(settings) == ["2.6.0", "2.7.0", "2.8.0"]
        pruned = prune(settings, everything=True, progress=len)
        assert (len(pruned.removed), len(pruned.in_use)) == (2, 1)
        assert [entry.state for entry in take_inventory(settings).entries] == ["in use"]


@pytest.mark.slow
def test_a_full_disk_evicts_only_where_that_makes_enough_room(opened, settings, monkeypatch, index):
    def disk_usage(_):
        return SimpleNamespace(free=11 * MB - Store(settings).used_bytes())

    index.add_torch("2.9.0", claimed_bytes=2 * MB)
    opened("2.6.0")
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    assert "does not fit the disk" in opened("2.9.0").failed["2.9.0"]
    assert versions(settings) == ["2.6.0"]
    assert not opened("2.7.0").failed
    assert versions(settings) == ["2.7.0"]


@pytest.mark.slow
def test_a_run_above_the_cap_still_shares_libraries(opened, settings):
    opened("2.6.0", "2.7.0", envs_max_size=1)
    assert [entry.own_bytes // MB for entry in take_inventory(settings).entries] == [4, 4]
