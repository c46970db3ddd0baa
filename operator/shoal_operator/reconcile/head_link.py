"""The operator's connection to one cluster's head, which follows the head and its Secrets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Literal

import grpc

from shoal.protocol.channel import Tls
from shoal_operator.plan.job_observation import TLS_FAILED, TOKEN_REFUSED
from shoal_operator.plan.pods import Pod, Problem
from shoal_operator.plan.runtime import Runtime, WorkerKind
from shoal_operator.reconcile.call_errors import call_problem
from shoal_operator.reconcile.gateway import Credentials, Gateway
from shoal_operator.render import names
from shoal_operator.render.credentials import ENCRYPTION_VARIABLE, TLS_VARIABLE
from shoal_operator.spec.objects import Cluster

SILENCE_S = 15  # a head that has just been replaced is not yet a problem
_REMINDER_S = 20  # a head forgets the workers that it expects after a minute

# What the head proves itself by.
Proof = Literal["certificate", "token", "nothing"]


class HeadLink:
    def __init__(self) -> None:
        self.gateway: Gateway | None = None
        self.doubts_secrets = False  # the last call failed in a way that newer ones might mend
        self._made_for: tuple[str, str, Credentials] | None = None
        self._proof: Proof = "certificate"
        self._proved_pod = ""  # which is never again spoken to in plain text
        self._silent_since: float | None = None
        self._told: tuple[Gateway, list[WorkerKind], dict[str, int] | None] | None = None
        self._told_at = 0.0

    async def ask(
        self, cluster: Cluster, head: Pod, credentials: Credentials, now: float
    ) -> tuple[Runtime | None, Problem | None]:
        host = f"[{head.ip}]" if ":" in head.ip else head.ip
        target = f"{host}:{cluster.head.node.ports['client-port']}"
        if self._made_for is not None and self._made_for[0] == head.uid:
            # An outdated head still has the port and the Secrets that it started with.
            target = target if head.revision == cluster.head.revision else self._made_for[1]
            credentials = credentials if head.cohort == cluster.cohort else self._made_for[2]
        proofs = self._proofs(cluster, head, credentials)
        gateway = self.gateway
        if gateway is None or self._made_for != (head.uid, target, credentials):
            self._made_for = head.uid, target, credentials
            gateway = await self._use(_open(target, credentials, proofs[0]), proofs[0])

        answer = await _call(gateway)
        for proof in [each for each in proofs if each != self._proof]:
            if _is_cut_off(answer):
                other = _open(target, credentials, proof)
                if _is_cut_off(second := await _call(other)):
                    await other.close()
                else:
                    gateway, answer = await self._use(other, proof), second
        if not isinstance(answer, Runtime):
            return None, self._explain(cluster, gateway.target, answer, now)
        if self._proof != "nothing":
            self._proved_pod = head.uid
        self._silent_since, self.doubts_secrets = None, False
        return answer, None

    async def expect_workers(
        self, kinds: list[WorkerKind], now: float, sizes: dict[str, int] | None = None
    ) -> None:
        if (gateway := self.gateway) is None:
            return
        if self._told != (gateway, kinds, sizes) or (kinds and now >= self._told_at + _REMINDER_S):
            with suppress(grpc.aio.AioRpcError):  # the next pass tries again, and reports a silence
                await gateway.expect_workers(kinds, sizes)
                self._told, self._told_at = (gateway, kinds, sizes), now

    async def accepts(self, token: str) -> bool:
        if self.gateway is None:
            return False
        trial = Gateway(self.gateway.target, replace(self.gateway.credentials, token=token))
        try:
            return isinstance(await _call(trial), Runtime)
        finally:
            await trial.close()

    async def disconnect(self) -> None:
        gateway, self.gateway, self._made_for = self.gateway, None, None
        self._silent_since, self.doubts_secrets = None, False
        if gateway is not None:
            await gateway.close()

    def _proofs(self, cluster: Cluster, head: Pod, credentials: Credentials) -> list[Proof]:
        """Judged by the pod as the API server has it, and never by what the network says."""
        if TLS_VARIABLE in head.variables:
            if credentials.tls is None:
                return ["token"]
            # The Secret that the spec names may no longer be the head's.
            return ["certificate"] if head.cohort == cluster.cohort else ["certificate", "token"]
        if ENCRYPTION_VARIABLE in head.variables:
            return ["nothing"]
        # An inherited image, which may or may not know how to encrypt with the token alone.
        return ["token"] if self._proved_pod == head.uid else ["token", "nothing"]

    async def _use(self, gateway: Gateway, proof: Proof) -> Gateway:
        old, self.gateway, self._proof = self.gateway, gateway, proof
        if old is not None:
            await old.close()
        return gateway

    def _explain(
        self, cluster: Cluster, target: str, error: grpc.aio.AioRpcError, now: float
    ) -> Problem | None:
        problem = call_problem(error, target, "GatewayUnreachable")
        self._silent_since = self._silent_since or now
        doubted = self.doubts_secrets
        self.doubts_secrets = problem.reason in (TOKEN_REFUSED, TLS_FAILED)
        if problem.reason == TOKEN_REFUSED:
            if not doubted:  # it may have been rotated since it was read
                return None
            advice = (
                f"It is the one in Secret {names.token_secret(cluster)}. If that was changed, and "
                "the pods do not follow in a few minutes, suspend and resume the cluster."
            )
        elif now < self._silent_since + SILENCE_S:
            return None
        elif problem.reason == TLS_FAILED:
            advice = "Check the certificate's authority, name and dates."
        else:
            advice = "Check the head pod's log, and NetworkPolicies."
        waiting = "Autoscaling, updates and jobs wait."
        return Problem(problem.reason, f"{problem.message} {waiting} {advice}")


def _open(target: str, credentials: Credentials, proof: Proof) -> Gateway:
    if proof != "certificate":
        tls = Tls.of_token(credentials.token) if proof == "token" else None
        credentials = replace(credentials, tls=tls)
    return Gateway(target, credentials)


async def _call(gateway: Gateway) -> Runtime | grpc.aio.AioRpcError:
    try:
        return await gateway.runtime()
    except grpc.aio.AioRpcError as error:
        return error


def _is_cut_off(answer: Runtime | grpc.aio.AioRpcError) -> bool:
    return not isinstance(answer, Runtime) and answer.code() == grpc.StatusCode.UNAVAILABLE
