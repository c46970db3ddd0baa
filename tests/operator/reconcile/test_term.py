import asyncio
import json
from contextlib import asynccontextmanager

from shoal_operator import server
from shoal_operator.reconcile.serve_link import ServeLink
from shoal_operator.render.site import Site


class Api:
    """Has one ShoalService, and keeps what is applied."""

    def __init__(self, cluster_spec):
        config = json.dumps({"applications": [{"import_path": "a:b"}]})
        metadata = {"name": "web", "namespace": "ns", "uid": "uid", "generation": 1}
        spec = {"serveConfigV2": config, "rayClusterConfig": cluster_spec}
        self.service = {"kind": "ShoalService", "metadata": metadata, "spec": spec}
        self.objects = {}

    async def get(self, kind, namespace, name):
        return self.service

    async def select(self, kind, namespace, labels):
        return [body for body in self.objects.values() if body["kind"] == kind]

    async def apply(self, owner, body, exists):
        metadata = body["metadata"] | {"uid": body["metadata"]["name"], "generation": 1}
        self.objects[metadata["name"]] = body | {"metadata": metadata}

    async def set_status(self, body, status):
        self.service = body | {"status": status}

    async def post_event(self, *_, **__):
        pass


def test_no_call_to_serve_outlasts_the_term(world, monkeypatch):
    stop, calls, ended = asyncio.Event(), [], []

    async def watch(registry, ready_flag, **_):
        registry["ShoalService"].add(("ns", "web"))
        ready_flag.set()
        await asyncio.Future()

    async def ask(_):
        calls.append(asyncio.current_task())
        stop.set()
        await asyncio.Future()

    @asynccontextmanager
    async def term():
        yield
        await asyncio.sleep(0)  # giving up the Lease takes a call
        ended.extend(call.done() for call in calls)

    monkeypatch.setattr(server, "kopf_registry", lambda _, queues: queues)
    monkeypatch.setattr(server, "_stop_on_signals", lambda _: None)
    monkeypatch.setattr(server.kopf, "operator", watch)
    monkeypatch.setattr(ServeLink, "_ask", ask)
    operating = server._operate(Api(world.spec), [], Site(), term(), asyncio.Event(), stop)
    asyncio.run(asyncio.wait_for(operating, 20))
    assert ended == [True]
