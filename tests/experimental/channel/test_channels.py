import gc
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import shoal
from channel_probes import ring_files
from shoal.dag import CompiledDAG
from shoal.exceptions import RayChannelError, RayChannelTimeoutError, RaySystemError
from shoal.experimental.channel import (
    BufferedSharedMemoryChannel,
    CachedChannel,
    Channel,
    CompositeChannel,
    IntraProcessChannel,
    TorchTensorType,
)
from shoal.experimental.channel.hub import current_hub
from shoal.model import ids
from shoal.wire.credentials import Credentials
from steering import eventually


@shoal.remote(num_cpus=0)
class Party:
    def run(self, function, *args):
        return function(*args)

    def read(self, channel, count=1):
        return [channel.read(30) for _ in range(count)]

    def make(self, readers):
        self.channel = Channel(shoal.get_runtime_context().current_actor, readers)
        return self.channel

    def write(self, value):
        self.channel.write(value)


def here():
    return shoal.get_runtime_context().get_node_id()


def seat(actor):
    return actor, shoal.get(actor.run.remote(here))


def two_nodes(cluster):
    cluster.add_node()
    far = cluster.add_node(resources={"far": 10})
    cluster.connect()
    return far, Party.options(resources={"far": 1})


def test_every_reader_gets_every_value_as_the_channel_grows(local):
    readers = [Party.remote() for _ in range(3)]
    channel = Channel(None, [seat(each) for each in readers], 100)
    values = [1, "two", None, b"x" * 50_000, {"k": [1.5]}, b"y" * 5_000_000, 7]
    reads = [each.read.remote(channel, len(values)) for each in readers]
    for value in values:
        channel.write(value)
    assert shoal.get(reads) == [values] * 3


def test_a_buffered_writer_can_be_ahead_by_its_buffers(local):
    channel = BufferedSharedMemoryChannel(None, [(None, here())], 3)
    for number in range(3):
        channel.write(number, 0)
    with pytest.raises(RayChannelTimeoutError):
        channel.write(3, 0.01)
    assert [channel.read(), channel.read()] == [0, 1]
    assert (channel.next_write_index, channel.next_read_index) == (0, 2)
    assert channel.read() == 2
    with pytest.raises(RayChannelTimeoutError):
        channel.read(0.01)


def test_an_array_that_is_kept_never_changes_and_blocks_nothing(local):
    channel = Channel(None, [(None, here())])
    arrays = []
    for number in range(8):
        channel.write(np.full(100_000, number), 1)
        arrays.append(channel.read(1))
    channel.close()
    assert [set(array) for array in arrays] == [{number} for number in range(8)]
    assert not arrays[0].flags.writeable


def test_an_exception_is_a_value(local):
    channel = Channel(None, [(None, here())])
    channel.write(KeyError("k"))
    assert repr(channel.read()) == "KeyError('k')"


def test_a_reference_outlives_the_writer_s_own_hold_on_it(local):
    reader = Party.remote()
    channel = Channel(None, [seat(reader)])

    def read_then_get():
        (ref,) = channel.read(30)
        assert [channel.read(30) for _ in range(3)] == [0, 1, 2]
        return shoal.get(ref).sum()

    channel.write([shoal.put(np.ones(100_000))])
    total = reader.run.remote(read_then_get)
    for number in range(3):
        channel.write(number)
    assert shoal.get(total) == 100_000


def test_the_driver_reads_as_its_proxy(local):
    writer = Party.remote()
    channel = shoal.get(writer.make.remote([(CompiledDAG.DAGDriverProxyActor.remote(), here())]))
    writer.write.remote("hello")
    assert channel.read(30) == "hello"
    with pytest.raises(RaySystemError, match="more readers than were listed"):
        shoal.get(Party.remote().read.remote(channel))
    with pytest.raises(RaySystemError, match="Only the process that made"):
        channel.write(1)


