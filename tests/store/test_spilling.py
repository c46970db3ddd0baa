import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from shoal.model.settings import MIB
from shoal.store.disk import FOLDER_PREFIX
from shoal.store.outcomes import Miss


def figures_mib(node):
    stats = node.stats()
    return stats.spilled_bytes // MIB, stats.restored_bytes // MIB, stats.fallback_bytes // MIB


def test_an_object_is_spilled_once_however_often_it_is_restored(bench):
    node = bench.node()
    client, blobs = node.client(), [os.urandom(10 * MIB) for _ in range(2)]
    values = [client.put(blob) for blob in blobs]
    assert figures_mib(node) == (10, 0, 0)
    for index in (0, 1, 0):
        assert client.get(values[index]) == blobs[index]
    assert figures_mib(node) == (20, 30, 0)
    assert node.store.primaries() == values and not node.drops


def test_small_objects_share_spill_files_which_go_with_their_last_object(bench):
    node = bench.node(4)
    client, blobs = node.client(), [os.urandom(50_000) for _ in range(300)]
    values = [client.put(blob) for blob in blobs]
    assert len(bench.files("spill")) < node.stats().spilled_objects / 5
    assert client.get_all(values) == blobs
    node.store.free([value.key for value in values[1:]])
    bench.until(lambda: len(bench.files("spill")) == 1)
    assert client.get(values[0]) == blobs[0]
    node.store.free([values[0].key])
    bench.until(lambda: not bench.files("*") and node.stats().used_bytes == 0)


def test_one_survivor_does_not_hold_a_whole_file_s_blocks(bench, monkeypatch):
    monkeypatch.setattr("shoal.store.space.TRIM_AFTER_S", 0.01)
    node = bench.node()
    client, blobs = node.client(), [os.urandom(100_001) for _ in range(12)]
    values = [client.put(blob) for blob in blobs]
    client.put(bytes(16 * MIB))
    node.store.free([value.key for value in values if value is not values[5]])
    bench.until(lambda: bench.files("spill")[0].stat().st_blocks * 512 < 300_000)
    assert client.get(values[5]) == blobs[5]


def test_a_store_that_is_all_pinned_spills_the_rest_and_then_falls_back(bench):
    node = bench.node()
    client, data = node.client(), os.urandom(10 * MIB)
    pinned = client.get(client.put(bytes(10 * MIB)))
    client.put(bytes(2 * MIB))
    view = client.get(client.put(data))
    assert view == data and figures_mib(node) == (2, 0, 10)
    assert str(bench.spill_dir) in Path("/proc/self/maps").read_text()
    del view, pinned
    assert str(bench.spill_dir) not in Path("/proc/self/maps").read_text()


def test_a_restored_fallback_stays_until_room_is_needed(bench):
    node = bench.node()
    client = node.client()
    spilled = client.put(bytes(10 * MIB))
    pinned = client.get(client.put(bytes(10 * MIB)))
    client.get(spilled)
    client.get(spilled)
    assert figures_mib(node) == (10, 10, 10)
    client.put(bytes(11 * MIB))
    assert figures_mib(node) == (10, 10, 11)
    del pinned


def test_an_unpin_that_is_on_its_way_saves_a_fallback(bench, monkeypatch):
    monkeypatch.setattr("shoal.store.pressure.GRACE_S", 20)
    node = bench.node()
    client = node.client()
    views = [client.get(client.put(bytes(10 * MIB)))]
    node.loop.call_later(0.05, views.clear)
    client.put(bytes(10 * MIB))
    assert figures_mib(node) == (10, 0, 0)


def test_with_spilling_off_a_full_store_falls_back(bench):
    node = bench.node(automatic_object_spilling_enabled=False)
    client = node.client()
    client.put(bytes(10 * MIB))
    client.put(bytes(10 * MIB))
    assert figures_mib(node) == (0, 0, 10)


def test_with_no_disk_a_full_store_is_out_of_memory(bench):
    client = bench.node(spill_dirs=[]).client()
    client.put(bytes(10 * MIB))
    assert client.put(bytes(10 * MIB)).miss is Miss.NO_MEMORY


def test_a_disk_over_its_threshold_is_not_written_to(bench):
    node = bench.node(local_fs_capacity_threshold=0.0)
    client, data = node.client(), os.urandom(10 * MIB)
    kept = client.put(data)
    failure = client.put(data)
    assert failure.miss is Miss.NO_DISK and "local_fs_capacity_threshold" in failure.detail
    assert client.get(kept) == data
    assert len(node.warnings) == 1 and not bench.files("*")


