"""Ray Serve, on a head and two other nodes that the tests share."""

import asyncio
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import ray
import requests
import yaml
from fastapi import FastAPI, WebSocket
from ray import serve
from ray._common.network_utils import find_free_port
from ray.serve.generated import serve_pb2, serve_pb2_grpc
from ray.util.state import get_log, list_actors
from starlette.responses import StreamingResponse
from websockets.sync.client import connect

from draining import await_end
from programs import run_script
from scraping import values
from shoal.cluster_utils import Cluster
from shoal.lifecycle import connected
from shoal.protocol.channel import open_channel
from shoal.wire.messages.head import ClusterState, DrainNode, GetCluster, KvGet, KvList
from shoal.wire.messages.packages import NEEDS
from shoal_operator.reconcile.gateway import Credentials, Gateway
from shoal_operator.reconcile.serve_link import ServeLink
from shoal_operator.spec.serve_config import read_serve_config
from steering import PATIENCE_S, eventually, head_process
from web_client import WebClient

PORT = find_free_port()
URL = f"http://127.0.0.1:{PORT}"
ROUTE = "/api/serve/applications/"
HASTE = {
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "0.2",
    "RAY_SERVE_PROXY_MIN_DRAINING_PERIOD_S": "0.1",
    "RAY_SERVE_LOG_TO_STDERR": "0",
}
APPLICATION = """
from ray import serve

@serve.deployment(graceful_shutdown_wait_loop_s=0.05, ray_actor_options={"num_cpus": 0})
class Greeter:
    word = "hello"

    def reconfigure(self, config):
        self.word = config["word"]

    def __call__(self, *_):
        return self.word

app = Greeter.bind()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Where the nodes are started, and so where `serve deploy` finds applications."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "greeting.py").write_text(APPLICATION)
    return folder


@pytest.fixture(scope="module")
def nodes(home):
    nodes = Cluster()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        for name, value in HASTE.items():
            patch.setenv(name, value)
        nodes.add_node(num_cpus=0, dashboard_port=0, client_port=0)
        for _ in range(2):
            nodes.add_node(num_cpus=2)
        patch.setenv("RAY_DASHBOARD_ADDRESS", f"http://{nodes.head_node.started.dashboard_url}")
        nodes.connect()
        yield nodes
    ray.shutdown()
    nodes.shutdown()


@pytest.fixture
def serving(nodes):
    serve.start(http_options={"port": PORT})
    yield
    for name in serve.status().applications:
        serve.delete(name)


def deployment(cpus=0, **options):
    quick = {"graceful_shutdown_wait_loop_s": 0.05, "health_check_period_s": 0.2}
    return serve.deployment(ray_actor_options={"num_cpus": cpus}, **quick, **options)


def answer(path="/"):
    """Its text, or None while there is no good answer."""
    try:
        response = requests.get(URL + path, timeout=PATIENCE_S)
    except requests.ConnectionError:
        return None
    return response.text if response.ok else None


def actors(class_name):
    living = list_actors(filters=[("state", "=", "ALIVE")])
    return [each for each in living if each.class_name.startswith(class_name)]


def homes():
    return sorted(each.node_id for each in actors("ServeReplica"))


def session_with_proxy_of(node):
    """On one machine all proxies share the port, and no balancer passes over one that drains."""
    (proxy,) = (each for each in actors("ProxyActor") if each.node_id == node.node_id)

    def try_one():
        web = requests.Session()
        web.get(URL, timeout=PATIENCE_S)
        sockets = psutil.Process(proxy.pid).net_connections()
        if any(each.laddr.port == PORT and each.status == "ESTABLISHED" for each in sockets):
            return web
        return web.close()

    return eventually(try_one)


def command(*arguments):
    done = subprocess.run(["serve", *arguments], capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_requests_are_composed_batched_streamed_counted_and_logged(serving):
    @deployment(max_ongoing_requests=8)
    class Model:
        @serve.batch(max_batch_size=4, batch_wait_timeout_s=PATIENCE_S)
        async def batched(self, numbers):
            return [(number, len(numbers)) for number in numbers]

        def double(self, data):
            return data * 2

        @serve.multiplexed()
        async def load(self, name):
            return name.upper()

        async def named(self):
            return await self.load(serve.get_multiplexed_model_id())

    def routes():
        api = FastAPI()

        @api.get("/batch/{number}")
        async def batch(number: int):
            return await serve.get_deployment_handle("Model").batched.remote(number)

        @api.get("/count")
        def count():
            return StreamingResponse(map(str, range(5)))

        @api.websocket("/echo")
        async def echo(socket: WebSocket):
            await socket.accept()
            async for text in socket.iter_text():
                await socket.send_text(text * 2)

        return api

    @deployment(max_ongoing_requests=8)
    @serve.ingress(routes)
    class Front:
        def __init__(self, model):
            self.model = model

    serve.run(Front.bind(Model.bind()))
    with ThreadPoolExecutor(4) as pool:
        batch = list(pool.map(answer, [f"/batch/{number}" for number in range(4)]))
    assert batch == [f"[{number},4]" for number in range(4)]
    assert answer("/count") == "01234"
    with connect(f"ws://127.0.0.1:{PORT}/echo") as socket:
        socket.send("a")
        assert socket.recv(PATIENCE_S) == "aa"
    model = serve.get_deployment_handle("Model", "default")
    assert model.double.remote(model.double.remote(bytes(2**20))).result() == bytes(2**22)
    assert model.options(multiplexed_model_id="small").named.remote().result() == "SMALL"
    (front,) = actors("ServeReplica:default:Front")
    log = {"node_id": front.node_id, "filename": "serve/replica_default_Front_*"}
    eventually(lambda: "GET /count 200" in "".join(get_log(**log)))
    (node,) = (each for each in ray.nodes() if each["NodeID"] == front.node_id)
    metrics = node["NodeManagerAddress"], node["MetricsExportPort"]
    eventually(lambda: values("ray_serve_deployment_replica_starts_total", metrics) != [])


def test_a_cancelled_request_is_cancelled_in_its_replica(serving, log):
    @deployment()
    async def linger():
        log.add("began")
        try:
            await asyncio.Event().wait()
        finally:
            log.add("ended")

    response = serve.run(linger.bind()).remote()
    log.wait_for(1)
    response.cancel()
    assert log.wait_for(2) == ["began", "ended"]


def test_a_replica_s_own_port_wants_the_token(serving):
    @deployment()
    def pid():
        return os.getpid()

    replica = psutil.Process(serve.run(pid.bind()).options(_by_reference=False).remote().result())
    listening = [each.laddr for each in replica.net_connections() if each.status == "LISTEN"]
    assert {ip.removeprefix("::ffff:") for ip, _ in listening} == {"127.0.0.1"}

    def code(port, token):
        with open_channel(f"127.0.0.1:{port}", token) as channel:
            call = serve_pb2_grpc.ASGIServiceStub(channel).HandleRequest
            return call.future(serve_pb2.ASGIRequest(), timeout=PATIENCE_S).code().name

    for token in None, "another":  # its other port is Shoal's own, and speaks no gRPC
        assert {code(port, token) for _, port in listening} == {"UNAUTHENTICATED", "UNAVAILABLE"}


def test_replicas_come_from_none_ask_for_nodes_and_go_again(serving, gate):
    scaling = {"min_replicas": 0, "initial_replicas": 0, "max_replicas": 3}
    scaling |= {"target_ongoing_requests": 1, "upscale_delay_s": 0, "downscale_delay_s": 0}
    scaling |= {"metrics_interval_s": 0.1, "look_back_period_s": 0.3}

    @deployment(cpus=2, autoscaling_config=scaling)
    def wait():
        gate.wait()

    handle = serve.run(wait.bind())
    responses = [handle.remote() for _ in range(3)]
    (wanted,) = eventually(
        lambda: len(homes()) == 2 and connected().ask(GetCluster(), ClusterState).pending_actors
    )
    assert dict(wanted.demand.amounts) == {"CPU": 20_000}
    gate.open()
    assert [each.result() for each in responses] == [None] * 3
    eventually(lambda: not homes())


def test_a_replica_has_its_placement_group(serving):
    @deployment(
        cpus=1, placement_group_bundles=[{"CPU": 1}] * 2, placement_group_strategy="STRICT_SPREAD"
    )
    def bundles():
        group = ray.util.get_current_placement_group()
        return ray.util.placement_group_table(group)["bundles_to_node_id"]

    assert len(set(serve.run(bundles.bind()).remote().result().values())) == 2


def test_replicas_and_the_proxy_leave_a_draining_node_and_no_request_fails(serving, nodes):
    @deployment(cpus=0.1, num_replicas=2, max_replicas_per_node=1)
    async def where():
        await asyncio.sleep(0.02)
        return ray.get_runtime_context().get_node_id()

    def keep_asking(ask):
        answers = {ask()}
        while not done.is_set():
            answers.add(ask())
        return answers

    handle, done = serve.run(where.bind()), threading.Event()
    old, staying = nodes.worker_nodes
    assert homes() == sorted([old.node_id, staying.node_id])
    with session_with_proxy_of(nodes.head_node) as web, ThreadPoolExecutor() as pool:
        asks = [lambda: web.get(URL, timeout=PATIENCE_S).text]
        asks += [lambda: handle.remote().result(timeout_s=PATIENCE_S)] * 2
        callers = [pool.submit(keep_asking, each) for each in asks]
        try:
            connected().ask(DrainNode(bytes.fromhex(old.node_id), 10 * PATIENCE_S))
            new = nodes.add_node(num_cpus=2)
            await_end(old)
        finally:
            done.set()
    nodes.remove_node(old)
    for each in callers:
        assert each.result() <= {old.node_id, staying.node_id, new.node_id}
    assert homes() == sorted([new.node_id, staying.node_id])


def test_an_application_outlives_its_client_and_any_process(serving, nodes, home, tmp_path):
    head = nodes.head_node
    deploy = f"import ray, sys\n{APPLICATION}\n"
    deploy += "ray.init(sys.argv[1], runtime_env={'working_dir': sys.argv[2]})\n"
    deploy += "print(serve.run(app).remote().result())"
    output, errors = run_script(tmp_path, deploy, f"ray://{head.started.client_address}", home)
    assert "hello" in output.split()
    assert "Traceback" not in errors
    assert WebClient(head.started)("GET", ROUTE).json()["applications"]["default"]["status"]
    handle = serve.get_app_handle("default")
    assert handle.remote().result() == "hello"
    (replica,) = actors("ServeReplica")
    with requests.Session() as web:  # one connection, and so one proxy
        assert web.get(URL, timeout=PATIENCE_S).text == "hello"
        head_process(head).suspend()
        try:
            assert web.get(URL, timeout=PATIENCE_S).text == "hello"
        finally:
            head_process(head).kill()
    (controller,) = actors("ServeController")
    (proxy,) = (each for each in actors("ProxyActor") if each.node_id == head.node_id)
    for each in controller, proxy:
        os.kill(each.pid, signal.SIGKILL)
    eventually(lambda: {each.pid for each in actors("ServeController")} - {controller.pid})
    eventually(
        lambda: (
            {each.pid for each in actors("ProxyActor") if each.node_id == head.node_id}
            - {proxy.pid}
        )
    )
    assert eventually(answer) == "hello"
    assert [each.pid for each in actors("ServeReplica")] == [replica.pid]
    os.kill(replica.pid, signal.SIGKILL)
    eventually(lambda: {each.pid for each in actors("ServeReplica")} - {replica.pid})
    assert eventually(answer) == "hello"


def test_uploaded_code_is_kept_while_its_application_has_no_replica(serving, nodes, home, tmp_path):
    def needs():
        ask = connected().ask
        return b" ".join(ask(KvGet(NEEDS, key), bytes) for key in ask(KvList(NEEDS, b""), list))

    deploy = f"import ray, sys\n{APPLICATION}\n"
    deploy += "ray.init(sys.argv[1], runtime_env={'working_dir': sys.argv[2]})\n"
    deploy += "scaling = {'min_replicas': 0, 'initial_replicas': 0}\n"
    deploy += "serve.run(Greeter.options(autoscaling_config=scaling).bind())\n"
    deploy += "print(ray.get_runtime_context().runtime_env['working_dir'])"
    output, _ = run_script(tmp_path, deploy, nodes.address, home)
    name = output.rpartition("gcs://")[2].split()[0].encode()
    assert not homes() and name in needs()
    serve.shutdown()
    assert not needs()


def test_the_command_and_the_routes_deploy_change_and_end_applications(nodes, home):
    serve.shutdown()
    web = WebClient(nodes.head_node.started)
    assert web("GET", ROUTE, headers={}).status == 401
    command("build", "greeting:app", "-o", "serve.yaml")
    config = yaml.safe_load((home / "serve.yaml").read_text())
    config["http_options"] = {"port": PORT}
    config["applications"][0]["external_scaler_enabled"] = True
    (home / "serve.yaml").write_text(yaml.dump(config))
    command("deploy", "serve.yaml")
    assert eventually(answer) == "hello"
    config["applications"][0]["deployments"][0]["user_config"] = {"word": "ahoy"}
    assert web("PUT", ROUTE, config).status == 200
    eventually(lambda: answer() == "ahoy")
    assert list(yaml.safe_load(command("status"))["applications"]) == ["app1"]
    for wrong in "{", "[]", {"applications": [{"name": "no path"}]}:
        assert web("PUT", ROUTE, wrong).status == 400
    scale, two = "/api/v1/applications/{}/deployments/Greeter/scale", {"target_num_replicas": 2}
    assert web("POST", scale.format("absent"), two).status == 404
    assert web("POST", scale.format("app1"), two).status == 200
    eventually(lambda: len(homes()) == 2)
    assert web("DELETE", ROUTE).status == 200
    assert web("GET", ROUTE).json()["applications"] == {}
    children = psutil.Process(nodes.head_node.pid).children()
    (gateway,) = (each for each in children if each.name() == "shoal-gateway")
    assert not any("pydantic" in each.path for each in gateway.memory_maps())
    eventually(lambda: not gateway.children())


def test_the_operator_deploys_a_config_and_hears_why_another_is_refused(nodes):
    started = nodes.head_node.started

    def config(replicas):
        deployments = [{"name": "Greeter", "num_replicas": replicas}]
        applications = [{"import_path": "greeting:app", "deployments": deployments}]
        return read_serve_config({"applications": applications, "http_options": {"port": PORT}})

    async def operate():
        gateway, changed = (
            Gateway(started.client_address, Credentials(started.token)),
            asyncio.Event(),
        )
        link = ServeLink(lambda: gateway, changed.set)

        async def until(holds):
            while not holds(link.heard):
                await asyncio.wait_for(changed.wait(), PATIENCE_S)
                changed.clear()
            return link.heard

        def runs(heard):
            applications = heard.report.applications.values() if heard.report else []
            return [each.status for each in applications] == ["RUNNING"]

        try:
            link.keep_to(config(2), "")
            await until(runs)
            link.keep_to(config("many"), "")
            return await until(lambda heard: heard.problem)
        finally:
            link.close()
            await gateway.close()

    heard = asyncio.run(operate())
    assert heard.problem.reason == "ServeConfigRefused" and "num_replicas" in heard.problem.message
    assert heard.report.config_id == config(2).id and heard.report.proxies
    greeter = heard.report.applications["default"].serve_deployment_statuses["Greeter"]
    assert (greeter.status, greeter.target_replicas, greeter.running_replicas) == ("HEALTHY", 2, 2)
    serve.shutdown()
