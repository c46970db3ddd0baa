"""The Serve service: Ray Serve's applications, for an operator."""

from __future__ import annotations

from collections import Counter
from http import HTTPStatus
from typing import Any

import grpc
import msgspec

from shoal.compat.serve_driver import Question
from shoal.gateway.rpc import Context, errors_as_status
from shoal.gateway.serve_relay import ServeRelay
from shoal.protocol import serve_pb2 as pb
from shoal.protocol.serve_pb2_grpc import ServeServicer

_CODES: dict[int, grpc.StatusCode] = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_IMPLEMENTED: grpc.StatusCode.FAILED_PRECONDITION,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
_LONGEST_MESSAGE_CHARS = 900


class ServeService(ServeServicer):
    def __init__(self, relay: ServeRelay) -> None:
        self._relay = relay

    async def GetServeState(
        self, request: pb.GetServeStateRequest, context: Context
    ) -> pb.ServeState:
        details = await self._ask(Question("details", {}, b""), context)
        return describe_serve(msgspec.json.decode(details))

    async def DeployServe(
        self, request: pb.DeployServeRequest, context: Context
    ) -> pb.DeployServeReply:
        await self._ask(Question("deploy", {}, request.config_json.encode()), context)
        return pb.DeployServeReply()

    async def _ask(self, question: Question, context: Context) -> bytes:
        async with errors_as_status(context):
            answer = await self._relay.ask(question, asks_again=True)
        if answer.status != HTTPStatus.OK:
            code = _CODES.get(answer.status, grpc.StatusCode.INTERNAL)
            await context.abort(code, _shortened(answer.text))
        return answer.json


def describe_serve(details: dict[str, Any]) -> pb.ServeState:
    """From what Serve's REST route answers, which grows with each replica."""
    applications = {
        name: pb.ServeApplication(
            status=each["status"],
            message=_shortened(each["message"]),
            deployments={name: _deployment(part) for name, part in each["deployments"].items()},
        )
        for name, each in details["applications"].items()
    }
    proxies = (details.get("proxies") or {}).values()
    return pb.ServeState(
        config_id=details.get("applied_config_id") or "",
        applications=applications,
        proxies={_node_name(each): each["status"] for each in proxies},
    )


def _deployment(details: dict[str, Any]) -> pb.ServeDeployment:
    running = [each for each in details["replicas"] if each["state"] == "RUNNING"]
    return pb.ServeDeployment(
        status=details["status"],
        message=_shortened(details["message"]),
        target_replicas=details["target_num_replicas"],
        running_replicas=Counter(map(_node_name, running)),
    )


def _node_name(actor: dict[str, Any]) -> str:
    return actor.get("node_instance_id") or actor.get("node_id") or ""


def _shortened(text: str) -> str:
    """A traceback says what failed at its start, and why at its end."""
    if len(text) <= _LONGEST_MESSAGE_CHARS:
        return text
    third = _LONGEST_MESSAGE_CHARS // 3
    return f"{text[:third]}\n[...]\n{text[-2 * third :]}"
