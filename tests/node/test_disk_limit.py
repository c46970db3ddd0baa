"""All that a node writes stays within its pod's ephemeral storage."""

import os
import subprocess
import sys
import time

import pytest

import shoal
from shoal.exceptions import OutOfDiskError
from shoal.model.settings import KIB, MIB
from shoal.node.environment_cache import Cache, Deadline
from shoal.node.log_writer import LogWriter
from shoal.node.memory_usage import memory_usage
from shoal.store.disk_room import LIMIT_VARIABLE, DiskRoom
from steering import PATIENCE_S

LIMIT_BYTES = 20 * MIB


@pytest.fixture
def room(tmp_path):
    room = DiskRoom(1.0, [tmp_path], memory_usage, {LIMIT_VARIABLE: str(LIMIT_BYTES)})
    if room.limit_bytes(tmp_path) is None:
        pytest.skip("temporary files are on a volume of their own")
    return room


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def writer_of(size_mib):
    def build(folder):
        with open(f"{folder}/file", "wb") as file:
            file.write(bytes(size_mib * MIB))

    return build


@pytest.mark.usefixtures("room", "disconnected")
def test_spilling_ends_in_an_error_that_names_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, str(LIMIT_BYTES))
    shoal.init(num_cpus=1, object_store_memory=8 * MIB, _temp_dir=str(tmp_path))
    held = []
    with pytest.raises(OutOfDiskError, match="ephemeral-storage limit of 20 MiB"):
        held.extend(shoal.put(bytes(MIB)) for _ in range(40))
    assert LIMIT_BYTES / 2 < size_of(tmp_path) < LIMIT_BYTES
    del held[1:]
    assert shoal.get(held[0], timeout=PATIENCE_S) == bytes(MIB)


def test_new_log_lines_displace_the_oldest_files(tmp_path, room):
    logs = LogWriter(str(tmp_path), room)
    for number in range(100):
        for _ in range(5):
            logs.write(f"{number}.out", bytes(64 * KIB))
        assert size_of(tmp_path) <= LIMIT_BYTES / 20
    assert (tmp_path / "99.out.1").exists() and not (tmp_path / "0.out.1").exists()


def test_an_environment_displaces_unused_ones_and_no_others(tmp_path, room):
    cache = Cache(tmp_path, room=room)
    (unused := cache.hold("unused", writer_of(4), Deadline(-1))).lock.close()
    held = cache.hold("held", writer_of(15), Deadline(-1))
    with held.lock, pytest.raises(OSError, match="ephemeral-storage limit"):
        cache.hold("more", writer_of(4), Deadline(-1))
    assert os.path.isdir(held.folder) and not os.path.isdir(unused.folder)
    assert size_of(tmp_path) < 16 * MIB


def test_an_installer_is_watched_while_it_runs(tmp_path, room):
    deadline = Deadline(PATIENCE_S)

    def install(folder):
        code = "import sys; open('file', 'wb', 0).write(bytes(19 * 2**20)); sys.stdin.read()"
        with subprocess.Popen([sys.executable, "-c", code], cwd=folder, stdin=subprocess.PIPE):
            while True:
                time.sleep(deadline.pause_s(60))

    with pytest.raises(OSError, match="no room for the environment"):
        Cache(tmp_path, room=room).hold("large", install, deadline)
