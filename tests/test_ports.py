"""Garbage, silence and slow readers, on every port of a cluster, harm no one and fill no log."""

import os
import signal
import socket
from contextlib import ExitStack, suppress
from random import Random

import psutil
import pytest

import shoal
from programs import start_script
from scraping import fetch
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from shoal.launch.linux import raise_file_limit
from shoal.model.settings import MAX_UNPROVEN_CONNECTIONS, MIB
from shoal.protocol.channel import open_channel
from shoal.protocol.jobs_pb2 import GetJobLogsRequest
from shoal.protocol.jobs_pb2_grpc import JobsStub
from shoal.wire.credentials import Credentials
from shoal.wire.frames import encode_frames
from shoal.wire.head_session import ask_head
from shoal.wire.host import HEAD_ID
from shoal.wire.messages.head import KvGet, KvPut
from shoal.wire.sockets import parse_address
from steering import PATIENCE_S, eventually

HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
GARBAGE = [
    Random(0).randbytes(5000),
    b"\xff" * MIB,
    b"\x16\x03\x01\x02\x00" + bytes(512),
    HTTP2 + Random(1).randbytes(5000),
    b"GET / HTTP/9\r\n\r\n",
    b"GET http://[ HTTP/1.1\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a\r\nName: " + b"x" * MIB,
    b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    b"POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    b"Content-Encoding: gzip\r\nContent-Length: 9\r\n\r\ntoken=abc",
    b"POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    b"Content-Length: 99\r\n\r\ntoken=",
]


@shoal.remote(num_cpus=0, resources={"far": 1})
class Maker:
    def make(self):
        return os.getpid(), bytes(MIB)


class Target:
    """A head, a second node, an actor on that, and this process as a client."""

    def __init__(self, nodes, log):
        self.log = log
        with log.open("a") as file, open(os.dup(2), "w") as own:
            os.dup2(file.fileno(), 2)  # for the nodes to inherit
            try:
                self.head = nodes.add_node(client_port=0, dashboard_port=0).started
                nodes.add_node(resources={"far": 1})
            finally:
                os.dup2(own.fileno(), 2)
        self.nodes = nodes.list_all_nodes()
        shoal.init(f"shoal://{self.head.client_address}")
        self.maker = Maker.remote()
        self.maker_pid = shoal.get(self.maker.make.remote())[0]
        self.owners = {}
        for node in self.nodes:
            for process in [top := psutil.Process(node.pid), *top.children(recursive=True)]:
                for each in process.net_connections():
                    if each.status == psutil.CONN_LISTEN:
                        self.owners[each.laddr.ip.removeprefix("::ffff:"), each.laddr.port] = (
                            process
                        )
        # Made now, so that its time runs out during the other tests.
        self.mute = socket.create_connection(parse_address(self.head.client_address, 0), PATIENCE_S)
        self.dashboard = parse_address(self.head.dashboard_url, 0)

    def check(self):
        """Every way in still works, through the same processes."""
        assert shoal.get(self.maker.make.remote(), timeout=PATIENCE_S)[0] == self.maker_pid
        assert shoal.get(shoal.remote(len).remote(bytes(MIB)), timeout=PATIENCE_S) == MIB
        assert [node["Alive"] for node in shoal.nodes()] == [True, True]
        for address in (f"shoal://{self.head.client_address}", f"http://{self.head.dashboard_url}"):
            JobSubmissionClient(address).list_jobs()
        assert fetch(self.dashboard, "/healthz")[0] == 200
        for node in self.nodes:
            assert fetch((node.node_ip_address, node.metrics_export_port), "/metrics")[0] == 200
        assert all(process.is_running() for process in self.owners.values())
        assert self.log.read_text() == ""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    shoal.shutdown()
    raise_file_limit()
    nodes = Cluster()
    try:
        target = Target(nodes, tmp_path_factory.mktemp("ports") / "log")
        names = {process.name() for process in target.owners.values()}
        assert len(target.owners) >= 11 and {"shoal-head", "shoal-gateway"} <= names
        yield target
    finally:
        shoal.shutdown()
        nodes.shutdown()