def test_a_disk_that_fills_in_mid_write_loses_nothing_and_is_used_again(bench, monkeypatch):
    pwrite = os.pwrite

    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    node = bench.node()
    client, data = node.client(), os.urandom(10 * MIB)
    kept = client.put(data)
    with monkeypatch.context() as full:
        full.setattr(os, "pwrite", lambda fd, step, at: (no_space if at else pwrite)(fd, step, at))
        full.setattr(os, "posix_fallocate", no_space)
        failure = client.put(data)
    assert failure.miss is Miss.NO_DISK and "No space left" in failure.detail
    assert not bench.files("*")
    while not node.stats().spilled_objects:
        node.store.free([client.put(data).key])
    assert client.get(kept) == data


def test_a_disk_made_of_memory_takes_no_more_than_the_machine_can_spare(bench, monkeypatch):
    monkeypatch.setattr("shoal.store.disk_room._MEMORY_RESERVE_SHARE", 1.0)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert bench.node(spill_dirs=[directory]).client().put(bytes(20 * MIB)).miss is Miss.NO_DISK


def test_an_unwritable_spill_directory_is_named_in_the_error(bench, tmp_path):
    (tmp_path / "file").touch()  # unlike a mode, this stops root too
    node = bench.node(spill_dirs=[tmp_path / "file" / "spill"])
    client = node.client()
    client.put(bytes(10 * MIB))
    failure = client.put(bytes(10 * MIB))
    assert failure.miss is Miss.NO_DISK and str(tmp_path / "file") in failure.detail
    assert str(tmp_path / "file") in node.warnings[0]


def test_a_good_spill_directory_stands_in_for_a_bad_one(bench, tmp_path):
    (tmp_path / "file").touch()
    node = bench.node(spill_dirs=[tmp_path / "file", bench.spill_dir])
    client = node.client()
    for _ in range(4):
        client.put(bytes(10 * MIB))
    assert figures_mib(node) == (30, 0, 0) and not node.warnings


def change_a_byte(path):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"x", 5 * MIB)


DAMAGES = {
    "truncated": lambda path: os.truncate(path, 3 * MIB),
    "changed": change_a_byte,
    "removed": os.unlink,
    "folder removed": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("reader", ["local", "remote"])
def test_a_damaged_spill_file_makes_a_lost_object(bench, damage, reader):
    node = bench.node()
    client = node.client()
    damaged, sound = client.put(b"a" * 10 * MIB), client.put(b"b" * 10 * MIB)
    DAMAGES[damage](bench.files("spill")[0])
    failure = (client if reader == "local" else bench.node().client()).get(damaged)
    assert failure.miss is Miss.LOST
    assert node.drops == [damaged.key] and "spill file" in node.warnings[0]
    assert client.get(sound) == b"b" * 10 * MIB


def test_a_truncated_fallback_file_is_a_lost_object_and_no_sigbus(bench):
    client = bench.node().client()
    value = client.put(bytes(20 * MIB))
    os.truncate(bench.files("fallback")[0], MIB)
    assert client.get(value).miss is Miss.LOST


def test_a_start_removes_what_killed_nodes_left_and_nothing_else(bench):
    live = bench.node()
    client = live.client()
    spilled, _ = client.put(b"a" * 10 * MIB), client.put(bytes(10 * MIB))
    left, foreign = bench.spill_dir / f"{FOLDER_PREFIX}0123", bench.spill_dir / "notes"
    for folder in (left, foreign):
        folder.mkdir()
        (folder / "spill-0").touch()
    bench.node()
    bench.until(lambda: not left.exists())
    assert client.get(spilled) == b"a" * 10 * MIB
    bench.stop(live)
    assert list(bench.spill_dir.iterdir()) == [foreign] and (foreign / "spill-0").exists()


def test_a_store_whose_node_is_short_of_memory_spills_and_does_not_grow(bench):
    node = bench.node(capacity_mib=64)
    node.spare_bytes = 12 * MIB
    client, blobs = node.client(), [os.urandom(10 * MIB) for _ in range(3)]
    values = [client.put(blobs[0])]
    node.spare_bytes = 0
    values += [client.put(blob) for blob in blobs[1:]]
    assert [client.get(value) for value in values] == blobs
    assert node.store.memory_bytes() <= 14 * MIB


def test_the_pages_of_freed_objects_are_given_back_on_demand(bench):
    node = bench.node(capacity_mib=64)
    client, data = node.client(), os.urandom(10 * MIB)
    kept, freed = client.put(data), client.put(bytes(30 * MIB))
    assert client.get(kept) == data
    node.store.free([freed.key])
    node.store.give_back_memory()
    assert node.store.memory_bytes() <= 14 * MIB
    assert client.get(kept) == data
