"""Replicas as processes, against an API server that only stores a Lease and notes other writes."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from shoal_operator.reconcile.fence import EXIT_STATUS
from steering import PATIENCE_S

REPLICA = """
import asyncio, signal, sys
from kubernetes.aio import client
from shoal_operator.plan.election import Election
from shoal_operator.reconcile.kube import Kube
from shoal_operator.reconcile.leadership import Leadership

async def write(kube):
    while True:
        await kube.create({"kind": "Pod", "metadata": {"namespace": "ns"}})
        await asyncio.sleep(0.02)

async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    leases, kube = (Kube(client.ApiClient(client.Configuration(host=sys.argv[1]))) for _ in "ab")
    leadership = Leadership(Election("ns", "operator", int(sys.argv[2])), leases, kube)
    await leadership.acquire(lambda: None)
    async with leadership.holding():
        work = asyncio.create_task(write(kube))
        await stop.wait()
        work.cancel()
    await leases.close(), await kube.close()

asyncio.run(main())
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        who = url.path.split("/")[1]
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        api.callers.add(who)
        if "leases" not in url.path:
            api.limits_s.append(float(parse_qs(url.query)["timeout"][0].rstrip("s")))
            api.open.wait()
            api.writes.append(who)
            return self.answer(200, {})
        with api.lock:
            if who in api.cut_off:
                return self.answer(503, {})
            if self.command != "GET":
                if body["metadata"].get("resourceVersion") != api.version:
                    return self.answer(409, {})
                api.version = body["metadata"]["resourceVersion"] = str(next(api.versions))
                api.lease = body
            self.answer(200, api.lease)

    do_POST = do_PUT = do_GET

    def answer(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.lease = {"metadata": {"name": "operator", "namespace": "ns"}, "spec": {}}
        self.version, self.versions = None, itertools.count()
        self.writes, self.limits_s, self.callers, self.cut_off = [], [], set(), {"a", "b"}
        self.lock, self.open, self.replicas = threading.Lock(), threading.Event(), []
        self.open.set()

    def handle_error(self, *_):
        pass  # a replica has ended in mid-call

    def pair(self, lease_s):
        """Returns the leader, `a`, once `b` stands by."""
        for name in "ab":
            url = f"http://127.0.0.1:{self.server_port}/{name}"
            command = [sys.executable, "-c", REPLICA, url, str(lease_s)]
            self.replicas.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        until(lambda: len(self.callers) == 2)
        self.cut_off = {"b"}
        until(lambda: self.writes)
        self.cut_off = set()
        return self.replicas[0]

    def turns(self):
        return [who for who, _ in itertools.groupby(self.writes)]


def until(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def api():
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.open.set()
        for replica in server.replicas:
            replica.kill()
            replica.communicate()
        server.shutdown()


def test_a_frozen_leader_ends_as_it_thaws_and_writes_nothing(api):
    leader = api.pair(lease_s=3)
    leader.send_signal(signal.SIGSTOP)
    until(lambda: "b" in api.writes)
    leader.send_signal(signal.SIGCONT)
    assert leader.wait(PATIENCE_S) == EXIT_STATUS and "ends" not in leader.stderr.read()
    assert api.turns() == ["a", "b"] and 0 < max(api.limits_s) < 3


def test_a_leader_that_cannot_renew_ends_before_the_standby_starts(api):
    leader = api.pair(lease_s=3)
    api.cut_off = {"a"}
    until(lambda: "b" in api.writes)
    assert leader.wait(PATIENCE_S) == EXIT_STATUS and api.turns() == ["a", "b"]


def test_a_leader_told_to_stop_gives_the_lease_up_once_its_last_write_is_answered(api):
    leader = api.pair(lease_s=3600)
    api.open.clear()
    until(lambda: len(api.limits_s) > len(api.writes))
    leader.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        leader.wait(0.5)
    assert api.lease["spec"]["holderIdentity"] and api.lease["spec"]["leaseTransitions"] == 0
    api.open.set()
    until(lambda: "b" in api.writes)
    assert leader.wait(PATIENCE_S) == 0 and api.turns() == ["a", "b"]
