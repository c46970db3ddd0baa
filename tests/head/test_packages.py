import hashlib
import io
import os
import queue
from functools import partial
from types import SimpleNamespace

import msgspec
import pytest

from manual_clock import ManualClock
from shoal.environments.packages import Packages, Upload
from shoal.head import packages as keeper
from shoal.head.journal import Journal
from shoal.head.journal_file import JournalFile
from shoal.head.key_values import KeyValues
from shoal.head.package_storage import PackageStorage
from shoal.head.packages import ABANDONED_S, FRESH_S, STALLED_S, Users
from shoal.head.value_files import FOLDER_NAME
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import KvDelete, KvList, KvPut
from shoal.wire.messages.packages import CHUNK_BYTES, NEEDS, SPARE_PREFIX, FinishPackage, Package
from shoal.wire.routing import routes
from steering import PATIENCE_S, eventually

CHUNK = os.urandom(CHUNK_BYTES)


class Bench:
    """The head's side of packages, on a real journal and a clock of its own."""

    def __init__(self, folder):
        self.folder, self.users = folder, Users(set(), set())
        self.store = Packages(self.ask)
        self._start()

    def _start(self):
        self.clock, self._due = ManualClock(), queue.SimpleQueue()
        self.storage = JournalFile(self.folder, False, self._due.put)
        self._journal = journal = Journal(self.storage, lambda _: None)
        values = KeyValues(journal)
        packages = keeper.Packages(self.clock, journal, PackageStorage(values), lambda: self.users)
        self._routes = routes(values, packages)

    def restart(self):
        self.storage.close()
        self._start()

    def ask(self, request, kind):
        answers = []
        link = SimpleNamespace(send=answers.append, closed=False, backlog_bytes=0)
        self._routes[type(request)](link, request)
        while not answers:
            self._due.get(timeout=PATIENCE_S)()
        self._journal.commit()
        return read_answer(answers[0], kind)

    def put(self, name, content=bytes(10), job_id=b""):
        self.store.put(name, io.BytesIO(content), job_id)

    def read(self, name):
        return b"".join(self.store.read(name))

    def half_upload(self, name):
        upload = Upload(self.ask, name)
        assert upload.begin(2 * CHUNK_BYTES)
        upload.send(CHUNK)
        return upload

    def files(self):
        return list((self.folder / FOLDER_NAME).iterdir())


@pytest.fixture
def head(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.storage.close()


@pytest.mark.parametrize("content", [b"", b"x", CHUNK, 2 * CHUNK + b"x"], ids=len)
def test_a_package_outlives_the_head(head, content):
    head.put("a.zip", content)
    head.restart()
    assert head.read("a.zip") == content
    head.store.delete("a.zip")
    assert not head.store.has("a.zip")
    eventually(lambda: len(content) < CHUNK_BYTES or not head.files())


def test_a_name_that_is_a_path_is_refused(head):
    with pytest.raises(ValueError, match="cannot be the name"):
        head.put("a/../b.zip")


def test_an_upload_goes_on_after_the_head_restarts(head):
    upload = head.half_upload("a.zip")
    head.restart()
    assert not head.store.has("a.zip")
    upload.send(CHUNK)
    upload.finish()
    upload.finish()  # as after a lost answer
    assert head.read("a.zip") == 2 * CHUNK


@pytest.mark.parametrize("restarted", [False, True])
def test_the_upload_of_someone_who_vanished_is_cleaned_up(head, restarted):
    upload = head.half_upload("a.zip")
    if restarted:
        head.restart()
    head.clock.advance(ABANDONED_S)
    eventually(lambda: not head.files())
    for step in (partial(upload.send, CHUNK), upload.finish):
        with pytest.raises(ValueError, match="dropped it"):
            step()
    eventually(lambda: not head.files())


def test_a_slow_upload_is_left_to_finish(head):
    upload = head.half_upload("a.zip")
    for _ in range(3):
        head.clock.advance(ABANDONED_S - 1)
        upload.send(CHUNK)
    upload.finish()
    assert head.read("a.zip") == 4 * CHUNK


def test_an_upload_that_fails_leaves_nothing(head):
    def breaking(request, kind):
        if isinstance(request, FinishPackage):
            raise ConnectionError
        return head.ask(request, kind)

    with pytest.raises(ConnectionError):
        Packages(breaking).put("a.zip", io.BytesIO(2 * CHUNK))
    assert not head.store.has("a.zip")
    eventually(lambda: not head.files())


def test_room_that_was_promised_is_given_to_another_only_once_its_upload_stalls(head, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_STORED_BYTES", 3 * CHUNK_BYTES)
    head.half_upload("a.zip")
    second = Upload(head.ask, "b.zip")
    assert not second.begin(2 * CHUNK_BYTES)
    head.clock.advance(STALLED_S)
    assert second.begin(2 * CHUNK_BYTES)


def test_a_package_is_whole_until_its_successor_is(head):
    head.put("a.whl", CHUNK)
    upload = head.half_upload("a.whl")
    upload.send(CHUNK)
    assert head.read("a.whl") == CHUNK
    upload.finish()
    assert head.read("a.whl") == 2 * CHUNK
    eventually(lambda: len(head.files()) == 2)


def test_two_may_upload_the_same_at_once(head):
    uploads = [head.half_upload("a.zip") for _ in range(2)]
    for upload in uploads:
        upload.finish()
    head.restart()
    assert head.read("a.zip") == CHUNK and len(head.files()) == 1


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(CHUNK + b"12345")])
def test_a_damaged_package_is_reported_and_can_be_uploaded_again(head, harm):
    head.put(name := f"{'0' * 32}.zip", CHUNK)
    harm(head.files()[0])
    with pytest.raises(ValueError, match=r"(missing|checksum)\. Upload it again"):
        head.read(name)
    head.put(name, CHUNK)
    assert head.read(name) == CHUNK


