import os
import signal
import threading

import pytest

from channel_probes import ring_bytes, ring_files
from shoal.exceptions import RayChannelError, RayChannelTimeoutError
from shoal.experimental.channel.ends import Outlet, encode
from shoal.experimental.channel.extents import SharedFile
from shoal.experimental.channel.ring import BROKEN, CLOSED, Ring, RingReader, RingWriter
from shoal.worker.serialization import deserialize

MIB = 2**20


def make(seats=1, depth=1):
    ring = Ring.create(seats, depth, 1000)
    views = [Ring(SharedFile(ring.file.mapping.reopen()), seats, depth) for _ in range(seats)]
    return Outlet(RingWriter(ring), []), *(RingReader(view, at) for at, view in enumerate(views))


def read(reader, timeout_s=30):
    return deserialize(reader.take(timeout_s, 0)[1])


def pattern(number):
    return bytes([number % 251]) * (7919 * number % 40_000)


def test_readers_in_other_processes_see_every_value_whole_and_in_order():
    outlet, *readers = make(seats=2, depth=3)
    children = []
    for seat, reader in enumerate(readers):
        if not (pid := os.fork()):
            try:
                own = RingReader(reader.ring, seat)
                os._exit(any(read(own) != pattern(number) for number in range(2000)))
            finally:
                os._exit(2)
        children.append(pid)
    for number in range(2000):
        outlet.write(encode(pattern(number)), 30)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]


def test_values_of_every_size_around_a_slot_s_arrive():
    outlet, reader = make()
    for size in [0, *range(8100, 8200), *range(16_200, 16_400)]:
        outlet.write(encode(value := os.urandom(size)), 1)
        assert read(reader) == value


def test_a_write_that_times_out_on_one_reader_costs_the_others_nothing():
    outlet, quick, slow = make(seats=2)
    outlet.write(encode(1), 0)
    assert read(quick) == 1
    for _ in range(2):
        with pytest.raises(RayChannelTimeoutError):
            outlet.write(encode(2), 0.01)
    assert read(slow) == 1
    outlet.write(encode(3), 0)
    assert (read(quick), read(slow)) == (3, 3)


def test_a_broken_ring_gives_what_it_holds_and_a_closed_one_does_not():
    outlet, reader = make(depth=3)
    outlet.write(encode(1), 0)
    outlet.write(encode(2), 0)
    outlet.writer.ring.end(BROKEN, "the writer died")
    assert read(reader) == 1
    outlet.writer.ring.end(CLOSED, "later")
    with pytest.raises(RayChannelError, match="Channel closed: the writer died"):
        read(reader)


def test_large_values_reuse_their_memory_unless_a_reader_keeps_them():
    before = ring_files()
    outlet, reader = make()
    own = ring_files() - before
    kept = []
    for number in range(60):
        outlet.write(encode(bytes([number]) * 3 * MIB), 1)
        view = reader.take(1, 0)[1]
        if number < 5:
            kept.append(view)
        del view
    assert [deserialize(view) for view in kept] == [bytes([n]) * 3 * MIB for n in range(5)]
    assert 15 * MIB < ring_bytes(own) < 30 * MIB
    del kept[1:]
    outlet.writer.extents.trim()
    assert ring_bytes(own) < 5 * MIB
    assert deserialize(kept[0]) == bytes(3 * MIB)


def test_an_interrupt_in_a_long_wait_loses_nothing():
    outlet, reader = make()
    main = threading.get_ident()
    interrupt = threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGINT])
    reader.on_idle = lambda: interrupt.ident or interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        read(reader)
    reader.on_idle = None
    outlet.write(encode("after"), 0)
    assert read(reader) == "after"
