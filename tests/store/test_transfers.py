import os
import socket
import threading

import pytest
from msgspec.structs import replace

from securing import treat_loopback_as_far
from shoal.model import ids
from shoal.model.settings import MIB
from shoal.store import admission, listener, sender, stream, tree
from shoal.store.outcomes import Miss
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.tokens import new_token


def pull(node, values, **options):
    outcomes = []
    return node.store.pull(values, outcomes.append, **options), outcomes


def begin_pull_by_hand(bench, source, value):
    """A puller that has been told SENDING, and reads no further."""
    opened = []

    def ask():
        sock = socket.create_connection((sockets.LOOPBACK, source.port))
        line = stream.Stream(bench.credentials.connect_blocking(sock, b"", source.id), 30)
        line.send(stream.COUNT.pack(1))
        line.send(stream.REQUEST.pack(value.key, value.size_bytes, b"slow", False))
        assert line.receive(stream.ANSWER.size).startswith(stream.SENDING)
        opened.append(line)

    threading.Thread(target=ask).start()
    bench.until(lambda: opened)
    return opened[0]


@pytest.mark.parametrize("size_bytes", [0, 1000, 9 * MIB + 1, 20 * MIB])
def test_an_object_is_pulled_once_for_all_its_readers(bench, size_bytes):
    source, target, data = bench.node(), bench.node(), os.urandom(size_bytes)
    value = source.client().put(data)
    early = target.client().start_get([value])
    assert target.client().get(value) == data
    bench.until(lambda: early and source.stats().pinned_bytes == 0)
    assert early[0] == data and target.stats().received_bytes == size_bytes
    assert target.additions == [(value.key, False, b"")]


def test_a_batch_brings_what_its_source_has_and_reports_the_rest(bench):
    source, blobs = bench.node(), [os.urandom(100_000) for _ in range(300)]
    client = source.client()
    values = [client.put(blob) for blob in blobs]
    source.store.free([value.key for value in values[::7]])
    for index, result in enumerate(bench.node(64).client().get_all(values)):
        assert result == blobs[index] if index % 7 else result.miss is Miss.LOST


def test_a_spilled_object_is_sent_from_its_file(bench):
    source, data = bench.node(), os.urandom(10 * MIB)
    client = source.client()
    value, _ = client.put(data), client.put(data)
    assert bench.node().client().get(value) == data
    assert source.stats().restored_objects == 0


def test_copies_are_evicted_and_adopted_ones_are_spilled(bench):
    source, target = bench.node(64), bench.node()
    copy, adopted = (source.client().put(bytes(7 * MIB)) for _ in range(2))
    client = target.client()
    client.get(copy)
    held, outcomes = pull(target, [adopted], adopt=True)
    bench.until(lambda: outcomes == [{}])
    held.release()
    client.put(bytes(15 * MIB))
    assert target.drops == [copy.key] and target.stats().spilled_bytes == 7 * MIB
    assert target.store.promote(adopted.key) and not target.store.promote(copy.key)


def test_a_wait_for_more_than_fits_needs_no_disk(bench):
    source, target, results = bench.node(64), bench.node(8), {}
    values = [source.client().put(bytes(3 * MIB)) for _ in range(10)]
    target.client().store.prefetch(values, results.__setitem__)
    bench.until(lambda: len(results) == 10)
    assert set(results.values()) == {None}
    assert target.stats().pinned_bytes == 0 and not bench.files("*")


def test_a_pull_that_overtakes_the_seal_waits_for_it(bench):
    source = bench.node()
    writer = source.client()
    value, block = writer.create(4)
    block.write([(0, b"late")])
    source.loop.call_later(0.1, lambda: writer.store.seal(block))
    assert bench.node().client().get(value) == b"late"


@pytest.mark.parametrize("fate", ["stopped", "frozen", "freed"])
def test_a_source_that_fails_gives_way_to_another_copy(bench, fate):
    first, second, data = bench.node(), bench.node(), os.urandom(MIB)
    value = first.client().put(data)
    second.client().get(value)
    if fate == "stopped":
        bench.stop(first)
    elif fate == "frozen":
        bench.frozen.add(first)
        second.loop.call_later(0.2, lambda: bench.declare_dead(first))
    else:
        first.store.free([value.key])
    readers = [bench.node().client() for _ in range(6)]  # each has its own order of sources
    results = [
        reader.start_get([replace(value, nodes=[first.id, second.id])]) for reader in readers
    ]
    bench.until(lambda: all(results), timeout_s=10)
    assert all(result[0] == data for result in results)


