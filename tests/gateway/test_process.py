import socket
import urllib.request

import grpc
import psutil
import pytest

import shoal
from securing import tls_dir
from shoal.job_submission import JobSubmissionClient
from shoal.protocol import admin_pb2, client_pb2, jobs_pb2
from shoal.protocol.channel import open_channel
from steering import eventually, is_alive

METHODS = [
    f"/{service.full_name}/{method.name}"
    for module in (admin_pb2, client_pb2, jobs_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


def gateways(pid):
    return [each for each in psutil.Process(pid).children() if "shoal-gateway" in each.cmdline()]


@pytest.mark.parametrize("change", [lambda _: None, lambda it: it[:-1], lambda it: it + "0"])
def test_every_method_refuses_a_call_without_the_token(shared_head, change):
    with open_channel(shared_head.client_address, change(shared_head.token)) as channel:
        for method in METHODS:
            with pytest.raises(grpc.RpcError) as caught:
                list(channel.stream_stream(method)(iter([b""]), timeout=20))
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED, method


def test_the_token_is_in_no_command_line(shared_head):
    (gateway,) = gateways(shared_head.pid)
    assert shared_head.token not in " ".join([*gateway.cmdline(), *gateway.environ().values()])


@pytest.mark.parametrize("option", ["client_port", "dashboard_port"])
def test_a_port_that_is_taken_is_an_error_at_the_start(cluster, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"{port}: .*in use.*--{option.replace('_', '-')}"):
            cluster.add_node(**{option: port})


def test_two_clusters_cannot_share_a_client_port(cluster, shared_head):
    with pytest.raises(OSError, match="in use"):
        cluster.add_node(client_port=int(shared_head.client_address.rpartition(":")[2]))


def test_the_gateway_also_listens_where_a_port_forward_arrives(cluster):
    started = cluster.add_node(node_ip_address="127.0.0.2", client_port=0, dashboard_port=0).started
    for scheme, address in (("shoal", started.client_address), ("http", started.dashboard_url)):
        assert address.startswith("127.0.0.2:")
        forwarded = address.replace("127.0.0.2", "127.0.0.1")
        assert JobSubmissionClient(f"{scheme}://{forwarded}").list_jobs() == []


def test_an_embedded_cluster_starts_its_gateway_at_the_first_visit(disconnected):
    from shoal.lifecycle import connected

    url = shoal.init("local", num_cpus=1).dashboard_url
    node_pid = connected().membership.node.pid
    assert shoal.get(shoal.remote(lambda: 1).remote()) and not gateways(node_pid)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        opener.open(f"http://{url}/api/version")
    (gateway,) = gateways(node_pid)
    shoal.shutdown()
    eventually(lambda: not is_alive(gateway.pid))


def test_a_cluster_with_certificates_takes_plain_text_and_https_on_loopback(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOAL_TLS_DIR", tls_dir(tmp_path / "tls")["SHOAL_TLS_DIR"])
    monkeypatch.setenv("SHOAL_TLS_SERVER_NAME", "head")
    started = cluster.add_node(client_port=0, dashboard_port=0).started
    shoal.init(f"shoal://{started.client_address}")
    assert shoal.get(shoal.remote(lambda: 1).remote()) == 1
    shoal.shutdown()
    jobs = JobSubmissionClient(f"https://{started.dashboard_url}")
    job = jobs.submit_job(entrypoint="python -c 'import shoal; shoal.init()'")
    eventually(lambda: jobs.get_job_status(job).is_terminal())
    assert jobs.get_job_status(job) == "SUCCEEDED"
    monkeypatch.delenv("SHOAL_TLS_DIR")
    for address in (f"shoal://{started.client_address}", f"http://{started.dashboard_url}"):
        assert JobSubmissionClient(address).get_job_status(job) == "SUCCEEDED"


def test_an_http_address_that_is_no_dashboard_is_explained(shared_head):
    with pytest.raises(ConnectionError, match="write the address with shoal://"):
        JobSubmissionClient(f"http://{shared_head.client_address}")
    with pytest.raises(ValueError, match="not an address"):
        JobSubmissionClient("http://127.0.0.1:99999")