def test_the_least_recently_used_make_way_but_not_those_in_use(head, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_STORED_BYTES", 40)
    head.users = Users({b"job".hex()}, {'{"working_dir": "package://actor.zip"}'})
    head.put("job.zip", job_id=b"job")
    for name in ("actor.zip", "used.zip", "old.zip"):
        head.put(name)
    head.clock.advance(1)
    assert head.store.has("used.zip")
    with pytest.raises(ValueError, match="no room"):
        head.put("new.zip")

    head.clock.advance(FRESH_S)
    with pytest.raises(ValueError, match="no room"):
        head.put("large.zip", bytes(21))  # so none goes for it
    head.put("new.zip")
    names = ("job.zip", "actor.zip", "used.zip", "old.zip", "new.zip")
    assert [name for name in names if not head.store.has(name)] == ["old.zip"]
    with pytest.raises(ValueError, match="made way"):
        head.read("old.zip")


def test_a_package_stays_while_it_is_named_as_needed(head, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_STORED_PACKAGES", 1)
    head.put("app.zip")
    head.ask(KvPut(NEEDS, b"checkpoint", b"app.zip other.zip"), bool)
    head.restart()
    head.clock.advance(FRESH_S)
    with pytest.raises(ValueError, match="no room"):
        head.put("new.zip")
    head.ask(KvDelete(NEEDS, b"checkpoint"), int)
    head.put("new.zip")
    assert not head.store.has("app.zip")


@pytest.mark.parametrize(("limit", "value"), [("MAX_STORED_BYTES", 10), ("MAX_STORED_PACKAGES", 1)])
def test_a_spare_makes_way_for_an_upload_and_not_for_another_spare(head, monkeypatch, limit, value):
    monkeypatch.setattr(keeper, limit, value)
    head.put(f"{SPARE_PREFIX}a")
    with pytest.raises(ValueError, match="no room"):
        head.put(f"{SPARE_PREFIX}b")
    head.put("new.zip")
    assert head.store.has("new.zip") and not head.store.has(f"{SPARE_PREFIX}a")


def test_a_client_of_the_first_release_uploads_through_the_key_value_store(head):
    digest = hashlib.sha256(CHUNK).hexdigest()

    def put(key, value):
        head.ask(KvPut("shoal.packages.1", key.encode(), value), bool)

    for name in ("whole.zip", "broken.zip"):
        put(f"about/{name}", msgspec.json.encode(Package(digest, CHUNK_BYTES)))
        put(f"chunk/{name}/{digest}/0", CHUNK)
    put("about/whole.zip", msgspec.json.encode(Package(digest, CHUNK_BYTES, 1, complete=True)))
    for _ in range(2):  # to notice it, and to give it up
        head.clock.advance(ABANDONED_S)
    assert head.read("whole.zip") == CHUNK
    assert b"broken" not in b"".join(head.ask(KvList("shoal.packages.1"), list[bytes]))
    eventually(lambda: len(head.files()) == 1)
