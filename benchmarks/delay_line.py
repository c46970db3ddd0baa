"""A link with a delay between the machines of `namespaces.py`, for kernels with or without netem.

Each machine gets a TUN device, and one process carries IP packets between them, late. TCP is end to
end, so its windows and handshakes feel the delay. The process takes its share of the cores.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager, suppress

_SET_INTERFACE, _SET_OFFLOADS = 0x400454CA, 0x400454D0
_TUN, _NO_PROTOCOL_HEADER, _OFFLOAD_HEADER = 0x1, 0x1000, 0x4000
_CHECKSUMS, _SEGMENTATION = 0x1, 0x2  # so that packets hold 64 KiB, as those of a veth do
_IP_HEADER = 10  # where it starts, after the offloads' header
_DESTINATION = slice(_IP_HEADER + 16, _IP_HEADER + 20)
_PACKET_BYTES = 2**16 + 64


@contextmanager
def delayed(network, machines, delay_s):
    """Within the `with`, a packet from one of the machines to another takes `delay_s` longer."""
    addresses, pipe = [machine.ip for machine in machines], subprocess.PIPE
    command = sys.executable, __file__, delay_s, *addresses
    with network.switch.start(*command, stdin=pipe, stdout=pipe) as line:
        if not line.stdout.readline():
            sys.exit("The delay needs /dev/net/tun.")
        for number, machine in enumerate(machines):
            network.switch.configure(f"link set slow{number} netns {machine.pid}")
            others = [ip for ip in addresses if ip != machine.ip]
            machine.configure(
                f"link set slow{number} txqueuelen 10000 up",
                *(f"route add {ip} dev slow{number} src {machine.ip}" for ip in others),
            )
        yield  # the devices and their routes go with the process


def _open_device(name):
    fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    flags = _TUN | _NO_PROTOCOL_HEADER | _OFFLOAD_HEADER
    fcntl.ioctl(fd, _SET_INTERFACE, struct.pack("16sH22x", name.encode(), flags))
    fcntl.ioctl(fd, _SET_OFFLOADS, _CHECKSUMS | _SEGMENTATION)
    return fd


def _carry_until_input_ends(delay_s, addresses):
    devices = {
        bytes(map(int, ip.split("."))): _open_device(f"slow{number}")
        for number, ip in enumerate(addresses)
    }
    with suppress(PermissionError):  # a wire does not wait for a core
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    print("ready", flush=True)
    watched, under_way, spare = [0, *devices.values()], deque(), []
    while True:
        wait_s = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        if 0 in (ready := select.select(watched, [], [], wait_s)[0]):
            return
        for fd in ready:
            buffer = spare.pop() if spare else memoryview(bytearray(_PACKET_BYTES))
            with suppress(OSError):  # its device is being moved
                size_bytes = os.readv(fd, [buffer])
                under_way.append((time.monotonic() + delay_s, buffer, size_bytes))
        while under_way and under_way[0][0] <= time.monotonic():
            _, buffer, size_bytes = under_way.popleft()
            with suppress(KeyError, OSError):  # it is for no machine, or for one that is not up yet
                os.write(devices[buffer[_DESTINATION].tobytes()], buffer[:size_bytes])
            spare.append(buffer)


if __name__ == "__main__":
    _carry_until_input_ends(float(sys.argv[1]), sys.argv[2:])