def test_a_close_from_any_process_wakes_a_waiting_writer_and_reader(local):
    full, empty = Channel(None, [(None, here())]), Channel(None, [(None, here())])
    full.write(1)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(full.write, 2, 30), pool.submit(empty.read, 30)]
        shoal.get(Party.remote().run.remote(lambda: (full.close(), empty.close())))
        for wait in waits:
            with pytest.raises(RayChannelError, match=r"Channel closed: close\(\) was called"):
                wait.result()


@pytest.mark.parametrize("has_read", [True, False])
def test_a_dead_reader_fails_a_waiting_write(local, has_read):
    reader = Party.remote()
    channel = Channel(None, [seat(reader)])
    if has_read:
        channel.write(0)
        shoal.get(reader.read.remote(channel))
    channel.write(1)
    shoal.kill(reader)
    with pytest.raises(RayChannelError, match="Channel closed"):
        channel.write(2, 30)


def test_a_dead_writer_fails_a_read_once_its_values_are_read(local):
    writer = Party.remote()
    channel = shoal.get(writer.make.remote([(None, here())]))
    channel.ensure_registered_as_reader()
    shoal.get(writer.write.remote("last"))
    shoal.kill(writer)
    assert channel.read(30) == "last"
    with pytest.raises(RayChannelError, match="is gone"):
        channel.read(30)


def test_a_channel_is_freed_with_its_last_copy(local):
    reader = Party.remote()
    before = ring_files()
    channel = Channel(None, [seat(reader)])
    own = ring_files() - before
    channel.write(1)
    assert shoal.get(reader.read.remote(channel)) == [1]
    pid = shoal.get(reader.run.remote(os.getpid))
    assert ring_files(pid) == own != set()
    del channel
    eventually(lambda: not own & ring_files() and not ring_files(pid))


def test_a_forked_child_cannot_disturb_its_parent_s_channel(local):
    channel = Channel(None, [(None, here())])
    channel.ensure_registered_as_reader()
    channel.write("mine")
    if not (pid := os.fork()):
        try:
            with pytest.raises(RayChannelError, match="forked child"):
                channel.read(1)
            channel.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert channel.read(1) == "mine"


