"""What goes to the proxy that the environment names."""

from urllib.parse import urlsplit

import pytest

from namespaces import Network, can_make_namespaces
from shoal.client.http_route import Routes
from shoal.wire.tokens import new_token

DEAD_PROXIES = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9")
NO_EXCEPTIONS = dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "")


@pytest.mark.skipif(not can_make_namespaces(), reason="it needs to make network namespaces")
def test_grpc_goes_straight_to_the_cluster(tmp_path):
    program = """if True:
        import sys, shoal.job_submission
        print(shoal.job_submission.JobSubmissionClient(sys.argv[1]).list_jobs())
        shoal.init(sys.argv[1])
        print(shoal.get(shoal.put("got in")))
    """
    env = {"SHOAL_TOKEN": new_token(), "TMPDIR": str(tmp_path), **DEAD_PROXIES, **NO_EXCEPTIONS}
    with Network() as network:
        head, laptop = network.add_machine(), network.add_machine()
        head.start_node("--head", f"--node-ip-address={head.ip}", env=env)
        assert laptop.python(program, f"shoal://{head.ip}", env=env) == "[]\ngot in\n"


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("demo-head-svc", False),
        ("demo-head-svc.team", False),
        ("demo.team.svc", False),
        ("demo-head-svc.team.svc.cluster.local", False),
        ("jobs.example.com", True),
    ],
)
def test_http_uses_the_proxy_only_for_names_that_it_can_know(monkeypatch, host, proxied):
    for name, value in {"SHOAL_TOKEN": new_token(), **DEAD_PROXIES, **NO_EXCEPTIONS}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("shoal.client.http_route.loopback_ips", lambda _: [])
    routes = Routes(urlsplit(f"http://{host}:8265"), host, 8265, verify=True)
    assert {bool(route.proxy) for route in routes.encrypted(routes.trust.token)} == {proxied}