def test_bytes_that_their_source_did_not_vouch_for_are_thrown_away(bench):
    source, target, data = bench.node(), bench.node(), os.urandom(MIB)
    value = source.client().put(data)
    listener = sockets.listen_tcp(sockets.LOOPBACK)
    bench.ports[source.id] = 0
    flaky_id = ids.new_node_id(sockets.LOOPBACK, 1)
    bench.ports[flaky_id] = listener.getsockname()[1]

    def send_and_die():
        with listener, bench.credentials.accept_blocking(listener.accept()[0], flaky_id)[0] as sock:
            line = stream.Stream(sock, 30)
            line.receive(stream.COUNT.size + stream.REQUEST.size)
            line.send(stream.ANSWER.pack(stream.SENDING, b"") + bytes(MIB))
            line.receive(1)
        bench.ports[source.id] = source.port

    threading.Thread(target=send_and_die).start()
    assert target.client().get(replace(value, nodes=[flaky_id, source.id])) == data


def test_transfers_work_when_encrypted(bench, monkeypatch):
    treat_loopback_as_far(monkeypatch)
    bench.credentials = Credentials(new_token())
    client, blobs = bench.node().client(), [os.urandom(mib * MIB) for mib in (10, 10, 20, 1)]
    # Round the sizes of a record, and from which the puller sleeps through several.
    blobs += [os.urandom(kib * 1024 + more) for kib in (256, 1792) for more in (-1, 0, 1)]
    blobs.append(b"")
    values = [client.put(blob) for blob in blobs]
    assert [view.tobytes() for view in bench.node(64).client().get_all(values)] == blobs


def test_an_object_is_lost_when_its_only_node_is_declared_dead(bench):
    source, target = bench.node(), bench.node()
    value = source.client().put(bytes(MIB))
    bench.stop(source)
    target.loop.call_later(0.2, lambda: bench.declare_dead(source))
    failure = target.client().get(value)
    assert failure.miss is Miss.LOST and source.id.hex() in failure.detail
    assert target.stats().used_bytes == 0


def test_a_source_out_of_reach_brings_a_warning_and_then_a_timeout(bench):
    source = bench.node()
    target = bench.node(fetch_warn_timeout_milliseconds=1, fetch_fail_timeout_milliseconds=1000)
    value = source.client().put(bytes(MIB))
    bench.ports[source.id] = 0
    assert target.client().get(value).miss is Miss.TIMED_OUT
    assert len(target.warnings) == 1 and target.stats().used_bytes == 0


def test_a_source_whose_port_is_learnt_late_is_used(bench):
    source, target = bench.node(), bench.node()
    value = source.client().put(b"data")
    bench.ports[source.id] = 0
    target.loop.call_later(0.1, lambda: bench.ports.update({source.id: source.port}))
    assert target.client().get(value) == b"data"


@pytest.fixture(params=["plain", "encrypted"])
def either_bench(request, bench, monkeypatch):
    if request.param == "encrypted":
        treat_loopback_as_far(monkeypatch)
        bench.credentials = Credentials(new_token())
    return bench


@pytest.mark.parametrize("size_mib", [1, 24])
@pytest.mark.parametrize("at_once", [True, False])
def test_no_node_sends_more_than_three_copies_of_a_broadcast(
    either_bench, monkeypatch, size_mib, at_once
):
    monkeypatch.setattr(sender, "_TREE_LIFE_S", 600)
    monkeypatch.setattr(stream, "ANSWER_WITHIN_S", 600)
    bench, data, results = either_bench, os.urandom(size_mib * MIB), []
    value = bench.node(32).client().put(data)
    for client in [bench.node(32).client() for _ in range(8)]:
        results.append(client.start_get([value]))
        bench.until(lambda: at_once or all(results))
    bench.until(lambda: all(results))
    assert all(result[0].tobytes() == data for result in results)
    bench.until(lambda: sum(node.stats().sent_bytes for node in bench.nodes) == 8 * len(data))
    assert max(node.stats().sent_bytes for node in bench.nodes) <= 3 * len(data)


