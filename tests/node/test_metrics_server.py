import os
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import shoal
from scraping import fetch, own_node, values
from shoal.cluster_utils import Cluster
from shoal.model.settings import MAX_METRICS_REQUEST_BYTES
from shoal.node import metrics_server
from shoal.worker.session import session
from steering import eventually

MIB = 2**20


def address_of(node):
    return node.node_ip_address, node.metrics_export_port


def test_probes_need_no_token(local):
    assert fetch(own_node(), "/healthz") == (200, "ok\n")
    assert fetch(own_node(), "/readyz?x=1") == (200, "ok\n")
    assert fetch(own_node(), "/readyz", "HEAD") == (200, "")
    assert fetch(own_node(), "/../etc/passwd")[0] == 404
    assert fetch(own_node(), "/metrics", "POST")[0] == 501


def test_the_port_is_on_loopback_too_unless_another_node_has_it(disconnected):
    nodes = Cluster()
    try:
        first = nodes.add_node(node_ip_address="127.0.0.2").started
        port = first.metrics_export_port
        nodes.add_node(node_ip_address="127.0.0.3", metrics_export_port=port)
        for host in ("127.0.0.1", "127.0.0.2", "127.0.0.3"):
            assert fetch((host, port), "/healthz") == (200, "ok\n")
    finally:
        nodes.shutdown()


def test_the_store_s_metrics_follow_its_objects(local):
    ref = shoal.put(np.zeros(20 * MIB, np.uint8))
    (used,) = values("ray_object_store_used_memory")
    assert used // MIB == 20
    assert values("ray_object_store_available_memory") == [200 * MIB - used]
    assert values("ray_object_store_memory", Location="MMAP_SHM") == [used]
    del ref
    eventually(lambda: values("ray_object_store_used_memory") == [0])


def test_work_shows_under_its_name_whatever_that_holds(local, gate):
    name = 'a"} 1\nray_fake{b="\\<b>'
    running = shoal.remote(lambda: gate.wait()).options(name=name, num_cpus=3).remote()
    stuck = shoal.remote(lambda: None).options(num_cpus=99).remote()
    eventually(lambda: values("ray_tasks", Name=name, State="RUNNING") == [1])
    eventually(lambda: values("ray_internal_num_infeasible_scheduling_classes") == [1])
    assert values("ray_resources", Name="CPU", State="USED") == [3]
    assert values("ray_fake") == []
    shoal.cancel(stuck)
    gate.open()
    shoal.get(running)


def test_the_head_node_reports_for_the_cluster(local):
    @shoal.remote
    class Counted:
        pass

    actors = [Counted.remote() for _ in range(2)]
    eventually(lambda: values("ray_actors", Name="Counted", State="ALIVE") == [len(actors)])
    assert values("ray_running_jobs") == values("ray_cluster_active_nodes") == [1]
    assert 0 <= values("ray_node_cpu_utilization")[0] <= 100
    assert 0 < values("ray_node_mem_used")[0] <= values("ray_node_mem_total")[0]


def test_garbage_and_silent_peers_harm_no_one(local):
    address, agent = own_node(), psutil.Process(session.backend.membership.node.pid)
    with ExitStack() as peers:
        for _ in range(300):
            peers.enter_context(socket.create_connection(address)).sendall(b"GET /heal")
        for garbage in (
            os.urandom(999) + b"\r\n\r\n",
            b"\n\n",
            b"GET / HTTP/9\r\n\r\n",
            b"x" * MIB,
        ):
            with socket.create_connection(address) as sock, suppress(ConnectionError):
                sock.sendall(garbage)
                sock.recv(100)
        assert fetch(address, "/healthz")[0] == 200
        eventually(lambda: agent.num_threads() < 100, timeout_s=5)
        assert shoal.get(shoal.remote(lambda: 1).remote()) == 1


def test_a_request_over_the_limit_is_told_so(local):
    with socket.create_connection(own_node()) as sock:
        sock.sendall(b"GET /".ljust(MAX_METRICS_REQUEST_BYTES + 1, b"x"))
        assert sock.recv(100).startswith(b"HTTP/1.0 431")


def test_a_draining_node_is_healthy_but_not_ready(cluster, gate, log):
    cluster.add_node(num_cpus=0)
    node = cluster.add_node(num_cpus=1)
    cluster.connect()
    ref = shoal.remote(lambda: (log.add(), gate.wait())).remote()
    log.wait_for(1)
    assert fetch(address_of(node), "/readyz")[0] == 200
    os.kill(node.pid, signal.SIGTERM)
    eventually(lambda: fetch(address_of(node), "/readyz") == (503, "The node is draining.\n"))
    assert fetch(address_of(node), "/healthz")[0] == 200
    gate.open()
    shoal.get(ref)


def test_a_node_stays_ready_while_its_head_is_away(cluster):
    head, node = cluster.add_node(), cluster.add_node()
    assert values("shoal_node_head_connected", address_of(node)) == [1]
    os.kill(head.pid, signal.SIGKILL)
    eventually(lambda: values("shoal_node_head_connected", address_of(node)) == [0])
    assert fetch(address_of(node), "/readyz")[0] == 200


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_a_loop_that_does_not_turn_fails_its_probes(monkeypatch, path):
    monkeypatch.setattr(metrics_server, "_LOOP_TIMEOUT_S", 0.05)
    stalled = SimpleNamespace(call_from_thread=lambda _: None, credentials=None)
    server = metrics_server.MetricsServer(stalled, None, bytes)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=server.serve, args=([listener],), daemon=True).start()
        assert fetch(listener.getsockname(), path) == (503, "The node's agent is not responding.\n")
