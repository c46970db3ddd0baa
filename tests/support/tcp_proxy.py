"""A TCP proxy on loopback that can be broken, as a tunnel or a network is."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target, port=0):
        """`target` is HOST:PORT."""
        host, _, target_port = target.rpartition(":")
        self.refusing = False
        self.refused_start = b""  # of connections that are not passed on
        self.cut_after_bytes = None  # on each connection, both ways together
        self.hold_after_bytes = None  # likewise. Then nothing passes until `release`
        self.holding = threading.Event()
        self._released = threading.Event()
        self.connections = 0
        self._target = host, int(target_port)
        self._listener = socket.create_server(("127.0.0.1", port))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._open:
            _hang_up(self._open.pop())

    def release(self):
        self._released.set()

    def close(self):
        self.release()
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        while True:
            try:
                near, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        self._open.append(near)
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            if self.refusing:
                return
            if (start := self.refused_start) and near.recv(len(start), socket.MSG_PEEK) == start:
                return
            self.connections += 1
            passed = [0]
            back = threading.Thread(target=self._pump, args=(far, near, passed), daemon=True)
            back.start()
            self._pump(near, far, passed)
            back.join()

    def _pump(self, source, sink, passed):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**16):
                passed[0] += len(data)
                if self.hold_after_bytes and passed[0] > self.hold_after_bytes:
                    self.holding.set()
                    self._released.wait()
                if self.cut_after_bytes and passed[0] > self.cut_after_bytes:
                    sink.sendall(data[: len(data) // 2])
                    break
                sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
