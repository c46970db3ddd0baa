"""The gateway's process. The head's node starts it, and starts it again if it dies."""

from __future__ import annotations

import asyncio
import gc
import os
import socket
import sys
import traceback
from functools import partial
from typing import NoReturn

import msgspec

from shoal.gateway.heap import keep_freed_memory
from shoal.gateway.orders import FIRST_DASHBOARD_FD, LIFELINE_FD, READY, GatewayOrders
from shoal.gateway.services import Services
from shoal.launch import linux
from shoal.model.settings import HANDSHAKE_TIMEOUT_S, IDLE_CONNECTION_S, MAX_FRAME_BYTES, MIB
from shoal.wire.credentials import Credentials
from shoal.wire.sockets import EVERYWHERE, LOOPBACK, listen_tcp, parse_address

_SERVER_OPTIONS = {
    "grpc.max_receive_message_length": MAX_FRAME_BYTES + 2 * MIB,  # and those framed with it
    "grpc.max_send_message_length": -1,
    # Connections without a call are bounded by time here, and by number in `ClientPort`.
    "grpc.server_handshake_timeout_ms": int(HANDSHAKE_TIMEOUT_S * 1000),
    "grpc.max_connection_idle_ms": int(IDLE_CONNECTION_S * 1000),
    # A call buffers data while it waits for the token check, so more are cancelled. No one
    # connection can bring that about.
    "grpc.server.max_pending_requests": 512,
    "grpc.server.max_pending_requests_hard_limit": 512,
    "grpc.max_concurrent_streams": 256,
    # Finds clients that vanished without a word, and lets them look for the gateway likewise.
    "grpc.keepalive_time_ms": 15_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.ping_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
    "grpc.http2.max_ping_strikes": 0,
}


def main() -> NoReturn:
    lifeline = socket.socket(fileno=LIFELINE_FD)
    try:
        linux.set_name("shoal-gateway")
        keep_freed_memory()
        lifeline.set_inheritable(False)
        asyncio.run(_serve(lifeline))
    except (OSError, ValueError) as error:
        lifeline.send(f"!The gateway cannot start: {error}".encode())
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)


async def _serve(lifeline: socket.socket) -> None:
    orders = msgspec.msgpack.decode(lifeline.recv(2**16), type=GatewayOrders)
    asyncio.get_running_loop().add_reader(lifeline, os._exit, 0)
    credentials = Credentials.with_token(orders.token)
    head_address, node_id = orders.membership.head_address, orders.membership.node.id
    credentials.hosts = [head_address[0], socket.gethostname(), "localhost", LOOPBACK]
    services = Services(credentials, head_address, node_id)
    fds = range(FIRST_DASHBOARD_FD, FIRST_DASHBOARD_FD + orders.dashboard_sockets)
    listeners = [socket.socket(fileno=fd) for fd in fds]
    for listener in listeners:
        listener.set_inheritable(False)
    # Held, since a server that is collected stops.
    _server = await _serve_grpc(services, orders) if orders.grpc_addresses else None
    lifeline.send(READY)  # the dashboard's socket is listening already
    if listeners:
        try:
            _dashboard = await _serve_http(services, listeners)
        except Exception:  # clients and jobs do not need it
            traceback.print_exc()
    gc.freeze()
    gc.enable()
    await services.jobs.tend()


async def _serve_grpc(services: Services, orders: GatewayOrders) -> object:
    # Read at the import. Otherwise each stranger's failed TLS handshake is a line in the log.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from shoal.client.sequencing import GRPC_OPTIONS
    from shoal.gateway.admin_service import AdminService
    from shoal.gateway.client_port import ClientPort
    from shoal.gateway.client_service import ClientService
    from shoal.gateway.grpc_sockets import GrpcSockets
    from shoal.gateway.jobs_service import JobsService
    from shoal.gateway.lanes import Lanes
    from shoal.gateway.packages_service import PackagesService
    from shoal.gateway.serve_service import ServeService
    from shoal.gateway.splice import Splicer
    from shoal.protocol import admin_pb2_grpc, client_pb2_grpc, jobs_pb2_grpc, serve_pb2_grpc
    from shoal.protocol.token_check import RequireToken

    credentials, lanes, splicer = services.credentials, Lanes(), Splicer()
    port = ClientPort(credentials, lanes, splicer)
    server = grpc.aio.server(
        interceptors=[RequireToken(credentials.tokens, port.on_proven)],
        options=[*_SERVER_OPTIONS.items(), *GRPC_OPTIONS.items()],
    )
    admin_pb2_grpc.add_AdminServicer_to_server(AdminService(services.head), server)
    jobs_pb2_grpc.add_JobsServicer_to_server(JobsService(services.jobs, services.histories), server)
    client_pb2_grpc.add_PackagesServicer_to_server(PackagesService(services.head), server)
    serve_pb2_grpc.add_ServeServicer_to_server(ServeService(services.serve), server)
    clients = ClientService(credentials, services.head, orders.membership, lanes, splicer)
    server.add_generic_rpc_handlers([clients.handler()])
    addresses = [parse_address(address, 0) for address in orders.grpc_addresses]
    encrypts = any(credentials.encrypts_at(ip) for ip, _ in addresses)
    grpc_sockets = GrpcSockets(server, credentials.certificates if encrypts else None)
    await server.start()
    port.serve([_listen(*address) for address in addresses], grpc_sockets)
    return server


def _listen(ip: str, port: int) -> socket.socket:
    """Either wildcard takes both families, as on any gRPC server."""
    if ip in EVERYWHERE and socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, backlog=socket.SOMAXCONN, dualstack_ipv6=True
        )
    return listen_tcp(ip, port)


async def _serve_http(services: Services, listeners: list[socket.socket]) -> object:
    from shoal.gateway.dashboard.app import build_app
    from shoal.gateway.dashboard.server import DashboardServer

    server = DashboardServer(services.credentials, partial(build_app, services))
    await server.start(listeners)
    return server
