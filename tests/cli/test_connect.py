"""kubectl is replaced by a script that serves objects from files and forwards through a proxy."""

import base64
import json
import os
import signal
import subprocess
import sys

import pytest

from shoal.cluster_utils import Cluster
from steering import eventually, is_alive

KUBECTL = """
import os, pathlib, signal, sys, threading
from tcp_proxy import Proxy

folder = pathlib.Path(__file__).parent
with open(folder / "calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
verb, what, *rest = [word for word in sys.argv[1:] if not word.startswith("-")]
if verb == "get":
    path = folder / what.replace("/", "-")
    sys.exit(print(path.read_text()) if path.exists() else f"{what} not found")
(folder / "pid").write_text(str(os.getpid()))
proxies = [Proxy(f"127.0.0.1:{far}", int(near)) for near, far in (p.split(":") for p in rest)]

def lose_the_pod(*_):
    for proxy in proxies:
        proxy.refusing = True
        proxy.cut()
    print("E0101 portforward.go:347] error creating error stream for port 1 -> 1", flush=True)

signal.signal(signal.SIGUSR1, lose_the_pod)
print("Forwarding from 127.0.0.1", flush=True)
threading.Event().wait()
"""


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(client_port=0, dashboard_port=0).started
    nodes.shutdown()


@pytest.fixture
def connect(head, tmp_path):
    (tmp_path / "kubectl").write_text(f"#!{sys.executable}{KUBECTL}")
    (tmp_path / "kubectl").chmod(0o755)
    token = base64.b64encode(head.token.encode()).decode()
    (tmp_path / "secret-mine").write_text(json.dumps({"data": {"password": token}}))
    for name, ready in (("demo", "True"), ("stuck", "False")):
        status = {
            "conditions": [{"type": "HeadReady", "status": ready, "reason": "ErrImagePull"}],
            "serviceName": "demo-head-svc",
            "tokenSecretName": "mine",
            "endpoints": {
                "client": f"shoal://{head.client_address}",
                "dashboard": f"http://{head.dashboard_url}",
            },
        }
        cluster = {"spec": {"authOptions": {"secretKey": "password"}}, "status": status}
        (tmp_path / f"shoalclusters.shoal.dev-{name}").write_text(json.dumps(cluster))
    serving = {
        "activeServiceStatus": {"rayClusterName": "demo"},
        "pendingServiceStatus": {"rayClusterName": "stuck"},
        "numServeEndpoints": 1,
        "serveServiceName": "web-serve-svc",
        "endpoints": {"serve": f"http://{head.dashboard_url}"},
    }
    wrong = {"conditions": [{"type": "Ready", "status": "False", "message": "A bad config."}]}
    for name, status in ("web", serving), ("wrong", wrong):
        (tmp_path / f"shoalservices.shoal.dev-{name}").write_text(json.dumps({"status": status}))
    jobs = [
        {
            "metadata": {"name": name, "creationTimestamp": day, "ownerReferences": [{"uid": uid}]},
            "status": {"clusterName": cluster, "message": "It matches none."},
        }
        for name, day, uid, cluster in (
            ("new", "2", "nightly", "demo"),
            ("old", "1", "nightly", "stuck"),
            ("lonely", "3", "other", ""),
        )
    ]
    files = {f"shoaljobs.shoal.dev-{job['metadata']['name']}": job for job in jobs}
    files |= {f"shoalcronjobs.shoal.dev-{n}": {"metadata": {"uid": n}} for n in ("nightly", "idle")}
    for name, body in (files | {"shoaljobs.shoal.dev": {"items": jobs}}).items():
        (tmp_path / name).write_text(json.dumps(body))
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, "-m", "shoal.cli", "connect"]
    return lambda *words: subprocess.run(
        [*command, *words], env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGUSR1], ids=["exits", "lingers"])
def test_a_program_stays_connected_when_the_tunnel_breaks(connect, head, tmp_path, number):
    program = f"""
import os, shoal, time
ref = shoal.put(bytes(2**20))
os.kill(int(open("{tmp_path}/pid").read()), {int(number)})
while open("{tmp_path}/calls").read().count("port-forward") < 2:
    time.sleep(0.01)
print(shoal.get(shoal.remote(len).remote(ref)), shoal.get_runtime_context().get_node_id())
raise SystemExit(5)
"""
    done = connect("demo", "-n", "team", "--", sys.executable, "-c", program)
    assert (done.returncode, done.stdout) == (5, f"{2**20} {head.node_id}\n"), done.stderr
    calls = (tmp_path / "calls").read_text()
    assert calls.count("--namespace=team port-forward") == 2
    assert head.token not in calls + done.stderr
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_service_leads_to_its_active_cluster_and_its_applications(connect, tmp_path):
    program = """
import os, urllib.request
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
print(get(os.environ["SHOAL_SERVE_URL"] + "/api/gcs_healthz").read().decode())
"""
    done = connect("shoalservice/web", "--", sys.executable, "-c", program)
    assert (done.returncode, done.stdout) == (0, "success\n"), done.stderr
    assert "Connected to demo" in done.stderr
    assert "service/web-serve-svc" in (tmp_path / "calls").read_text()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("absent", "not found"),
        ("stuck", "ErrImagePull"),
        ("shoalservice/wrong", "A bad config."),
        ("shoaljob/lonely", "It matches none."),
        ("shoalcronjob/idle", "no job"),
    ],
)
def test_a_cluster_that_cannot_be_used_says_why(connect, name, why):
    done = connect(name, "true")
    assert done.returncode == 1 and why in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["shoaljob/new", "shoalcronjob/nightly"])
def test_a_job_leads_to_its_cluster_and_a_cron_job_to_its_latest_job_s(connect, name):
    done = connect(name, "true")
    assert done.returncode == 0 and "Connected to demo" in done.stderr
