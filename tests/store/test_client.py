import os
import threading

import numpy as np
import pytest

from shoal.model.settings import MIB
from shoal.model.values import Stored
from shoal.store import space
from shoal.store.arena import request_arena
from shoal.store.client import private_view
from shoal.store.outcomes import Miss
from shoal.wire.credentials import Credentials


def address(view):
    return np.frombuffer(view, np.uint8).ctypes.data


@pytest.mark.parametrize("size_bytes", [0, 1, 1000, 3 * MIB + 1, 20 * MIB])
def test_what_one_client_wrote_another_reads(bench, size_bytes):
    node, data = bench.node(), os.urandom(size_bytes)
    writer = node.client()
    value = writer.put(data)
    view = node.client().get(value)
    assert view == data and view.readonly
    assert node.additions == [(value.key, True, writer.id)]


def test_a_python_without_memfd_create_has_a_store_too(bench, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    client = bench.node().client()
    assert client.get(client.put(b"data")) == b"data"


def test_parts_land_at_their_offsets_and_never_outside(bench):
    client = bench.node().client()
    value, block = client.create(20)
    block.write([(0, b"abcd"), (4, memoryview(np.full((2, 2), 0x65656565, np.uint32))), (20, b"")])
    with pytest.raises(ValueError, match="outside a block"):
        block.write([(19, b"xy")])
    client.store.seal(block)
    assert client.get(value) == b"abcd" + b"e" * 16


@pytest.mark.parametrize("size_bytes", [1001, 20 * MIB])
def test_fetches_of_one_object_share_aligned_memory(bench, size_bytes):
    client = bench.node().client()
    client.put(b"odd")
    value = client.put(bytes(size_bytes))
    first, second = client.get(value), client.get(value)
    assert address(first) == address(second) and address(first) % 64 == 0


def test_an_array_over_a_slice_holds_the_pin_past_the_free(bench):
    node = bench.node()
    client = node.client()
    value = client.put(b"a" * MIB)
    array = np.frombuffer(client.get(value)[64:], np.uint8)
    node.store.free([value.key])
    other = client.put(b"b" * MIB)
    assert set(array.tobytes()) == {ord("a")}
    node.store.free([other.key])
    assert node.stats().used_bytes == MIB
    del array
    bench.until(lambda: node.stats().used_bytes == 0)


def test_a_buffer_keeps_its_bytes_after_its_client_has_left(bench):
    node = bench.node()
    leaver, stayer = node.client(), node.client()
    value = leaver.put(b"a" * MIB)
    view = leaver.get(value)
    leaver.exit()
    node.store.free([value.key])
    for _ in range(3):
        node.store.free([stayer.put(b"b" * MIB).key])
    assert view == b"a" * MIB
    del view
    bench.until(lambda: node.stats().used_bytes == 0)


@pytest.mark.parametrize("size_bytes", [MIB, 20 * MIB])
def test_a_buffer_outlives_its_node(bench, size_bytes):
    node = bench.node()
    client = node.client()
    view = client.get(client.put(b"a" * size_bytes))
    client.exit()
    bench.stop(node)
    assert view == b"a" * size_bytes


def test_a_fetch_that_overtakes_the_seal_waits_for_it(bench):
    node = bench.node()
    writer, reader = node.client(), node.client()
    value, block = writer.create(4)
    results = reader.start_get([value])
    reader.put(b"a round trip later")
    assert not results
    block.write([(0, b"late")])
    writer.store.seal(block)
    bench.until(lambda: results)
    assert results[0] == b"late"


@pytest.mark.parametrize("ending", ["abort", "exit", "free"])
def test_an_object_that_is_never_sealed_is_lost_and_leaves_nothing(bench, ending):
    node = bench.node()
    writer, reader = node.client(), node.client()
    value, block = writer.create(MIB)
    results = reader.start_get([value])
    if ending == "abort":
        writer.store.abort(value.key)
    elif ending == "exit":
        writer.exit()
    else:
        node.store.free([value.key])
        writer.store.seal(block)
    del block
    bench.until(lambda: results and node.stats().used_bytes == 0)
    assert results[0].miss is Miss.LOST and not node.additions


def test_a_cancelled_fetch_reports_nothing_and_pins_nothing(bench):
    node = bench.node()
    client = node.client()
    value, results = client.put(bytes(MIB)), {}
    client.store.fetch([value], results.__setitem__).cancel()
    client.put(b"a round trip later")
    bench.until(lambda: node.stats().pinned_bytes == 0)
    assert not results


def test_a_list_may_repeat_objects_and_name_unknown_ones(bench):
    node = bench.node()
    client = node.client()
    value = client.put(b"here")
    first, unknown, again = client.get_all([value, Stored(b"unknown", 1, [node.id]), value])
    assert first == again == b"here" and unknown.miss is Miss.LOST


def test_an_owner_s_objects_are_freed_together(bench):
    node = bench.node()
    owner, other = node.client(), node.client()
    owner.put(b"a")
    kept = other.put(b"b")
    node.store.free_owner(owner.id)
    assert node.store.primaries() == [kept]


@pytest.mark.parametrize("size_bytes", [MIB, 20 * MIB])
def test_writes_to_a_private_view_are_seen_by_nobody_else(bench, size_bytes):
    node, data = bench.node(), os.urandom(size_bytes)
    client = node.client()
    client.put(b"odd")
    value = client.put(data)
    private = private_view(client.get(value)[5000:9000])
    private[:3] = b"abc"
    assert client.get(value) == data
    node.store.free_owner(client.id)
    client.put(bytes(size_bytes))
    assert private == b"abc" + data[5003:9000]
    node.store.free_owner(client.id)
    del private
    bench.until(lambda: node.stats().used_bytes == node.stats().fallback_bytes == 0)


def test_other_memory_has_no_private_view():
    assert private_view(memoryview(b"on the heap")) is None


def test_only_the_token_opens_the_arena(bench):
    node, outcomes = bench.node(), []

    def ask():
        for credentials in (Credentials("wrong"), bench.credentials):
            try:
                outcomes.append(request_arena(credentials, b"", node.id))
            except OSError as error:
                outcomes.append(error)

    threading.Thread(target=ask).start()
    bench.until(lambda: len(outcomes) == 2)
    assert "token" in str(outcomes[0])
    assert os.path.sameopenfile(outcomes[1].memory, node.store.files.memory)
    for fd in outcomes[1]:
        os.close(fd)


def test_an_idle_store_returns_its_free_pages_and_no_others(bench, monkeypatch):
    monkeypatch.setattr(space, "IDLE_S", 0.05)
    node, data = bench.node(64), os.urandom(3 * MIB)
    client = node.client()
    before, kept, after = (client.put(each) for each in (b"a" * 21 * MIB, data, b"b" * 20 * MIB))
    node.store.free([before.key, after.key])
    bench.until(
        lambda: os.fstat(node.store.files.memory).st_blocks * 512 <= 6 * MIB
    )  # with the index
    assert client.get(kept) == data
    assert client.get(client.put(data)) == data
