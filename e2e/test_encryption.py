import base64
import os
import time
import uuid

import pytest
from kube import IN_NETWORK, PATIENCE, SECRET_DELAY_S, eventually, uids
from manifests import cluster, group, job

import shoal
from namespaces import Capture
from shoal.dag import InputNode
from shoal.job_submission import JobSubmissionClient

ON_DEMO = {"clusterSelector": {"shoal.dev/cluster": "demo"}}


def two_workers(**fields):
    return cluster(*(group(name, resources={name: 1}) for name in "ab"), **fields)


def on(name, **options):
    return shoal.remote(num_cpus=0, resources={name: 0.01}, **options)


def pass_around(ns, markers):
    """Each marker crosses between pods, and most between the cluster and its client too."""

    @on("a")
    def produce(argument):
        print(markers["printed"], flush=True)
        return markers["result"], shoal.put(markers["large"].encode() * 50_000)

    @on("b")
    def consume(produced):
        return produced[0], len(shoal.get(produced[1]))

    class Stage:
        def forward(self, value):
            return value

    stages = [on(name)(Stage) for name in "ab"]

    @on("head")
    def through_channels():
        first, second = (stage.remote() for stage in stages)
        with InputNode() as given:
            graph = second.forward.bind(first.forward.bind(given)).experimental_compile()
        return shoal.get(graph.execute(markers["channel"][::-1]))

    with ns.connected("demo"):
        assert shoal.get(consume.remote(produce.remote(markers["argument"])))[1] == 32 * 50_000
        assert shoal.get(through_channels.remote()) == markers["channel"][::-1]
    with ns.address("demo") as address:
        jobs = JobSubmissionClient(address)
        submitted = jobs.submit_job(entrypoint=f"echo {markers['submitted']}")
        eventually(lambda: markers["submitted"] in jobs.get_job_logs(submitted))
    ns.apply(job("marked", f"echo {markers['operator']}", **ON_DEMO))
    ns.wait("marked", "Complete", "shoaljob")


@pytest.mark.skipif(not IN_NETWORK, reason="the pods' traffic does not pass by here")
@pytest.mark.parametrize("default", [True, False], ids=["default", "turned-off"])
def test_a_capture_holds_the_token_and_values_only_if_encryption_is_off(ns, monkeypatch, default):
    kinds = ("argument", "result", "large", "channel", "printed", "submitted", "operator")
    markers = {kind: uuid.uuid4().hex for kind in kinds}
    if not default:
        monkeypatch.setenv("SHOAL_ENCRYPTION", "off")
    with Capture() as capture:
        ns.start(two_workers() if default else two_workers(encryption={"enabled": False}))
        pass_around(ns, markers)
    # Reversed, since a function's code holds the markers as they are written.
    secrets = markers | {"token": ns.token("demo"), "channel": markers["channel"][::-1]}
    assert capture.dropped == 0 and len(capture.data) > 32 * 50_000
    readable = {kind for kind, text in secrets.items() if capture.holds(text)}
    assert readable == (set() if default else secrets.keys())


@pytest.mark.timeout(4 * SECRET_DELAY_S + 240 * PATIENCE)
def test_the_token_and_the_certificate_change_under_a_running_workload(ns, tmp_path, monkeypatch):
    def certificate():
        return base64.b64decode(ns.get("secret", "demo-shoal-tls")["data"]["tls.crt"])

    def follow_token():
        (tmp_path / "next").write_text(ns.token("demo"))
        os.replace(tmp_path / "next", tmp_path / "token")

    @on("a", max_retries=0)
    def produce(n):
        with open("/etc/shoal/tls/tls.crt", "rb") as file:
            return file.read(), bytes([n % 256]) * 10**6

    @on("b")
    class Reader:
        def read(self, produced):
            return produced[0], produced[1][-1]

    ns.start(two_workers())
    pods, old_token, old_certificate = uids(ns.pods()), ns.token("demo"), certificate()
    # Each of its actors is a new process, which must connect anew.
    program = (
        "import shoal, time; shoal.init(namespace='e2e')\n"
        "on_b = shoal.remote(num_cpus=0, resources={'b': 0.01})\n"
        "Actor = on_b(type('Actor', (), {'f': lambda _: 1}))\n"
        "while 'stop' not in shoal.util.list_named_actors():\n"
        "    actor = Actor.remote(); shoal.get(actor.f.remote()); time.sleep(1)"
    )
    ns.apply(job("throughout", f'python -c "{program}"', **ON_DEMO))
    follow_token()
    monkeypatch.setenv("SHOAL_TOKEN_FILE", str(tmp_path / "token"))
    with ns.connected("demo"):
        ns.kubectl("delete", "secret", "demo-shoal-tls")
        ns.kubectl("annotate", "shoalcluster/demo", "shoal.dev/rotate-token=1")
        rounds = 0
        while ns.status("demo").get("tokenRotation") != "1":
            follow_token()
            reader, rounds = Reader.remote(), rounds + 1
            mounted, last = shoal.get(reader.read.remote(produce.remote(rounds)), timeout=60)
            assert last == rounds % 256
            time.sleep(1)
        assert mounted == certificate() != old_certificate
        stop = Reader.options(name="stop").remote()
        ns.wait("throughout", "Complete", "shoaljob")
        del stop

    assert ns.status("throughout", "shoaljob")["attempt"] == 1
    assert uids(ns.pods()) == pods and not ns.events("TokenRefused") and not ns.events("TlsFailed")
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in ns.pods()} == {0}
    assert ns.token("demo") != old_token
    (tmp_path / "token").write_text(old_token)
    with ns.address("demo") as address, pytest.raises(ConnectionError, match="token"):
        shoal.init(address)
