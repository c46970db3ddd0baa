import io
import os

import pytest

import shoal
from shoal.lifecycle import connected
from shoal.runtime_env import packages
from shoal.runtime_env.packages import CHUNK_BYTES, Packages
from shoal.wire.messages.head import KvPut


@pytest.fixture
def store(disconnected):
    shoal.init("local", num_cpus=1, include_dashboard=False)
    return Packages(connected().ask)


def test_an_upload_that_broke_off_is_not_taken_for_whole(store):
    def breaking(request, kind):
        if isinstance(request, KvPut) and request.key.endswith(b"/1"):
            raise ConnectionError
        return connected().ask(request, kind)

    content = os.urandom(2 * CHUNK_BYTES + 1)
    with pytest.raises(ConnectionError):
        Packages(breaking).put("a.zip", io.BytesIO(content))
    assert not store.has("a.zip")
    store.put("a.zip", io.BytesIO(content))
    assert b"".join(store.read("a.zip")) == content
    with pytest.raises(ValueError, match="cannot be the name"):
        store.has("a/../b.zip")


def test_the_least_recently_used_make_way_but_not_those_in_use(store, monkeypatch):
    monkeypatch.setattr(packages, "MAX_STORED_BYTES", 40)
    store.put("job.zip", io.BytesIO(bytes(10)), connected().job.id)
    for name in ("actor.zip", "used.zip", "old.zip"):
        store.put(name, io.BytesIO(bytes(10)))
    waiting = shoal.remote(type("Waiting", (), {})).options(
        resources={"absent": 1}, runtime_env={"working_dir": "package://actor.zip"}
    )
    actor = waiting.remote()  # noqa: F841
    assert store.has("used.zip")
    with pytest.raises(ValueError, match="no room"):
        store.put("new.zip", io.BytesIO(bytes(10)))

    monkeypatch.setattr(packages, "_FRESH_S", 0)
    store.put("new.zip", io.BytesIO(bytes(10)))
    names = ("job.zip", "actor.zip", "used.zip", "old.zip", "new.zip")
    assert [name for name in names if not store.has(name)] == ["old.zip"]
    with pytest.raises(ValueError, match="made way"):
        list(store.read("old.zip"))


def test_a_spare_makes_way_for_an_upload_and_not_for_another_spare(store, monkeypatch):
    monkeypatch.setattr(packages, "MAX_STORED_BYTES", 10)
    store.put(f"{packages.SPARE_PREFIX}a", io.BytesIO(bytes(10)))
    with pytest.raises(ValueError, match="no room"):
        store.put(f"{packages.SPARE_PREFIX}b", io.BytesIO(bytes(10)))
    store.put("new.zip", io.BytesIO(bytes(10)))
    assert store.has("new.zip") and not store.has(f"{packages.SPARE_PREFIX}a")
