"""Reads and writes with no word to the agent. No loop turns here but in a call that waits."""

import gc
import os
import random

import pytest

from shoal.model.settings import KIB, MIB
from shoal.model.values import Stored
from shoal.store import direct_reads, direct_writes

SIZE_BYTES = 200 * KIB


@pytest.fixture(autouse=True)
def no_timers(monkeypatch):
    """Locks stay locks, and room stays lent, unless a test says otherwise."""
    monkeypatch.setattr(direct_reads, "_LOCKED_S", 1000)
    monkeypatch.setattr(direct_writes, "_IDLE_S", 1000)


@pytest.fixture
def node(bench):
    return bench.node(64)


@pytest.fixture
def writer(node):
    client = node.client()
    node.store.free([value.key for value in client.borrow_room(SIZE_BYTES)])
    return client


@pytest.fixture
def reader(node):
    client = node.client()
    node.store.free([client.put(b"this maps the arena").key])
    return client


def fill(client, byte):
    """Writes over whatever is free."""
    values = [client.put(byte * SIZE_BYTES) for _ in range(40)]
    client.node.store.free([value.key for value in values])


def test_one_client_reads_what_another_wrote_while_the_agent_stands_still(node, writer, reader):
    told = len(node.additions)
    for data in [os.urandom(SIZE_BYTES - less) for less in (0, 1, 100)]:
        view = reader.store.read(writer.write(data))
        assert view == data and view.readonly
    assert len(node.additions) == told
    assert node.stats().objects == 3
    assert [creator for _, _, creator in node.additions[told:]] == [writer.id] * 3


def test_an_object_is_known_to_whoever_asks_first(bench, node, writer):
    data, far = os.urandom(SIZE_BYTES), bench.node().client()
    assert far.get(writer.write(data)) == data
    assert node.client().get(writer.write(data)) == data
    assert writer.write(data) in node.store.primaries()
    node.store.free([(freed := writer.write(data)).key])
    assert not node.store.is_resident(freed.key) and writer.store.read(freed) is None


def test_a_copy_from_another_node_is_asked_for_only_once(bench, reader):
    value = bench.node().client().put(data := os.urandom(SIZE_BYTES))
    assert reader.store.read(value) is None
    reader.get(value)
    assert reader.store.read(value) == data


def test_a_view_keeps_its_bytes_after_the_free_and_gives_them_back(bench, node, reader):
    value = reader.put(data := os.urandom(SIZE_BYTES))
    view, again = reader.store.read(value), reader.store.read(value)
    node.store.free([value.key])
    del again
    fill(reader, b"x")
    assert view == data and reader.store.read(value) is None
    assert node.stats().used_bytes == node.stats().pinned_bytes == SIZE_BYTES
    del view
    bench.until(lambda: node.stats().used_bytes == 0)


def test_a_view_keeps_its_bytes_when_its_object_is_spilled(bench):
    node = bench.node(4)
    client, data = node.client(), os.urandom(MIB)
    view = client.store.read(value := client.put(data))
    for _ in range(8):
        client.put(b"x" * MIB)
    assert not node.store.is_resident(value.key)
    assert view == data and client.get(value) == data


def test_what_is_held_for_long_becomes_a_pin(bench, node, reader, monkeypatch):
    monkeypatch.setattr(direct_reads, "_LOCKED_S", 0)
    view = reader.store.read(value := reader.put(data := os.urandom(SIZE_BYTES)))
    bench.until(lambda: list(node.store.pins()) == [(reader.id, value.key, SIZE_BYTES)])
    node.store.free([value.key])
    fill(reader, b"x")
    assert view == data
    del view
    bench.until(lambda: node.stats().used_bytes == 0)


def test_many_views_do_not_become_many_locks(bench, node, reader):
    values = [reader.put(bytes([number % 256]) * 64) for number in range(300)]
    views = [reader.store.read(value) for value in values]
    assert 100 < sum(view is not None for view in views) < 200
    reader.get(values[-1])
    assert reader.store.read(values[-1]) is not None


def test_a_child_s_view_outlives_its_parent_s(bench, node, reader):
    view = reader.store.read(value := reader.put(data := os.urandom(SIZE_BYTES)))
    go_on, told = os.pipe()
    if not (child := os.fork()):
        os.read(go_on, 1)
        os._exit(view != data)
    del view
    node.store.free([value.key])
    fill(reader, b"x")
    os.write(told, b"1")
    assert os.waitpid(child, 0)[1] == 0
    bench.until(lambda: node.stats().used_bytes == 0)


