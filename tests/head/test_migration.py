import os
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing
from itertools import count
from pathlib import Path

import msgspec
import pytest

import shoal
from shoal.experimental.internal_kv import _internal_kv_get
from shoal.head import journal_file
from shoal.head.journal import Journal
from shoal.head.journal_file import FILE_NAME, FORMAT_VERSION, JournalFile
from shoal.head.value_files import FOLDER_NAME
from shoal.job_submission import JobSubmissionClient
from shoal.model.settings import KIB, MIB
from small_disk import fill, on_small_disk
from steering import PATIENCE_S, eventually

# `make.py` there wrote each folder, with the Shoal of its format. They are never written again.
RELEASED = Path(__file__).parent / "journals"


def released_with(folder, records):
    """A journal of format 1, with more records."""
    shutil.copytree(RELEASED / "format-1", folder, dirs_exist_ok=True)
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        for key, record in records.items():
            value = msgspec.msgpack.encode(record)
            row = "kind", key, value, zlib.crc32(value, zlib.crc32(b"kind" + key))
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)


def opened(folder):
    with closing(JournalFile(folder, durable=False)) as storage:
        return list(Journal(storage, None).load("kind", bytes).items())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_uploads_and_what_needs_them_outlive_an_upgrade(cluster, tmp_path, version):
    shutil.copytree(RELEASED / f"format-{version}", tmp_path, dirs_exist_ok=True)
    node = cluster.add_node(journal_dir=tmp_path, resources={"returned": 2}, client_port=0)
    shoal.init(cluster.address, namespace="kept")
    assert [_internal_kv_get(key) for key in ("small", "large")] == [b"value", bytes(150_000)]
    found = shoal.get_actor("reader").read.remote("actor.ini")
    assert shoal.get(found, timeout=PATIENCE_S) == ["actor.ini"]
    jobs = JobSubmissionClient(f"shoal://{node.started.client_address}")
    eventually(lambda: jobs.get_job_status("waiting").is_terminal())
    assert [jobs.get_job_logs(job) for job in ("ended", "waiting")] == ["printed\n", "[job]"]
    assert (tmp_path / FILE_NAME).stat().st_size < 150_000


def test_the_number_is_raised_so_that_an_older_head_keeps_off(tmp_path):
    released_with(tmp_path, {})
    opened(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def dies_while_opening(folder, step):
    """In a child, which ends with no clean-up before its `step`th call into SQLite or a file."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
    steps = count()
    writing = {"executescript", "executemany", "__exit__", "write", "flush", "fsync", "mkdir"}

    def watch(_frame, event, function):
        if event in ("c_call", "c_return") and function.__name__ in writing and next(steps) == step:
            os._exit(9)

    try:
        sys.setprofile(watch)
        JournalFile(folder)
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_crash_at_any_point_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_file, "_MOVED_AT_ONCE_BYTES", 400 * KIB)
    records = {b"c": os.urandom(200 * KIB), b"a": b"small", b"b": os.urandom(300 * KIB)}
    released_with(tmp_path / "whole", records)
    for step in count():
        folder = shutil.copytree(tmp_path / "whole", tmp_path / "crashed")
        died = dies_while_opening(folder, step)
        assert opened(folder) == list(records.items())
        assert len(os.listdir(folder / FOLDER_NAME)) == 2 + 3  # the release's own are 3
        shutil.rmtree(folder)
        if not died:
            break
    assert step > 20


@pytest.mark.parametrize("free_kib", [64, 3000])
def test_a_journal_that_fills_its_disk_opens_whole(tmp_path, free_kib):
    records = {bytes([number]): bytes([number]) * 2 * MIB for number in range(12)}
    released_with(tmp_path / "whole", records)

    def scenario(disk):
        shutil.copytree(tmp_path / "whole", disk, dirs_exist_ok=True)
        fill(disk / "ballast")
        os.truncate(disk / "ballast", os.path.getsize(disk / "ballast") - free_kib * KIB)
        assert opened(disk) == list(records.items())
        with closing(JournalFile(disk)) as journal:
            journal.write({("kind", bytes([number])): None for number in range(3)})
        assert opened(disk) == list(records.items())[3:]
        assert os.path.getsize(disk / FILE_NAME) < MIB

    on_small_disk(tmp_path / "disk", 32, scenario)