def test_broadcasts_of_many_objects_from_every_node_all_arrive(either_bench):
    clients = [either_bench.node(64).client() for _ in range(6)]
    blobs = [os.urandom(size) for _ in clients for size in (MIB, 1000, MIB + 1, 2 * MIB)]
    values = [clients[index // 4].put(blob) for index, blob in enumerate(blobs)]
    results = [client.start_get(values) for client in clients]
    either_bench.until(lambda: all(len(result) == len(values) for result in results))
    for result in results:
        assert [result[index].tobytes() for index in range(len(blobs))] == blobs


@pytest.mark.parametrize("fate", ["leaves", "is declared dead"])
def test_a_node_that_fails_in_the_middle_of_a_tree_costs_only_time(either_bench, monkeypatch, fate):
    monkeypatch.setattr(tree, "MOST_COPIES", 1)  # so that all later nodes are below the second
    monkeypatch.setattr(stream, "ANSWER_WITHIN_S", 600)
    bench, data, over = either_bench, os.urandom(24 * MIB), threading.Event()
    source, *nodes = (bench.node(32) for _ in range(7))
    value, middle, results = source.client().put(data), nodes[1], {}
    mapping = middle.store._space.arena.mapping
    # It takes in and passes on the first 4 MiB, and no more.
    monkeypatch.setattr(mapping, "prepare", lambda offset, _: offset < 4 * MIB or over.wait())
    try:
        for node in nodes:
            results[node] = node.client().start_get([value])
            bench.until(lambda n=node: results[n] or n.store._loader.inflow_of(value.key))
        assert not any(results[node] for node in nodes[1:])
        del results[middle]
        if fate == "leaves":
            bench.stop(middle)
        else:
            bench.frozen.add(middle)
            bench.declare_dead(middle)
        bench.until(lambda: all(results.values()))
    finally:
        over.set()
    assert all(result[0].tobytes() == data for result in results.values())
    bench.until(lambda: source.stats().pinned_bytes == 0)


def test_a_puller_that_is_sent_to_a_node_without_the_object_gets_it_from_the_source(bench):
    source, data = bench.node(), os.urandom(MIB)
    value = source.client().put(data)
    for node in [bench.node() for _ in range(3)]:
        node.client().get(value)
        node.store.free([value.key])
    assert bench.node().client().get(value) == data


def test_a_source_forgets_its_trees(bench, monkeypatch):
    monkeypatch.setattr(sender, "_TREE_LIFE_S", 0.01)
    source = bench.node(32)
    value = source.client().put(bytes(24 * MIB))
    slow = begin_pull_by_hand(bench, source, value)
    assert list(source.store._sender._trees) == [value.key]
    slow.sock.close()
    bench.until(lambda: not source.store._sender._trees)


def test_a_stalled_puller_holds_only_its_own_object_and_only_until_it_goes(bench):
    source, data = bench.node(64), os.urandom(20 * MIB)
    client = source.client()
    value = client.put(data)
    slow = begin_pull_by_hand(bench, source, value)
    assert bench.node(64).client().get(value) == data
    source.store.free([value.key])
    client.put(bytes(20 * MIB))
    assert slow.receive(MIB) == data[:MIB]
    slow.sock.close()
    bench.until(lambda: source.stats().used_bytes == 20 * MIB)


def test_strangers_get_nothing_and_keep_nobody_out(bench, monkeypatch):
    monkeypatch.setattr(listener, "MAX_UNPROVEN_THREADS", 4)
    source = bench.node()
    value = source.client().put(b"secret")
    strangers = [socket.create_connection((sockets.LOOPBACK, source.port), 30) for _ in range(10)]
    strangers[-1].sendall(stream.REQUEST.pack(value.key, value.size_bytes, b"", True) * 2)
    assert bench.node().client().get(value) == b"secret"
    for stranger in (strangers[0], strangers[-1]):
        heard = b""
        try:
            while data := stranger.recv(1000):
                heard += data
        except ConnectionResetError:
            pass
        assert b"secret" not in heard
    for stranger in strangers:
        stranger.close()


def test_tasks_whose_arguments_do_not_fit_together_run_in_turn(bench):
    source, target = bench.node(64), bench.node()
    client = source.client()
    pulls = [pull(target, [client.put(bytes(3 * MIB)) for _ in range(4)]) for _ in range(3)]
    for turn, (held, outcomes) in enumerate(pulls):
        bench.until(lambda outcomes=outcomes: outcomes == [{}])
        assert [later.waiting_for_room for later, _ in pulls[turn + 1 :]] == [True] * (2 - turn)
        assert target.stats().queued_pulls == 2 - turn
        held.release()
    assert target.stats().pinned_bytes == 0 and not bench.files("*")


def test_a_get_passes_queued_arguments(bench):
    source, target = bench.node(64), bench.node()
    running, queued, wanted = (source.client().put(bytes(mib * MIB)) for mib in (8, 8, 4))
    pull(target, [running])
    waiting, _ = pull(target, [queued])
    assert target.client().get(wanted) == bytes(4 * MIB)
    assert waiting.waiting_for_room


def test_arguments_that_never_get_room_fall_back_in_the_end(bench, monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_S", 0.1)
    source, target = bench.node(64), bench.node()
    pull(target, [source.client().put(bytes(10 * MIB))])
    _, outcomes = pull(target, [source.client().put(bytes(10 * MIB))])
    bench.until(lambda: outcomes == [{}])
    assert target.stats().fallback_bytes == 10 * MIB


def test_a_pull_reports_later_with_its_failures_and_never_after_a_release(bench):
    node = bench.node()
    value = node.client().put(b"data")
    unknown = replace(value, key=b"unknown")
    released, silence = pull(node, [value])
    _, outcomes = pull(node, [value, unknown])
    _, empty = pull(node, [])
    released.release()
    assert not outcomes and not empty
    bench.until(lambda: outcomes and empty)
    assert list(outcomes[0]) == [unknown.key] and empty == [{}] and not silence
