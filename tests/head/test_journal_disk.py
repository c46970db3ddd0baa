"""A real head on a disk that fills."""

import io
import os
import resource
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.environments.packages import Packages
from shoal.exceptions import ActorUnschedulableError
from shoal.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put
from shoal.head.journal_disk import RESERVE_NAME
from shoal.head.journal_file import JournalFile
from shoal.job_submission import JobSubmissionClient
from shoal.lifecycle import connected
from shoal.model.settings import MIB
from shoal.store.disk_room import DiskRoom
from small_disk import fill, free_bytes, on_small_disk
from steering import PATIENCE_S, Gate, eventually, head_process

FULL = "disk has no room"


@contextmanager
def head_on(folder, **options):
    cluster = Cluster()
    try:
        node = cluster.add_node(journal_dir=folder / "journal", **options)
        shoal.init(cluster.address, namespace="kept")
        yield node
    finally:
        shoal.shutdown()
        cluster.shutdown()


def archive(path, size_bytes):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("data", os.urandom(size_bytes))
    return {"working_dir": str(path)}


def submitters(node):
    addresses = f"shoal://{node.started.client_address}", f"http://{node.started.dashboard_url}"
    return [JobSubmissionClient(address) for address in addresses]


def test_an_upload_that_the_disk_cannot_hold_is_refused_on_every_path(tmp_path):
    large, small = archive(tmp_path / "large.zip", 30 * MIB), archive(tmp_path / "small.zip", MIB)

    def scenario(disk):
        with head_on(disk, client_port=0, dashboard_port=0) as node:
            head, free_before = head_process(node), free_bytes(disk)
            for jobs in submitters(node):
                with pytest.raises(RuntimeError, match=FULL):
                    jobs.submit_job(entrypoint="true", runtime_env=large)
            for address in (node.started.address, f"shoal://{node.started.client_address}"):
                shoal.shutdown()
                with pytest.raises(ValueError, match=FULL):
                    shoal.init(address, runtime_env=large)
            assert free_bytes(disk) > free_before - MIB
            shoal.init(node.started.address, runtime_env=small)
            assert shoal.get(shoal.remote(lambda: os.path.getsize("data")).remote()) == MIB
            assert head.is_running() and head == head_process(node)

    on_small_disk(tmp_path / "disk", 32, scenario)


def test_uploads_stay_within_the_pod_s_limit_where_the_journal_has_no_volume(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_DISK_LIMIT_BYTES", str(10 * MIB))
    if not DiskRoom(1, [], lambda: (0, 0)).limit_bytes(tmp_path):
        pytest.skip("the temporary folder is on a volume of its own")
    env = archive(tmp_path / "large.zip", 12 * MIB)
    with head_on(tmp_path, client_port=0, dashboard_port=0) as node:
        jobs = submitters(node)[0]
        with pytest.raises(RuntimeError, match=FULL):
            jobs.submit_job(entrypoint="true", runtime_env=env)


def test_uploads_leave_room_for_the_journal(tmp_path):
    def scenario(disk):
        with head_on(disk):
            store = Packages(connected().ask)
            with pytest.raises(ValueError, match=FULL):
                for number in range(32):
                    store.put(f"{number}.zip", io.BytesIO(bytes(MIB)))
            assert number > 20
            _internal_kv_put("key", bytes(100_000))
            actor = shoal.remote(type("Idle", (), {"ping": lambda _: 1})).remote()
            assert shoal.get(actor.ping.remote(), timeout=PATIENCE_S) == 1

    on_small_disk(tmp_path / "disk", 32, scenario)


def test_a_head_starts_on_a_disk_that_something_else_has_filled(tmp_path):
    content = os.urandom(3 * MIB)

    def scenario(disk):
        with head_on(disk):
            Packages(connected().ask).put("a.zip", io.BytesIO(content))
        for life in range(3):
            fill(disk / "ballast")
            with head_on(disk):
                fill(disk / "ballast")
                store = Packages(connected().ask)
                assert b"".join(store.read("a.zip")) == content
                assert all(_internal_kv_get(str(each)) == bytes(9000) for each in range(life))
                _internal_kv_put(str(life), bytes(9000))
                with pytest.raises(ValueError, match=FULL):
                    store.put("b.zip", io.BytesIO(content))

    on_small_disk(tmp_path / "disk", 32, scenario)


def test_on_a_full_disk_users_data_is_refused_and_a_job_still_ends(tmp_path):
    gate = tmp_path / "gate"
    entrypoint = f"until [ -e {gate} ]; do sleep 0.05; done; seq 300000"

    def scenario(disk):
        with head_on(disk, client_port=0, dashboard_port=0) as node:
            head, jobs = head_process(node), submitters(node)[0]
            job = jobs.submit_job(entrypoint=entrypoint)
            eventually(lambda: jobs.get_job_status(job) == "RUNNING")
            fill(disk / "ballast")
            with pytest.raises(ValueError, match=FULL):
                for number in range(1000):
                    _internal_kv_put(f"key{number}", bytes(60_000))
            weights = bytes(MIB)
            heavy = shoal.remote(type("Heavy", (), {"ping": lambda _: len(weights)})).remote()
            with pytest.raises(ActorUnschedulableError, match=FULL):
                shoal.get(heavy.ping.remote(), timeout=PATIENCE_S)
            Gate(gate).open()
            eventually(lambda: jobs.get_job_status(job).is_terminal())
            info = jobs.get_job_info(job)
            assert info.status == "SUCCEEDED" and FULL in info.message
            assert _internal_kv_del("key", del_by_prefix=True) == number
            _internal_kv_put("again", bytes(60_000))
            assert head == head_process(node)

    on_small_disk(tmp_path / "disk", 32, scenario)


def test_a_commit_that_no_reserve_can_save_waits_for_room(tmp_path):
    def scenario(disk):
        problems = []

        def wait(problem):
            problems.append(problem)
            os.unlink(disk / "ballast")

        with closing(JournalFile(disk, wait_for_room=wait)) as journal:
            fill(disk / "ballast")
            journal.write({("kind", b"key"): bytes(4 * MIB)})
        assert len(problems) == 1 and "disk is full" in problems[0]
        with closing(JournalFile(disk)) as journal:
            assert journal.keys("kind") == [b"key"]

    on_small_disk(tmp_path / "disk", 32, scenario)


def test_a_write_that_fails_although_there_seemed_to_be_room_is_refused(disconnected, tmp_path):
    with head_on(tmp_path) as node:
        head = head_process(node)
        head.rlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        with pytest.raises(ValueError, match=f"{FULL}.*File too large"):
            Packages(connected().ask).put("a.zip", io.BytesIO(bytes(3 * MIB)))
        assert head == head_process(node)


def test_a_head_that_cannot_write_at_all_answers_once_it_can(disconnected, tmp_path):
    with head_on(tmp_path) as node, ThreadPoolExecutor(1) as thread:
        head, reserve = head_process(node), tmp_path / "journal" / RESERVE_NAME
        limits = head.rlimit(resource.RLIMIT_FSIZE)
        head.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            put = thread.submit(_internal_kv_put, "key", "value")
            eventually(lambda: not reserve.stat().st_size)
            assert not put.done()
        finally:
            head.rlimit(resource.RLIMIT_FSIZE, limits)
        put.result(PATIENCE_S)
        assert _internal_kv_get("key") == b"value"
        assert head == head_process(node) and reserve.stat().st_size