def test_a_dead_writer_s_objects_stay_and_its_room_comes_back(bench, node, reader):
    writer = node.client()
    node.store.free([value.key for value in writer.borrow_room(SIZE_BYTES)])
    value = writer.write(data := os.urandom(SIZE_BYTES))
    unnoted = Stored(writer.new_key(), SIZE_BYTES, [node.id])
    writer.store._writes._send = lambda *_: True  # it dies between the listing and the note
    assert writer.store.write(unnoted.key, SIZE_BYTES, [(0, data)])
    del writer.store._writes._arena  # which its timer would keep mapped
    writer.exit()
    gc.collect()
    bench.until(lambda: node.store._table.allocator.used_bytes == SIZE_BYTES)
    assert reader.store.read(value) == data and reader.store.read(unnoted) is None


class Meanwhile(list):
    """An object's parts, which act as a finalizer or a signal's handler may while it is written."""

    def __iter__(self):
        self.act()
        return super().__iter__()


def test_a_write_from_a_finalizer_shares_no_room_with_the_one_that_it_interrupts(node, writer):
    outer, inner = Stored(writer.new_key(), SIZE_BYTES, [node.id]), []
    parts = Meanwhile([(0, b"o" * SIZE_BYTES)])

    def act():
        inner.append(writer.write(b"i" * SIZE_BYTES) or writer.put(b"i" * SIZE_BYTES))
        writer.store._writes.give_back()
        fill(writer, b"x")

    parts.act = act
    assert writer.store.write(outer.key, SIZE_BYTES, parts)
    assert writer.get_all([outer, *inner]) == [b"o" * SIZE_BYTES, b"i" * SIZE_BYTES]


def test_an_interrupt_just_after_a_note_leaves_later_objects_whole(bench, node, writer):
    writes = writer.store._writes

    def send_and_raise(*note):
        del writes._send
        writes._send(*note)
        raise KeyboardInterrupt

    writes._send = send_and_raise
    with pytest.raises(KeyboardInterrupt):
        writer.write(b"a" * SIZE_BYTES)
    later = bench.until(lambda: writer.write(b"b" * SIZE_BYTES))
    assert writer.get(later) == b"b" * SIZE_BYTES


def test_an_object_that_is_read_again_and_again_is_the_last_to_leave(bench, monkeypatch):
    monkeypatch.setattr(direct_reads, "_LOCKED_S", 0)
    client = bench.node(8).client()
    hot = client.put(bytes(MIB))
    for _ in range(20):
        assert client.store.read(hot) is not None
        client.store.flush_garbage()
        client.put(bytes(MIB))


def test_lent_room_does_not_keep_a_large_object_out(node, writer, reader):
    assert node.store._lending.lent_bytes
    recalled = reader.create(64 * MIB)[1]
    reader.store.abort(recalled.key)
    reader.until(lambda: not node.store._lending.lent_bytes)
    assert isinstance(reader.create(64 * MIB)[1]._place, tuple)  # and not a file's path


def test_an_idle_writer_gives_its_room_back(bench, node, monkeypatch):
    monkeypatch.setattr(direct_writes, "_IDLE_S", 0.05)
    node.store.free([value.key for value in node.client().borrow_room(SIZE_BYTES)])
    bench.until(lambda: node.store._table.allocator.used_bytes == 0)


def test_a_writer_that_is_far_ahead_of_the_agent_loses_nothing(node):
    writer = node.client()
    written = writer.borrow_room(64)
    while (value := writer.write(b"x" * 64)) is not None:
        written.append(value)
    assert len(written) > 100
    assert {value.key for value in node.store.primaries()} == {value.key for value in written}


def test_long_lived_objects_do_not_strand_the_room_between_them(bench, node, writer):
    for number in range(640):
        value = bench.until(lambda: writer.write(bytes(SIZE_BYTES)))
        if number % 16:
            node.store.free([value.key])
    assert node.store.memory_bytes() < 24 * MIB  # 8 MiB live


@pytest.mark.parametrize("seed", range(4))
def test_no_wrong_byte_and_no_leak_under_pressure(bench, seed, monkeypatch):
    monkeypatch.setattr(direct_reads, "_LOCKED_S", 0.003)
    rng, node = random.Random(seed), bench.node(8)
    clients, live, views, direct = [node.client() for _ in range(3)], [], [], 0
    for step in range(1200):
        client, choice = rng.choice(clients), rng.random()
        if choice < 0.3 or not live:
            data = rng.randbytes(rng.choice([1, 5000, 90_000, 300_000]))
            direct += (value := client.write(data)) is not None
            live.append((value or client.put(data), data))
        elif choice < 0.6:
            value, data = rng.choice(live)
            views.append((client.store.read(value) or client.get(value), data))
        elif choice < 0.9 and views:
            assert bytes.__eq__(*map(bytes, views.pop(rng.randrange(len(views)))))
        elif step % 600 > 500:
            node.store.free([live.pop(rng.randrange(len(live)))[0].key for _ in live[::3]])
    assert direct and node.stats().spilled_objects
    assert all(view == data for view, data in views)
    views.clear()
    node.store.free([value.key for value, _ in live])
    bench.until(lambda: node.stats().used_bytes == node.stats().pinned_bytes == 0)
