"""Frames take a lane wherever one opens, and all else is as on a stream."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from types import SimpleNamespace

import grpc
import psutil
import pytest

import shoal
from namespaces import Network, can_make_namespaces
from replaceable_head import processes_named
from shoal.client import lane, link, messages
from shoal.client.framed_socket import LENGTH
from shoal.client.frames import HEADER_BYTES, frame_header
from shoal.client.lane_opening import GREETING, LANE_HEADER, TICKET_BYTES, open_lane
from shoal.client.sequencing import Sequencer
from shoal.lifecycle import connected
from shoal.protocol.channel import open_channel
from shoal.wire.messages.sessions import ListSessions, SessionRow
from shoal.wire.sockets import parse_address
from shoal.wire.tokens import new_token
from steering import PATIENCE_S, eventually
from tcp_proxy import Proxy

MIB = 2**20


@shoal.remote
def echo(value):
    return value


@pytest.fixture
def proxy(head, disconnected, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", head.started.token)
    proxy = Proxy(head.started.client_address)
    yield proxy
    shoal.shutdown()
    proxy.close()


def current_lane():
    assert shoal.get(echo.remote(7), timeout=PATIENCE_S) == 7
    return connected()._link.lane


def own_session():
    rows = connected().ask(ListSessions(), list[SessionRow])
    return next(row for row in rows if row.job_id == connected().process_id)


def test_a_lane_is_taken_through_a_tunnel_and_again_after_a_break(proxy):
    shoal.init(f"shoal://{proxy.address}")
    first = current_lane()
    assert first
    proxy.cut()
    assert current_lane() not in (None, first)


def test_a_client_with_no_way_for_a_lane_stays_on_its_stream_until_there_is_one(proxy):
    proxy.refused_start = GREETING
    shoal.init(f"shoal://{proxy.address}")
    assert current_lane() is None
    proxy.refused_start = b""
    proxy.cut()
    assert current_lane()


def test_a_client_stays_on_its_stream_behind_a_proxy_that_holds_headers_back(
    head, disconnected, monkeypatch
):
    class Relay(grpc.GenericRpcHandler):
        def service(self, call):
            metadata = [each for each in call.invocation_metadata if each.key.startswith("shoal-")]
            return grpc.stream_stream_rpc_method_handler(
                lambda frames, _: channel.stream_stream(call.method)(frames, metadata=metadata)
            )

    monkeypatch.setattr(link, "_OFFER_S", 0.5)
    started = head.started
    with (
        ThreadPoolExecutor(8) as threads,
        open_channel(started.client_address, started.token) as channel,
    ):
        server = grpc.server(threads, [Relay()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            shoal.init(f"shoal://127.0.0.1:{port}")
            assert current_lane() is None
        finally:
            shoal.shutdown()
            server.stop(None).wait()


def test_a_client_of_the_first_protocol_stays_on_its_stream(address, monkeypatch):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", 1)
    shoal.init(address)
    assert current_lane() is None


def test_a_client_that_gives_up_on_a_lane_which_the_gateway_has_taken_goes_on(address, monkeypatch):
    def open_too_late(endpoint, ticket, usual=link.Endpoint.open_lane):
        usual(endpoint, ticket).close()
        raise TimeoutError

    monkeypatch.setattr(link.Endpoint, "open_lane", open_too_late)
    shoal.init(address)
    assert current_lane() is None and eventually(lambda: own_session().connections) == 1


def test_a_session_beside_the_gateway_is_lent_the_lane(head, address):
    shoal.init(address)
    assert current_lane()
    (gateway,) = processes_named(head, "shoal-gateway")
    gateway.suspend()
    try:
        assert current_lane()
    finally:
        gateway.resume()


@pytest.mark.parametrize("place", ["head", "worker"])
def test_a_lane_ends_with_its_stream_whose_pings_find_a_dead_peer(cluster, monkeypatch, place):
    started = cluster.add_node(client_port=0).started
    if place == "worker":
        cluster.add_node()
    shoal.init(f"shoal://{started.client_address}")
    first = current_lane()
    row, port = own_session(), parse_address(started.client_address, 0)
    monkeypatch.setattr(link, "_LONGEST_PAUSE_S", PATIENCE_S)
    connected()._link._pause_s = PATIENCE_S  # so that it does not take the session back
    never = SimpleQueue()
    with open_channel(started.client_address, started.token) as channel:
        metadata = [(messages.SESSION_HEADER, row.id.hex()), (LANE_HEADER, "1")]
        exchange = channel.stream_stream("/shoal.v1.Client/Exchange")
        stream = exchange(iter(never.get, None), metadata=metadata)
        ticket = bytes.fromhex(dict(stream.initial_metadata())[LANE_HEADER])
        with open_lane(port, None, ticket) as sock:
            with pytest.raises(ConnectionError):
                open_lane(port, None, ticket)
            never.put(None)
            sock.settimeout(PATIENCE_S)
            assert sock.recv(1)
            stream.cancel()
            while sock.recv(2**16):
                pass
    eventually(lambda: connected()._link.lane is not first)
    monkeypatch.setattr("shoal.client.backend._RECONNECT_S", 0.0)
    shoal.shutdown()


@pytest.mark.parametrize("words", [GREETING + bytes(TICKET_BYTES), GREETING[:-1] + b"?", b"S"])
def test_a_lane_without_a_ticket_is_told_nothing(head, words):
    with socket.create_connection(parse_address(head.started.client_address, 0)) as sock:
        sock.settimeout(PATIENCE_S)
        sock.sendall(words)
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(1) == b""


def test_a_lane_that_goes_silent_alone_is_replaced(proxy, monkeypatch):
    monkeypatch.setattr(lane, "_SILENCE_S", 0.3)
    monkeypatch.setattr(lane, "BEAT_S", 0.1)
    shoal.init(f"shoal://{proxy.address}")
    eventually(current_lane)
    proxy.hold_after_bytes = MIB  # which the stream's own connection never reaches
    with ThreadPoolExecutor() as threads:
        putting = threads.submit(shoal.put, bytes(2 * MIB))
        assert proxy.holding.wait(PATIENCE_S)
        proxy.hold_after_bytes = None
        assert shoal.get(putting.result(PATIENCE_S)) == bytes(2 * MIB)


def test_an_idle_session_is_heard(address, monkeypatch):
    monkeypatch.setattr(lane, "_SILENCE_S", 10 * PATIENCE_S)  # its check reads the same flag
    shoal.init(address)
    framed = current_lane()._socket
    for _ in range(2):
        framed.has_heard = False
        eventually(lambda: framed.has_heard)


def test_calls_that_no_one_waits_for_are_all_sent(address, log):
    shoal.init(address)
    note = shoal.remote(lambda n: log.add(str(n)))
    assert current_lane()
    for number in range(5):
        note.remote(number)
    log.wait_for(5)
    assert sorted(log.lines()) == list("01234")


def test_threads_and_coroutines_share_a_lane(address):
    shoal.init(address)

    def call(start):
        return [shoal.get(echo.remote(n)) for n in range(start, start + 300)]

    async def await_calls():
        return [await echo.remote(n) for n in range(300)]

    with ThreadPoolExecutor() as threads:
        awaited = threads.submit(asyncio.run, await_calls())
        large = threads.submit(lambda: shoal.get(echo.remote(bytes(40 * MIB))))
        called = threads.map(call, [0, 300, 600], timeout=PATIENCE_S)
        assert [n for each in called for n in each] == list(range(900))
        assert awaited.result(PATIENCE_S) == list(range(300))
        assert large.result(PATIENCE_S) == bytes(40 * MIB)


def test_a_lead_that_has_lapsed_wakes_the_link_s_thread_for_what_it_has_read():
    near, far = socket.socketpair()
    with near, far, closing(lane.Bell()) as bell:
        near.setblocking(False)
        receiver = SimpleNamespace(room_for=None)
        own = lane.Lane(near, bell, threading.RLock(), Sequencer(), lambda: None, receiver)
        own._ticks = False
        far.sendall(LENGTH.pack(HEADER_BYTES) + frame_header(0, 0, 0))
        assert own.lead(PATIENCE_S)
        assert bell._heard.recv(1, socket.MSG_DONTWAIT)


def test_a_signal_handler_can_wait_inside_a_lead(address, monkeypatch):
    shoal.init(address)
    got, sleep_in = [], lane._sleep_in

    @lane.interruptible
    def sleep_after_a_signal(poll, timeout_s):
        if threading.current_thread() is threading.main_thread() and not got:
            got.append("signal")
            signal.raise_signal(signal.SIGUSR1)
        return sleep_in(poll, timeout_s)

    monkeypatch.setattr(lane, "_sleep_in", sleep_after_a_signal)
    usual = signal.signal(signal.SIGUSR1, lambda *_: got.append(shoal.get(echo.remote("inner"))))
    try:
        eventually(lambda: all(shoal.get(echo.remote("outer")) for _ in range(20)) and got)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert got == ["signal", "inner"]


@pytest.mark.parametrize("thread", ["reading", "sending"])
def test_code_that_interrupts_a_thread_of_the_link_cannot_wait_there(address, monkeypatch, thread):
    def ask_once(*_):
        if not refusals:
            try:
                shoal.nodes()
            except RuntimeError as error:
                refusals.append(str(error))

    refusals = []
    if thread == "sending":  # only a stream has one
        monkeypatch.setattr(messages, "NEWEST_PROTOCOL", 1)
    shoal.init(address)
    if thread == "sending":
        connected()._link.before_sending = ask_once
    else:
        monkeypatch.setattr("shoal.client.conversation.write_safely", ask_once)
    shoal.get(shoal.remote(lambda: print("a line")).remote(), timeout=PATIENCE_S)
    assert "cannot wait here" in eventually(lambda: refusals)[0]


def test_a_shutdown_that_interrupts_a_read_or_a_write_does_not_hang(address, monkeypatch):
    monkeypatch.setenv("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "0")
    shoal.init(address)
    assert current_lane()
    with (own := connected()._link).lock, pytest.raises(RuntimeError, match="cannot wait here"):
        shoal.shutdown()
    eventually(lambda: not own._thread.is_alive())


def test_a_broken_lane_does_not_kill_a_program_that_has_made_sigpipe_fatal(address):
    program = """if True:
        import signal, socket, sys, shoal
        from shoal.client import lane_opening
        from shoal.lifecycle import connected

        lane_opening._TIMEOUT_S = 60
        shoal.init(sys.argv[1])
        assert shoal.nodes()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with (link := connected()._link).lock:
            link.lane._socket.sock.shutdown(socket.SHUT_WR)
            link._sequencer.beat()
            link.lane._write()
        assert shoal.nodes() and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    subprocess.run([sys.executable, "-c", program, address], check=True, timeout=PATIENCE_S)


