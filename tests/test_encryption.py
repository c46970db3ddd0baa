"""Clusters whose nodes and clients are in network namespaces of their own."""

import subprocess
import sys
import uuid

import psutil
import pytest

from namespaces import Network, can_make_namespaces
from securing import TokenVolume, Volume, self_signed, tls_dir
from shoal.wire.tokens import new_token

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="it needs network namespaces")

PLACES = ("argument", "result", "large", "channel", "printed", "upload")

WORKLOAD = """
import sys, shoal
from shoal.dag import InputNode

address, mark = sys.argv[1:]
shoal.init(address)

@shoal.remote(num_cpus=0)
class Peer:
    def work(self, text):
        assert text.startswith("argument")
        print("printed" + mark, flush=True)
        return "result" + mark
    def large(self):
        return ("large" + mark).encode() * 100_000
    def size(self, value):
        return len(value)
    def speak(self, times):
        return ("channel" + mark) * times

near, far = (Peer.options(resources={name: 0.01}).remote() for name in ("near", "far"))
assert shoal.get(far.work.remote("argument" + mark)) == "result" + mark
large = far.large.remote()
assert shoal.get(near.size.remote(large)) == len(shoal.get(large))
if address == "auto":
    with InputNode() as given:
        graph = near.size.bind(far.speak.bind(given)).experimental_compile()
    for times in (1, 100_000, 1):
        assert shoal.get(graph.execute(times)) == len("channel" + mark) * times
    graph.teardown()
"""

ASK = """
import sys, shoal
from shoal.job_submission import JobSubmissionClient
from shoal.util.state import list_nodes

for address in sys.argv[1:]:
    try:
        if "://" in address:
            JobSubmissionClient(address).list_jobs()
        else:
            list_nodes(address=address)
        print("fine")
    except Exception as error:
        print(type(error).__name__, error)
"""

FETCH = """
import ssl, sys, urllib.error, urllib.request

url, token, authority = sys.argv[1:]
context = ssl.create_default_context(cadata=authority) if authority else None
request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
opener = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
)
try:
    answer = opener.open(request)
except urllib.error.HTTPError as error:
    answer = error
print(answer.status, answer.read().decode())
"""

TUNNEL = """
import asyncio, sys

async def pump(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    except OSError:
        pass
    writer.close()

async def forward(reader, writer):
    there = await asyncio.open_connection(sys.argv[1], writer.get_extra_info("sockname")[1])
    await asyncio.gather(pump(reader, there[1]), pump(there[0], writer))

async def main():
    servers = [await asyncio.start_server(forward, "127.0.0.1", p) for p in (6379, 8265, 10001)]
    print(flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""

STEADY = """
import sys, shoal

shoal.init(sys.argv[1])

@shoal.remote(num_cpus=0)
class Peer:
    calls = 0
    def count(self):
        self.calls += 1
        return self.calls
    def large(self):
        return bytes(300_000)
    def read(self, other):
        return len(shoal.get(other.large.remote()))

def on(name):
    return Peer.options(resources={name: 0.01}).remote()

old, spare = on("far"), [on("far") for _ in range(3)]
shoal.get([each.count.remote() for each in spare])
print("ready", flush=True)
for step, _ in enumerate(sys.stdin, 1):
    # New links: from a new worker to an old one, and to a new one.
    reader = on("near")
    sizes = shoal.get([reader.read.remote(spare[step % 3]), reader.read.remote(on("far"))])
    assert sizes == [300_000] * 2 and shoal.get(old.count.remote()) == step
    print("ready", flush=True)