def test_a_connection_with_the_wrong_token_is_refused(local):
    hub = current_hub()
    with (
        socket.create_connection((ids.ip_of(hub.id), ids.port_of(hub.id))) as sock,
        pytest.raises(ConnectionError, match="token is wrong"),
    ):
        Credentials("not the token").connect_blocking(sock, hub.id, hub.id)


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: Channel(None, []), ValueError, "at least one reader"),
        (lambda: Channel(None, [(None, "abc")]), ValueError, "its node's id"),
        (lambda: Channel(None, [("actor", here())]), TypeError, "actors or None"),
        (lambda: Channel(None, [(None, here())], -1), ValueError, "The size"),
        (lambda: Channel(Party.remote(), [(None, here())]), ValueError, "made by its writer"),
        (lambda: Channel(None, [(None, here())]).read(-2), ValueError, "timeout"),
        (lambda: Channel(None, [seat(Party.remote())]).read(), RaySystemError, "not among"),
        (lambda: BufferedSharedMemoryChannel(None, [(None, here())], 0), ValueError, "num_shm"),
        (lambda: TorchTensorType(transport="nccl"), ValueError, "nccl"),
    ],
)
def test_bad_input_is_named(local, make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_an_in_process_channel_hands_over_the_object_to_each_reader():
    channel, value = IntraProcessChannel(2), object()
    channel.write(value)
    assert channel.read() is value
    with pytest.raises(ValueError, match="1 reads to go"):
        channel.write(value)
    assert pickle.loads(pickle.dumps(channel)).read() is value
    with pytest.raises(ValueError, match="no value"):
        channel.read()


def test_a_cached_channel_takes_each_value_once(local):
    channel = CachedChannel(2, Channel(None, [(None, here())]))
    channel.write([1])
    first = channel.read(1)
    channel.write([2])
    assert channel.read(1) is first
    assert channel.read(1) == [2]


def test_a_composite_channel_serves_its_writer_and_others(local):
    def write_and_read():
        me = shoal.get_runtime_context().current_actor
        channel = CompositeChannel(me, [(me, here()), (None, here())], 1)
        channel.write(value := ["value"])
        assert channel.read() is value
        with pytest.raises(RayChannelTimeoutError):
            channel.write("no room", 0)
        with pytest.raises(ValueError, match="no value"):
            channel.read()
        return channel

    writer = Party.remote()
    assert shoal.get(writer.run.remote(write_and_read)).read(30) == ["value"]


def test_tensors_of_any_dtype_arrive_and_can_be_written_to(local):
    torch = pytest.importorskip("torch")
    channel = Channel(None, [(None, here())])
    for size in (4, 200_000):
        channel.write(tensor := torch.randn(size, dtype=torch.bfloat16))
        assert torch.equal(channel.read().add_(1), tensor + 1)
    TorchTensorType().register_custom_serializer()
    try:
        channel.write([torch.ones(3, requires_grad=True) * 2, torch.empty(0)])
        doubled, empty = channel.read()
    finally:
        shoal.util.deregister_serializer(torch.Tensor)
    assert (doubled.tolist(), doubled.requires_grad, empty.shape) == ([2, 2, 2], False, (0,))


def test_only_those_who_use_channels_import_them():
    program = (
        "import sys, shoal.api, shoal.dag; assert 'shoal.experimental.channel' not in sys.modules;"
        "import shoal.dag.compiled_dag_node; assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_shutdown_ends_a_waiting_read_and_frees_everything(disconnected):
    shoal.init("local", num_cpus=1, include_dashboard=False)
    before = ring_files()
    channel = Channel(None, [(None, here())])
    channel.ensure_registered_as_reader()
    with ThreadPoolExecutor() as pool:
        wait = pool.submit(channel.read, 30)
        shoal.shutdown()
        assert "left the cluster" in str(wait.exception())
    del channel, wait
    eventually(lambda: gc.collect() >= 0 and ring_files() <= before)


def test_values_cross_to_a_node_once_for_all_its_readers(cluster):
    _, far = two_nodes(cluster)
    readers = [far.remote() for _ in range(3)]
    channel = Channel(None, [seat(each) for each in readers])
    values = [*range(100), os.urandom(3_000_000), "last"]
    channel.write(values[0])  # before any reader has come
    reads = [each.read.remote(channel, len(values)) for each in readers]
    for value in values[1:]:
        channel.write(value, 30)
    assert shoal.get(reads) == [values] * 3
    port = ids.port_of(current_hub().id)
    ours = [each for each in psutil.Process().net_connections("tcp") if each.laddr.port == port]
    assert sum(each.status == "ESTABLISHED" for each in ours) == 2  # one link, and one stream
    rings = shoal.get([each.run.remote(ring_files) for each in readers])
    assert rings[0] == rings[1] == rings[2] and rings[0].isdisjoint(ring_files())

    channel.write(1, 30)
    channel.write(2, 30)
    with pytest.raises(RayChannelTimeoutError):
        channel.write(3, 0.2)
    shoal.get(readers[1].run.remote(channel.close))
    with pytest.raises(RayChannelError, match=r"close\(\) was called"):
        channel.write(3, 30)


def test_a_killed_node_fails_the_reads_and_writes_of_others(cluster):
    node, far = two_nodes(cluster)
    party = far.remote()
    inward, outward = shoal.get(party.make.remote([(None, here())])), Channel(None, [seat(party)])
    inward.ensure_registered_as_reader()
    outward.write(1)
    cluster.remove_node(node, allow_graceful=False)
    with pytest.raises(RayChannelError, match="Channel closed"):
        inward.read(30)
    with pytest.raises(RayChannelError, match="Channel closed"):
        outward.write(2, 30)