def test_a_forked_child_neither_writes_to_the_lane_nor_holds_it_open(address):
    shoal.init(address)
    first, ref = current_lane(), shoal.put(bytes(MIB))
    if not (pid := os.fork()):
        with suppress(BaseException):
            ref.future().result()
        os._exit(first._socket.sock.fileno() != -1)
    assert os.waitpid(pid, 0)[1] == 0
    assert current_lane() is first and shoal.get(ref) == bytes(MIB)


def test_a_client_that_has_shut_down_leaves_no_connection_in_the_gateway(head, address):
    (gateway,) = processes_named(head, "shoal-gateway")
    port = parse_address(head.started.client_address, 0)[1]
    shoal.init(address)
    assert current_lane()
    shoal.shutdown()
    eventually(
        lambda: (
            {each.status for each in gateway.net_connections() if each.laddr.port == port}
            == {psutil.CONN_LISTEN}
        )
    )


@pytest.mark.skipif(not can_make_namespaces(), reason="it needs network namespaces")
def test_a_lane_from_another_machine_is_encrypted_and_a_plain_one_is_refused(tmp_path):
    program = """if True:
        import os, sys, shoal
        from shoal.client import endpoint, lane_opening
        from shoal.lifecycle import connected

        def show_lane():
            shoal.init(sys.argv[1])
            data = os.urandom(5 * 2**20)
            assert shoal.get(shoal.put(data)) == data
            assert shoal.get([shoal.put(n) for n in range(3000)] + [shoal.put(data)])[-1] == data
            lane = connected()._link.lane
            print(lane and lane._socket.sock.version())
            shoal.shutdown()

        show_lane()
        endpoint.open_lane = lambda where, _, ticket: lane_opening.open_lane(where, None, ticket)
        show_lane()
    """
    env = {"SHOAL_TOKEN": new_token(), "TMPDIR": str(tmp_path)}
    with Network() as network:
        head, laptop = network.add_machine(), network.add_machine()
        head.start_node("--head", f"--node-ip-address={head.ip}", env=env)
        assert laptop.python(program, f"shoal://{head.ip}", env=env) == "TLSv1.3\nNone\n"
