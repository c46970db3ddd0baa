"""How the operator reaches a head, against gateways that note which tokens they are sent."""

import asyncio
import contextlib
import dataclasses

import grpc
import pytest

from securing import self_signed
from shoal.head.off_head import EXPECTATION_S
from shoal.protocol import admin_pb2, admin_pb2_grpc, jobs_pb2, jobs_pb2_grpc
from shoal.protocol.channel import Tls
from shoal.wire.certificates import derive
from shoal_operator.plan.pods import read_pod
from shoal_operator.plan.runtime import WorkerKind
from shoal_operator.reconcile.gateway import Credentials
from shoal_operator.reconcile.head_link import SILENCE_S, HeadLink

TOKEN = "0123456789abcdefghijklmnopqrstuv"
OWN, STRANGER = self_signed(), self_signed()
CREDENTIALS = Credentials(TOKEN, Tls(OWN["ca.crt"].encode(), "head"))


class Head(admin_pb2_grpc.AdminServicer, jobs_pb2_grpc.JobsServicer):
    def __init__(self, world):
        self.world, self.link, self.heard, self.port = world, HeadLink(), [], 0
        self.expected = []

    async def GetClusterState(self, request, context):
        self.heard.append(dict(context.invocation_metadata())["authorization"])
        if self.heard[-1] != f"Bearer {TOKEN}":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no")
        return admin_pb2.ClusterState()

    async def ExpectWorkers(self, request, context):
        self.expected.append(len(request.kinds))
        self.sizes = dict(request.sizes.replicas)
        return admin_pb2.ExpectWorkersReply()

    async def ListJobs(self, request, context):
        return jobs_pb2.ListJobsReply()

    @contextlib.asynccontextmanager
    async def showing(self, shown):
        server, address = grpc.aio.server(), f"127.0.0.1:{self.port}"
        admin_pb2_grpc.add_AdminServicer_to_server(self, server)
        jobs_pb2_grpc.add_JobsServicer_to_server(self, server)
        if shown == "nothing":
            self.port = server.add_insecure_port(address)
        else:
            files, derived = OWN if shown == "own" else STRANGER, derive(TOKEN)
            pair = files["tls.key"].encode(), files["tls.crt"].encode()
            pair = (derived.key_pem, derived.certificate_pem) if shown == "token" else pair
            self.port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        self.world.spec["headGroupSpec"]["rayStartParams"] = {"client-port": self.port}
        await server.start()
        try:
            yield
        finally:
            await self.link.disconnect()
            await server.stop(0)

    async def ask(self, credentials=CREDENTIALS, **pod):
        """The problem's reason, if there is one."""
        head = dataclasses.replace(read_pod(self.world.pods["demo-head"]), ip="127.0.0.1", **pod)
        self.world.now += SILENCE_S
        answer = await self.link.ask(self.world.cluster(), head, credentials, self.world.now)
        return "answered" if answer[0] else answer[1] and answer[1].reason


@pytest.mark.parametrize(
    ("spec", "shown", "reached"),
    [
        ({}, "own", True),
        ({}, "stranger", False),
        ({}, "nothing", False),
        ({"encryption": {"enabled": False}}, "nothing", True),
    ],
)
def test_the_token_goes_only_to_a_head_that_has_proved_itself(world, spec, shown, reached):
    world.spec |= spec
    world.settle()

    async def scene(head):
        async with head.showing(shown):
            await head.ask()
            assert (await head.ask() == "answered") == bool(head.heard) == reached

    asyncio.run(scene(Head(world)))


def test_an_inherited_head_is_spoken_to_plainly_only_until_it_has_once_encrypted(world):
    world.settle()

    async def scene(head):
        for shown, reached in (("nothing", True), ("token", True), ("nothing", False)):
            async with head.showing(shown):
                head.heard.clear()
                outcome = await head.ask(Credentials(TOKEN), variables=frozenset())
                assert (outcome == "answered") == bool(head.heard) == reached

    asyncio.run(scene(Head(world)))


@pytest.mark.parametrize("edit", [{"encryption": {"enabled": False}}, {"tls": {"secretName": "b"}}])
def test_a_new_operator_reaches_a_head_whose_certificates_the_spec_no_longer_names(world, edit):
    world.settle()
    world.spec |= edit
    tls = Tls(STRANGER["ca.crt"].encode(), "head") if "tls" in edit else None

    async def scene(head):
        async with head.showing("token"):
            assert await head.ask(Credentials(TOKEN, tls)) == "answered"

    asyncio.run(scene(Head(world)))


def test_a_refused_token_is_read_again_before_it_is_reported(world):
    world.settle()
    old = dataclasses.replace(CREDENTIALS, token="old")

    async def scene(head):
        async with head.showing("own"):
            assert await head.ask(old) is None and head.link.doubts_secrets
            assert await head.ask(old) == "TokenRefused"
            assert await head.link.accepts(TOKEN) and not await head.link.accepts("other")
            assert await head.ask() == "answered" and not head.link.doubts_secrets

    asyncio.run(scene(Head(world)))


def test_a_head_is_told_of_workers_as_they_change_before_it_forgets_and_when_it_is_new(world):
    world.settle()
    head, one = Head(world), [WorkerKind({"CPU": 1}, {}, True)]

    async def tell():
        async with head.showing("own"):
            for kinds, uid, now in [
                (one, "old", 0),
                (one, "old", 1),
                (one * 2, "old", 2),
                (one * 2, "old", EXPECTATION_S / 2),
                (one * 2, "new", EXPECTATION_S / 2 + 1),
            ]:
                await head.ask(uid=uid)
                await head.link.expect_workers(kinds, now)

    asyncio.run(tell())
    assert head.expected == [1, 2, 2, 2]


def test_the_head_is_told_of_each_change_in_a_group_s_size(world):
    world.settle()
    head = Head(world)

    async def tell():
        async with head.showing("own"):
            await head.ask()
            for size in (1, 1, 3):
                await head.link.expect_workers([], 0, {"cpu": size})

    asyncio.run(tell())
    assert (len(head.expected), head.sizes) == (2, {"cpu": 3})
