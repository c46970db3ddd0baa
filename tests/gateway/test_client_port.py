"""A crowd without the token on the client port."""

import resource
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

import shoal
from namespaces import Network, can_make_namespaces
from shoal.client import lane_opening
from shoal.cluster_utils import Cluster
from shoal.job_submission import JobSubmissionClient
from shoal.launch.linux import raise_file_limit
from shoal.model.settings import MAX_UNPROVEN_CLIENTS
from shoal.wire.sockets import parse_address
from shoal.wire.tokens import new_token
from steering import PATIENCE_S, eventually

CROWD = 5000
HEADERS = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/shoal.v1.Client/Exchange",
    b":authority": b"a",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
    b"authorization": b"Bearer wrong",
}


def frame(kind, flags, stream, body=b""):
    return len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + body


GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(4, 1, 0)
FIELDS = b"".join(bytes([0, len(k), *k, len(v), *v]) for k, v in HEADERS.items())
OPENINGS = {
    "silent": b"",
    "greeting": GREETING,
    "wrong token": GREETING + frame(1, 4, 1, FIELDS),
    "lane": lane_opening.GREETING,
}


def gateway_of(head):
    children = psutil.Process(head.pid).children()
    return next((each for each in children if each.name() == "shoal-gateway"), None)


@pytest.fixture(scope="module", params=[None, 512], ids=["usual limit", "few files"])
def head(request):
    raise_file_limit()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < CROWD + 1000:
        pytest.skip("the limit on open files is too low for a crowd")
    shoal.shutdown()
    nodes = Cluster()
    try:
        head = nodes.add_node(num_cpus=1, client_port=0).started
        if request.param:  # which the next gateway inherits
            psutil.Process(head.pid).rlimit(resource.RLIMIT_NOFILE, (request.param,) * 2)
            (old := gateway_of(head)).kill()
            eventually(lambda: (new := gateway_of(head)) and new != old and is_listening(new))
        yield head
    finally:
        nodes.shutdown()


def is_listening(process):
    return any(each.status == psutil.CONN_LISTEN for each in process.net_connections())


def callers_of(process):
    return {each.raddr for each in process.net_connections() if each.raddr}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_crowd_is_bounded_drops_no_client_and_keeps_none_out(head, opening):
    address, gateway = f"shoal://{head.client_address}", gateway_of(head)
    port = parse_address(head.client_address, 0)
    before = callers_of(gateway)
    jobs = JobSubmissionClient(address)
    proven = callers_of(gateway) - before
    with ExitStack() as crowd:
        for _ in range(CROWD):
            sock = crowd.enter_context(socket.create_connection(port, PATIENCE_S))
            with suppress(ConnectionError):
                sock.sendall(OPENINGS[opening])
        shoal.init(address)
        crowd.callback(shoal.shutdown)
        assert shoal.get(shoal.remote(len).remote("abc"), timeout=PATIENCE_S) == 3
        # Sooner than a connection that has greeted would time out. Its way to gRPC has two ends.
        eventually(lambda: gateway.num_fds() < 3 * MAX_UNPROVEN_CLIENTS + 50)
        assert len(callers_of(gateway)) < MAX_UNPROVEN_CLIENTS + 10
        assert proven and proven <= callers_of(gateway)
        assert jobs.list_jobs() is not None


@pytest.mark.skipif(not can_make_namespaces(), reason="it needs to make network namespaces")
@pytest.mark.parametrize("ip", ["ip", "ipv6"])
def test_strangers_who_finish_tls_are_pushed_out_and_a_client_is_not(ip, tmp_path):
    program = """if True:
        import socket, ssl, sys, psutil, shoal
        from shoal.wire.sockets import format_address

        host, count, greeting = sys.argv[1], int(sys.argv[2]), bytes.fromhex(sys.argv[3])
        shoal.init(f"shoal://{format_address(host, 10001)}")
        shoal.nodes()
        stream, lane = psutil.Process().net_connections()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        tls.set_alpn_protocols(["h2"])
        crowd = []
        for _ in range(count):
            crowd.append(tls.wrap_socket(socket.create_connection((host, 10001), 30)))
            crowd[-1].sendall(greeting)
        try:
            while crowd[0].recv(1000):
                pass
        except (ConnectionError, ssl.SSLEOFError):
            pass
        shoal.nodes()
        kept = {stream, lane} <= {*psutil.Process().net_connections()}
        print(shoal.get(shoal.put("still in")), kept)
    """
    env = {"SHOAL_TOKEN": new_token(), "TMPDIR": str(tmp_path)}
    with Network() as network:
        head, laptop = network.add_machine(), network.add_machine()
        head.start_node("--head", f"--node-ip-address={getattr(head, ip)}", env=env)
        arguments = getattr(head, ip), MAX_UNPROVEN_CLIENTS + 50, GREETING.hex()
        assert laptop.python(program, *arguments, env=env) == "still in True\n"
