"""Machines as network namespaces on one switch, which reach nothing else, and a capture.

Each namespace is held by a process and has no name, so none outlives the test.
"""

import functools
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack

_PATIENCE_S = 60
_IP = "/usr/sbin/ip" if os.path.exists("/usr/sbin/ip") else "ip"


@functools.cache
def can_make_namespaces():
    trial = ["unshare", "--net", _IP, "link", "add", "type", "veth"]
    try:
        return subprocess.run(trial, capture_output=True).returncode == 0
    except OSError:
        return False


class Machine:
    """`enter` is what to put before a command to run it there."""

    def __init__(self, stack, ip="", ipv6=""):
        self.ip, self.ipv6 = ip, ipv6
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("SHOAL_", "RAY_"))}
        self._stack = stack
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        process = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(process).stdout.readline()
        self.pid = process.pid
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.configure("link set lo up")

    def configure(self, *lines):
        text = "\n".join(lines)
        subprocess.run([*self.enter, _IP, "-batch", "-"], input=text, text=True, check=True)

    def start(self, *command, env=None, **options):
        """A process that gets SIGINT when the network is taken down."""
        command = [*self.enter, *map(str, command)]
        process = subprocess.Popen(command, env={**self.env, **(env or {})}, text=True, **options)
        self._stack.callback(_stop, process)
        return process

    def run(self, *command, env=None, check=True):
        """What it printed, to either stream."""
        process = self.start(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=_PATIENCE_S)[0]
        assert not (check and process.returncode), output
        return output

    def python(self, program, *arguments, **options):
        return self.run(sys.executable, "-c", program, *arguments, **options)

    def shoal(self, *arguments, **options):
        return self.run(sys.executable, "-m", "shoal.cli", *arguments, **options)

    def start_node(self, *flags, env=None):
        """Returns once it has joined."""
        command = sys.executable, "-m", "shoal.cli", "start", "--block", *flags
        process = self.start(*command, env=env, stdout=subprocess.PIPE)
        assert "has joined" in process.stdout.readline()
        return process


def _stop(process):
    with process:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_PATIENCE_S / 4)
        except subprocess.TimeoutExpired:
            process.kill()


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.switch = Machine(self)
        self.switch.configure("link add switch type bridge", "link set switch up")
        self._count = 0

    def add_machine(self):
        number = self._count = self._count + 1
        machine = Machine(self, f"10.77.0.{number}", f"fd77::{number}")
        self.switch.configure(
            f"link add port{number} type veth peer name eth0 netns {machine.pid}",
            f"link set port{number} master switch up",
        )
        machine.configure(
            f"address add {machine.ip}/24 dev eth0",
            f"address add {machine.ipv6}/64 dev eth0 nodad",
            "link set eth0 up",
            "route add default dev eth0",
        )
        return machine

    def capture(self):
        return Capture(self.switch.enter)


class Capture:
    """After the `with`, `data` is every packet that the namespace of `enter` took in or sent.

    Loopback is left out, and `dropped` counts the packets that were missed.
    """

    def __init__(self, enter=()):
        self._command = [*enter, sys.executable, __file__]
        self.data, self.dropped = b"", 0

    def __enter__(self):
        self._file = tempfile.TemporaryFile()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=self._file, stderr=pipe)
        assert (line := self._process.stderr.readline()) == b"ready\n", line
        return self

    def __exit__(self, *_):
        with self._file:
            self.dropped = int(self._process.communicate(timeout=_PATIENCE_S)[1])
            self._file.seek(0)
            self.data = self._file.read()

    def holds(self, text):
        return text.encode() in self.data


def _capture_until_input_ends():
    import select

    every_protocol, so_rcvbufforce, sol_packet, packet_statistics = 3, 33, 263, 6
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(every_protocol))
    sock.setsockopt(socket.SOL_SOCKET, so_rcvbufforce, 2**28)
    print("ready", file=sys.stderr, flush=True)
    while sock in select.select([sock, sys.stdin], [], [])[0]:
        packet, (interface, *_) = sock.recvfrom(2**18)
        if interface != "lo":
            sys.stdout.buffer.write(packet)
    _, dropped = struct.unpack("II", sock.getsockopt(sol_packet, packet_statistics, 8))
    print(dropped, file=sys.stderr)


if __name__ == "__main__":
    _capture_until_input_ends()
