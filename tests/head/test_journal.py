import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import shoal
from shoal.head.journal import JournalError
from shoal.head.journal_file import FILE_NAME, FORMAT_VERSION, JournalFile
from shoal.wire.messages.head import ActorRow, JobRow, KvGet, ListActors, ListJobs
from shoal.worker.session import session
from steering import PATIENCE_S

# Written by the release itself, and never again.
RELEASED = Path(__file__).parent / "journals"
RECORDS = {bytes([n]): bytes([n]) * 300 for n in range(100)}


@pytest.fixture
def path(tmp_path):
    with closing(JournalFile(tmp_path)) as journal:
        journal.write({("kind", key): value for key, value in RECORDS.items()})
    return tmp_path / FILE_NAME


def refusal(path):
    before = {each.name: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(JournalError) as raised:
        JournalFile(path.parent)
    assert {each.name: each.read_bytes() for each in path.parent.iterdir()} == before
    return str(raised.value)


def test_it_shrinks_as_records_go(path):
    full = path.stat().st_size
    with closing(JournalFile(path.parent)) as journal:
        assert dict(journal.read("kind")) == RECORDS
        journal.write({("kind", key): None for key in RECORDS})
    assert path.stat().st_size < full / 2


def test_a_newer_one_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    assert "newer Shoal" in refusal(path)


@pytest.mark.parametrize("kept", [0, 50, 5000, 20_000])
def test_a_cut_one_is_refused_and_left_alone(path, kept):
    os.truncate(path, kept)
    assert "damaged" in refusal(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(200):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        try:
            with closing(JournalFile(path.parent)) as journal:
                assert dict(journal.read("kind")) == RECORDS
        except JournalError:
            refused += 1
            assert path.read_bytes() == data
    assert refused


def test_two_heads_cannot_share_one(path):
    with closing(JournalFile(path.parent)), pytest.raises(JournalError, match="Another head"):
        JournalFile(path.parent)


def test_a_head_does_not_start_on_a_damaged_one(path, cluster):
    os.truncate(path, 5000)
    with pytest.raises(ValueError, match=r"damaged.*has not been changed"):
        cluster.add_node(journal_dir=path.parent)


def test_the_rows_of_the_first_release_open_whole(cluster, tmp_path):
    shutil.copy(RELEASED / "format-1.sqlite", tmp_path / FILE_NAME)
    cluster.add_node(journal_dir=tmp_path, resources={"returned": 1})
    shoal.init(cluster.address, namespace="kept")
    ask = session.backend.ask
    assert ask(KvGet("space", b"key")) == b"value"
    assert shoal.util.get_placement_group("group").wait(PATIENCE_S)
    actors = {row.spec.name: row for row in ask(ListActors(), list[ActorRow])}
    assert actors["killed"].state == "DEAD"
    assert actors["waiting"].spec.max_restarts == 2
    assert shoal.get(shoal.get_actor("waiting").pop.remote(), timeout=PATIENCE_S) == 3
    assert [bool(job.ended_at) for job in ask(ListJobs(), list[JobRow])] == [True, False]
    assert [node["Alive"] for node in shoal.nodes()] == [True, False]
