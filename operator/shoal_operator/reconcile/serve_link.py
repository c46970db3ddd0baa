"""Watches Serve on one cluster, and keeps it to that cluster's config.

It has a task of its own, since a call can take a minute and must not hold up the service's pass.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import grpc

from shoal.protocol import serve_pb2
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.serving import Heard, ServeReport
from shoal_operator.reconcile.call_errors import call_problem
from shoal_operator.reconcile.gateway import Gateway
from shoal_operator.spec.serve_config import FIELD, ServeConfig
from shoal_operator.spec.service_status import ApplicationStatus, DeploymentStatus

log = logging.getLogger("shoal_operator")

POLL_S = 5.0
BUSY_POLL_S = 1.0
SILENCE_S = 45.0  # a head that has just been replaced takes a while to have a controller again
_TIMEOUT_S = 110.0  # after the gateway's own, whose error says more
_UNREACHABLE = "ServeUnreachable"


class ServeLink:
    def __init__(
        self, gateway_of: Callable[[], Gateway | None], on_change: Callable[[], object]
    ) -> None:
        self.heard = Heard()
        self._gateway_of, self._on_change = gateway_of, on_change
        self._config: ServeConfig | None = None
        self._head_pod = ""
        self._refusals = Backoff()  # by config id
        self._answered_at = time.monotonic()
        self._woken = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def keep_to(self, config: ServeConfig | None, head_pod: str) -> None:
        self._head_pod = head_pod
        if (config and config.id) != (self._config and self._config.id):
            self._config, self._refusals = config, Backoff()
            self.heard = Heard(self.heard.report)
            self._woken.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            self._woken.clear()
            try:
                self._hear(await self._ask())
            except Exception:
                log.exception("Serve could not be asked")
            report = self.heard.report
            at_rest = report is not None and all(
                each.status in ("RUNNING", "DEPLOY_FAILED") for each in report.applications.values()
            )
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._woken.wait(), POLL_S if at_rest else BUSY_POLL_S)

    async def _ask(self) -> Heard:
        if (gateway := self._gateway_of()) is None:
            self._answered_at = time.monotonic()
            return Heard()  # the cluster's own status says why
        # In a task, since a call is cancelled if the head goes and its channel is closed.
        call = asyncio.create_task(self._converge(gateway))
        try:
            if not (await asyncio.wait([call], timeout=SILENCE_S))[0]:
                silent = f"Serve has not answered for {SILENCE_S:.0f} s."
                self._hear(Heard(None, Problem(_UNREACHABLE, silent)))
                await asyncio.wait([call])
            return Heard() if call.cancelled() else call.result()
        except grpc.aio.UsageError:
            return Heard()
        except grpc.aio.AioRpcError as error:
            return Heard(None, self._explain(error, gateway))
        finally:
            call.cancel()

    async def _converge(self, gateway: Gateway) -> Heard:
        report, config = await self._report(gateway), self._config
        if config is None or not report.lacks(config):
            return Heard(report)
        if self._refusals.allows(config.id, time.monotonic()):
            request = serve_pb2.DeployServeRequest(config_json=config.to_json())
            try:
                await gateway.serve.DeployServe(request, timeout=_TIMEOUT_S)
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    raise
                said = gateway.credentials.scrub(error.details() or error.code().name)
                problem = Problem("ServeConfigRefused", f"Serve did not take {FIELD}: {said}")
                self._refusals.fail(config.id, problem, time.monotonic())
            else:
                self._refusals.clear(config.id)
                report = await self._report(gateway)
        return Heard(report, self._refusals.problem(config.id) if config is self._config else None)

    async def _report(self, gateway: Gateway) -> ServeReport:
        request = serve_pb2.GetServeStateRequest()
        state = await gateway.serve.GetServeState(request, timeout=_TIMEOUT_S)
        self._answered_at = time.monotonic()
        return _read_state(state, self._head_pod, gateway.credentials.scrub)

    def _explain(self, error: grpc.aio.AioRpcError, gateway: Gateway) -> Problem | None:
        scrub = gateway.credentials.scrub
        if error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED):
            advice = "Build its image with `--build-arg EXTRAS=serve`."
            said = scrub(error.details() or "").rstrip(". ")
            return Problem("ServeMissing", f"The head cannot run Serve: {said}. {advice}")
        if time.monotonic() < self._answered_at + SILENCE_S:
            return None
        problem = call_problem(error, gateway.target, _UNREACHABLE)
        return Problem(problem.reason, scrub(problem.message))

    def _hear(self, heard: Heard) -> None:
        if heard != self.heard:
            self.heard = heard
            self._on_change()


def _read_state(
    state: serve_pb2.ServeState, head_pod: str, scrub: Callable[[str], str]
) -> ServeReport:
    def deployment(each: serve_pb2.ServeDeployment) -> DeploymentStatus:
        running = dict(each.running_replicas)
        counts = each.target_replicas, sum(running.values()), running.get(head_pod, 0)
        return DeploymentStatus(each.status, scrub(each.message), *counts)

    applications = {
        name: ApplicationStatus(
            each.status,
            scrub(each.message),
            {name: deployment(part) for name, part in each.deployments.items()},
        )
        for name, each in state.applications.items()
    }
    return ServeReport(state.config_id, applications, dict(state.proxies))