"""


@pytest.fixture
def network():
    with Network() as network:
        yield network


def start_head(network, env, *flags):
    head = network.add_machine()
    head.node = head.start_node("--head", "--num-cpus=1", '--resources={"near":1}', *flags, env=env)
    return head


def join(network, head, env):
    flags = "--num-cpus=1", '--resources={"far":1}', f"--address={head.ip}:6379"
    network.add_machine().start_node(*flags, env=env)


def doors(host):
    return f"{host}:6379", f"shoal://{host}:10001", f"http://{host}:8265"


def ask(machine, addresses, env):
    return machine.python(ASK, *addresses, env=env).splitlines()


@pytest.mark.parametrize("encrypted", [True, False])
def test_a_capture_holds_the_token_and_values_only_if_encryption_is_off(
    network, tmp_path, encrypted
):
    token, mark = new_token(), uuid.uuid4().hex
    env = {"SHOAL_TOKEN": token, **({} if encrypted else {"SHOAL_ENCRYPTION": "off"})}
    (tmp_path / "work.py").write_text(WORKLOAD)
    (tmp_path / f"upload{mark}").touch()
    with network.capture() as capture:
        head = start_head(network, env)
        join(network, head, env)
        _, grpc, http = doors(head.ip)
        client, submitter = network.add_machine(), network.add_machine()
        assert f"printed{mark}" in client.python(WORKLOAD, grpc, mark, env=env)
        for address in (grpc, http):
            flags = f"--address={address}", f"--working-dir={tmp_path}"
            output = submitter.shoal(
                "job", "submit", *flags, "--", "python", "work.py", "auto", mark, env=env
            )
            assert f"printed{mark}" in output
    assert capture.dropped == 0
    secrets = [token, *(place + mark for place in PLACES)]
    assert list(filter(capture.holds, secrets)) == ([] if encrypted else secrets)


class TestFromAnotherMachine:
    @pytest.fixture(scope="class")
    @classmethod
    def network(cls):
        with Network() as network:
            network.token = new_token()
            network.head = start_head(
                network, {"SHOAL_TOKEN": network.token}, "--metrics-export-port=9000"
            )
            yield network

    def test_https_is_proved_by_the_token(self, network):
        address = f"https://{network.head.ip}:8265"
        assert ask(network.add_machine(), [address], {"SHOAL_TOKEN": network.token}) == ["fine"]

    @pytest.mark.parametrize("token", [new_token(), "weak", ""], ids=["other", "weak", "none"])
    def test_a_wrong_token_is_named(self, network, token):
        for line in ask(network.add_machine(), doors(network.head.ip), {"SHOAL_TOKEN": token}):
            assert line.startswith("AuthenticationError") and "Set SHOAL_TOKEN" in line

    def test_plain_http_is_told_what_to_do_and_probes_and_metrics_are_not(self, network):
        machine, at = network.add_machine(), f"http://{network.head.ip}"
        refusal = machine.python(FETCH, f"{at}:8265/api/jobs/", network.token, "")
        assert refusal.startswith("426") and "https://" in refusal and "rotate it" in refusal
        assert "<form" not in machine.python(FETCH, f"{at}:8265/", "", "")
        for url in (f"{at}:8265/healthz", f"{at}:9000/metrics", f"{at}:9000/readyz"):
            assert machine.python(FETCH, url, "", "").startswith("200")

    def test_plain_http_works_on_the_head_s_own_machine(self, network):
        for host in ("127.0.0.1", network.head.ip):
            url = f"http://{host}:8265/api/jobs/"
            assert network.head.python(FETCH, url, network.token, "").startswith("200")

    def test_any_https_client_can_trust_the_token_s_authority(self, network):
        machine = network.add_machine()
        authority = machine.shoal("token", "--authority", env={"SHOAL_TOKEN": network.token})
        url = f"https://{network.head.ip}:8265/api/jobs/"
        assert machine.python(FETCH, url, network.token, authority).startswith("200")

    def test_a_client_with_encryption_off_is_refused_before_it_sends_the_token(self, network):
        env = {"SHOAL_TOKEN": network.token, "SHOAL_ENCRYPTION": "off"}
        with network.capture() as capture:
            lines = ask(network.add_machine(), doors(network.head.ip), env)
        assert ["ncryption" in line or "ENCRYPTION" in line for line in lines] == [True] * 3
        assert not capture.holds(network.token)

    def test_a_loopback_address_that_is_a_tunnel_is_encrypted(self, network):
        machine = network.add_machine()
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        machine.start(sys.executable, "-c", TUNNEL, network.head.ip, **streams).stdout.readline()
        with network.capture() as capture:
            assert ask(machine, doors("localhost"), {"SHOAL_TOKEN": network.token}) == ["fine"] * 3
        assert not capture.holds(network.token)

    def test_a_worker_that_encrypts_has_not_imported_cryptography(self, network):
        join(network, network.head, {"SHOAL_TOKEN": network.token})
        program = """
import shoal, sys
shoal.init("auto")
task = shoal.remote(lambda: [name in sys.modules for name in ("ssl", "cryptography")])
print(shoal.get(task.options(resources={"far": 1}).remote()))
"""
        assert network.head.python(program) == "[True, False]\n"


def test_no_client_is_talked_down_by_a_server_that_does_not_encrypt(network):
    env = {"SHOAL_TOKEN": new_token()}
    head = start_head(network, {**env, "SHOAL_ENCRYPTION": "off"})
    with network.capture() as capture:
        lines = ask(network.add_machine(), doors(head.ip), env)
    assert ["SHOAL_ENCRYPTION=off" in line for line in lines] == [True] * 3
    assert not capture.holds(env["SHOAL_TOKEN"])


def test_a_weak_token_does_only_on_loopback(network):
    machine, env = network.add_machine(), {"SHOAL_TOKEN": "secret"}
    assert "too weak" in machine.shoal("start", "--head", "--block", env=env, check=False)
    program = "import shoal; shoal.init(dashboard_host='0.0.0.0')"
    assert "too weak" in machine.python(program, env=env, check=False)
    machine.start_node("--head", "--node-ip-address=127.0.0.1", env=env)
    assert ask(machine, doors("localhost"), env) == ["fine"] * 3


def test_ipv6_is_encrypted(network):
    head, env = network.add_machine(), {"SHOAL_TOKEN": new_token()}
    head.start_node("--head", f"--node-ip-address={head.ipv6}", env=env)
    with network.capture() as capture:
        assert ask(network.add_machine(), doors(f"[{head.ipv6}]"), env) == ["fine"] * 3
    assert not capture.holds(env["SHOAL_TOKEN"])


PLAIN_GRPC = """
import os
from shoal.protocol import channel, jobs_pb2, jobs_pb2_grpc
with channel.open_channel("127.0.0.1:10001", os.environ["SHOAL_TOKEN"]) as opened:
    jobs_pb2_grpc.JobsStub(opened).ListJobs(jobs_pb2.ListJobsRequest())
