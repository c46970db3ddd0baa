import errno
import os
import socket
from contextlib import closing

from shoal.wire.accepting import Acceptor, Strangers
from shoal.wire.credentials import Credentials
from shoal.wire.loop import Loop
from steering import eventually


def test_the_oldest_stranger_gives_way_and_the_proven_never_do():
    pushed_out = []
    strangers = Strangers(2, pushed_out.append)
    strangers.add("proven")
    strangers.discard("proven")
    for peer in "abcd":
        strangers.add(peer)
    assert pushed_out == ["a", "b"]


def test_a_low_limit_on_files_leaves_room_for_fewer(monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda _: 40)
    pushed_out = []
    strangers = Strangers(1024, pushed_out.append, files_each=4)
    for peer in range(13):
        strangers.add(peer)
    assert pushed_out == [0, 1, 2]


def test_accepting_goes_on_after_a_shortage():
    taken, shortages = [], []

    def take(sock):
        if not shortages:
            raise OSError(errno.EMFILE, "no more")
        taken.append(sock.getpeername())
        sock.close()

    listener = socket.create_server(("127.0.0.1", 0))
    with (
        closing(Loop(b"", Credentials("token"))) as loop,
        closing(Acceptor(loop, listener, take, shortages.append)),
        socket.create_connection(listener.getsockname()) as first,
        socket.create_connection(listener.getsockname()) as second,
    ):
        eventually(lambda: loop.dispatch(loop.poll(0.01)) or taken)
        assert (shortages, taken, first.recv(1)) == ([errno.EMFILE], [second.getsockname()], b"")