@pytest.fixture
def dial():
    with ExitStack() as peers:

        def dial(address, data=b""):
            sock = peers.enter_context(socket.create_connection(address, PATIENCE_S))
            with suppress(ConnectionError):
                sock.sendall(data)
            return sock

        yield dial


def wait_for_hang_up(sock):
    with suppress(ConnectionError):
        while sock.recv(2**16):
            pass


def test_garbage_is_turned_away(target, dial):
    for address in target.owners:
        for garbage in GARBAGE:
            sock = dial(address, garbage)
            with suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
            wait_for_hang_up(sock)
    target.check()


def test_silent_peers_keep_no_one_out(target, dial):
    for address in target.owners:
        for start in (b"", b"S", b"GET /healthz HTTP/1.1\r\n", HTTP2) * 10:
            dial(address, start)
    target.check()


def test_a_crowd_without_the_token_loses_its_oldest_member(target, dial):
    head = parse_address(target.head.address, 0)
    request = f"GET /api/version HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {target.head.token}"
    proven = dial(target.dashboard, request := f"{request}\r\n\r\n".encode())
    answer = b""
    while not answer.endswith(b"}"):
        answer += proven.recv(2**16)
    for address in (head, target.dashboard):
        oldest, *_ = [dial(address) for _ in range(MAX_UNPROVEN_CONNECTIONS + 1)]
        wait_for_hang_up(oldest)
    proven.sendall(request)
    assert proven.recv(2**16).startswith(b"HTTP/1.1 200")
    target.check()


def test_strangers_who_ask_and_never_read_hold_up_no_one(target, dial):
    for address in target.owners:
        for path in (b"/", b"/metrics", b"/healthz") * 5:
            dial(address, b"GET %b HTTP/1.1\r\nHost: a\r\n\r\n" % path * 200)
    target.check()


def test_callers_who_do_not_read_their_answers_hold_up_no_one(target, dial, tmp_path):
    head, credentials = parse_address(target.head.address, 0), Credentials(target.head.token)
    ask_head(head, credentials, KvPut("space", b"key", bytes(MIB)))
    sock = credentials.connect_blocking(dial(head), b"", HEAD_ID)
    sock.sendall(encode_frames([KvGet("space", b"key")] * 30))

    jobs = JobSubmissionClient(f"shoal://{target.head.client_address}")
    job = jobs.submit_job(entrypoint="yes | head -c 12000000")
    eventually(lambda: jobs.get_job_status(job).is_terminal())
    request = f"GET /api/jobs/{job}/logs HTTP/1.1\r\nHost: a\r\n"
    request += f"Authorization: Bearer {target.head.token}\r\n\r\n"
    assert dial(target.dashboard, request.encode()).recv(12) == b"HTTP/1.1 200"

    source = """
        import os, signal, sys, shoal
        shoal.init(sys.argv[1])
        ref = shoal.put(bytes(60 * 2**20))
        future = ref.future()
        shoal.nodes()
        os.kill(os.getpid(), signal.SIGSTOP)
        print(len(future.result()))
    """
    client = start_script(tmp_path, source, f"shoal://{target.head.client_address}")
    try:
        eventually(lambda: psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
        with open_channel(target.head.client_address, target.head.token) as channel:
            next(unread := JobsStub(channel).GetJobLogs(GetJobLogsRequest(submission_id=job)))
            target.check()
            unread.cancel()
        client.send_signal(signal.SIGCONT)
        assert int(client.communicate(timeout=PATIENCE_S)[0]) == 60 * MIB
    finally:
        client.kill()


@pytest.mark.parametrize(
    "garbage",
    [b"\xff" * 8, b"\0\0\0\1\xc1", b"\0\1\0\0" + b"\x91" * 2**16],
    ids=["long", "malformed", "deep"],
)
def test_garbage_after_the_token_costs_only_its_own_connection(target, dial, garbage):
    head = parse_address(target.head.address, 0)
    sock = Credentials(target.head.token).connect_blocking(dial(head), b"", HEAD_ID)
    sock.sendall(garbage)
    wait_for_hang_up(sock)
    target.check()


def test_the_client_port_hangs_up_on_a_peer_that_never_greets(target):
    with target.mute:
        wait_for_hang_up(target.mute)
    target.check()
