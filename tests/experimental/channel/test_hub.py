import socket
from contextlib import ExitStack

from shoal.experimental.channel.hub import current_hub
from shoal.model import ids
from shoal.model.settings import MAX_UNPROVEN_THREADS
from steering import PATIENCE_S


def test_a_crowd_on_the_port_for_channels_keeps_no_one_out(local):
    hub = current_hub()
    address = ids.ip_of(hub.id), ids.port_of(hub.id)
    with ExitStack() as crowd:
        for _ in range(5 * MAX_UNPROVEN_THREADS):
            sock = crowd.enter_context(socket.create_connection(address, PATIENCE_S))
            assert sock.recv(1)  # its greeting
        hub.dial(hub.id, PATIENCE_S).close()