"""


def test_a_wildcard_address_is_plain_on_loopback_alone(network):
    env = {"SHOAL_TOKEN": new_token()}
    head = start_head(network, env, "--node-ip-address=0.0.0.0")
    head.python(PLAIN_GRPC, env=env)
    with network.capture() as capture:
        assert ask(network.add_machine(), doors(head.ip), env) == ["fine"] * 3
    assert not capture.holds(env["SHOAL_TOKEN"])


def test_a_cluster_with_certificates_takes_a_weak_token_from_those_who_trust_them(
    network, tmp_path
):
    env = {"SHOAL_TOKEN": "secret", **tls_dir(tmp_path / "own")}
    head, machine = start_head(network, env), network.add_machine()
    Volume(tmp_path / "trust").write({"ca.crt": (tmp_path / "own/ca.crt").read_text()})
    trusting = {**env, "SHOAL_TLS_DIR": str(tmp_path / "trust"), "SHOAL_TLS_SERVER_NAME": "head"}
    addresses = *doors(head.ip), f"https://{head.ip}:8265"
    assert ask(machine, addresses, trusting) == ["fine"] * 4
    for line in ask(machine, addresses, {"SHOAL_TOKEN": "secret"}):
        assert "SHOAL_TLS_DIR" in line
    head.python(PLAIN_GRPC, env=env)


class Steady:
    """A program that makes new links and checks old ones at each step."""

    def __init__(self, machine, address, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = machine.start(sys.executable, "-c", STEADY, address, env=env, **pipes)
        assert self._process.stdout.readline() == "ready\n"

    def step(self):
        print(file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "ready\n"


def kill_gateway_and_head(head):
    for process in psutil.Process(head.node.pid).children():
        if process.name() in ("shoal-gateway", "shoal-head"):
            process.kill()


def test_the_token_is_rotated_under_running_work(network, tmp_path):
    old, new = new_token(), new_token()
    first, second, own = volumes = [TokenVolume(tmp_path / name, old) for name in "abc"]
    head = start_head(network, first.env)
    join(network, head, second.env)
    machine = network.add_machine()
    programs = Steady(head, "auto", {}), Steady(machine, doors(head.ip)[1], own.env)

    def works(token):
        lines = ask(machine, doors(head.ip), {"SHOAL_TOKEN": token})
        return {line.split()[0] for line in lines}

    for tokens in ((old, new), (new, old), (new,)):
        for volume in volumes:  # which do not change at the same moment
            volume.set(*tokens)
            programs[volume is own].step()
        assert works(old) == {"fine" if old in tokens else "AuthenticationError"}
        assert works(new) == {"fine"}
    kill_gateway_and_head(head)
    for program in programs:
        program.step()
    assert head.shoal("token") == f"{new}\n"
    entrypoint = "python -c 'import shoal; shoal.init()'; echo $SHOAL_TOKEN"
    assert new in head.shoal("job", "submit", "--", "sh", "-c", entrypoint)


def test_certificates_are_rotated_under_running_work(network, tmp_path):
    old, new = self_signed(), self_signed()
    both = {"ca.crt": old["ca.crt"] + new["ca.crt"]}
    volumes = [Volume(tmp_path / name) for name in "ab"]
    for volume in volumes:
        volume.write(old)
    first, second = ({"SHOAL_TOKEN": "weak", "SHOAL_TLS_DIR": str(v.folder)} for v in volumes)
    head = start_head(network, first)
    join(network, head, second)
    machine, program = network.add_machine(), Steady(head, "auto", {})
    for files in (old | both, new | both, new):
        for volume in volumes:
            volume.write(files)
            program.step()
    (trust := Volume(tmp_path / "trust")).write({"ca.crt": new["ca.crt"]})
    env = {**first, "SHOAL_TLS_DIR": str(trust.folder), "SHOAL_TLS_SERVER_NAME": "head"}
    assert ask(machine, doors(head.ip), env) == ["fine"] * 3
    trust.write({"ca.crt": old["ca.crt"]})
    assert ["ca.crt" in line for line in ask(machine, doors(head.ip), env)] == [True] * 3


def test_a_cluster_with_certificates_is_also_proved_by_its_token(network, tmp_path):
    token = {"SHOAL_TOKEN": new_token()}
    env = {**token, **tls_dir(tmp_path / "own")}
    head, machine = start_head(network, env), network.add_machine()
    for given in (token, env, {**env, "SHOAL_TLS_SERVER_NAME": "head"}):
        assert ask(machine, doors(head.ip), given) == ["fine"] * 3
