"""The driver that answers Serve's REST routes for the gateway, which loads none of Serve.

It reads a `Question` from each line of its input, and writes an `Answer` on a line for each. It
ends with its input, and Serve goes on without it.
"""

from __future__ import annotations

import gc
import os
import sys
import traceback
from importlib import import_module
from typing import Any, Literal

import msgspec

from shoal.compat.alias import install_alias
from shoal.model.errors import RayError, RayTaskError
from shoal.model.json_text import read_json


class Question(msgspec.Struct):
    action: Literal["details", "deploy", "shut_down", "scale"]
    arguments: dict[str, str]  # from the path and the query
    body: bytes


class Answer(msgspec.Struct):
    status: int
    json: bytes = b""
    text: str = ""
    is_serving: bool = False  # if not, there is no reason to keep this process


def main() -> None:
    """Its last argument is the head's address."""
    gc.enable()
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        install_alias()
        for line in sys.stdin.buffer:
            answer = _answer(sys.argv[-1], msgspec.json.decode(line, type=Question))
            answers.write(msgspec.json.encode(answer) + b"\n")
            answers.flush()


def _answer(address: str, question: Question) -> Answer:
    try:
        serve = _Serve(address)
    except ImportError as error:
        return Answer(501, text=str(error))
    except (RayError, ConnectionError) as error:
        return Answer(503, text=f"Serve cannot be reached: {error}")
    try:
        answer: Answer = getattr(serve, question.action)(question.arguments, question.body)
    except (ValueError, RayTaskError, serve.refusal) as error:
        answer = Answer(400, text=str(getattr(error, "cause", error)))
    except RayError as error:
        answer = Answer(503, text=f"Serve's controller cannot be used: {error}")
    except Exception as error:
        traceback.print_exc()
        answer = Answer(500, text=repr(error))
    answer.is_serving = serve.client is not None
    return answer


def _json(status: int, value: object) -> Answer:
    return Answer(status, msgspec.json.encode(value))


class _Serve:
    """Made for each question, since any driver may have started or ended Serve meanwhile."""

    def __init__(self, address: str) -> None:
        self._schema = import_module("ray.serve.schema")
        self._ray = import_module("ray")
        self.refusal: type[Exception] = import_module("ray.serve.exceptions").RayServeException
        if not self._ray.is_initialized():
            self._ray.init(address, namespace="serve", log_to_driver=False, logging_level="ERROR")
        context = import_module("ray.serve.context")
        context._disconnect()
        self.client: Any = context._get_global_client(raise_if_no_controller_running=False)

    def details(self, arguments: dict[str, str], _body: bytes) -> Answer:
        source = None
        if wanted := arguments.get("api_type", "").lower():
            if wanted not in (kinds := self._schema.APIType.get_valid_user_values()):
                raise ValueError(f"api_type must be one of {', '.join(kinds)}, not {wanted!r}.")
            source = self._schema.APIType(wanted)
        if self.client is None:
            return _json(200, self._schema.ServeInstanceDetails.get_empty_schema_dict())
        asked = self.client._controller.get_serve_instance_details.remote(source=source)
        return _json(200, self._ray.get(asked))

    def deploy(self, _arguments: dict[str, str], body: bytes) -> Answer:
        config = self._schema.ServeDeploySchema.model_validate(read_json(body))
        self.client = import_module("ray.serve._private.api").serve_start(
            config.http_options.model_dump(),
            config.grpc_options.model_dump(),
            config.logging_config,
            config.tracing_config,
            config.controller_options,
            config.proxy_location,
        )
        if config.logging_config:
            self.client.update_global_logging_config(config.logging_config)
        self.client.deploy_apps(config)
        return Answer(200)

    def shut_down(self, _arguments: dict[str, str], _body: bytes) -> Answer:
        if self.client is not None:
            self.client.shutdown()
            self.client = None
        return Answer(200)

    def scale(self, arguments: dict[str, str], body: bytes) -> Answer:
        try:
            wanted = self._schema.ScaleDeploymentRequest.model_validate(read_json(body))
        except ValueError as error:
            return _json(400, {"error": str(error)})
        if self.client is None:
            return _json(503, {"error": "Serve is not running."})
        deployment = import_module("ray.serve._private.common").DeploymentID(
            name=arguments["deployment"], app_name=arguments["application"]
        )
        update = self.client._controller.update_deployment_replicas
        try:
            self._ray.get(update.remote(deployment, wanted.target_num_replicas))
        except RayTaskError as error:
            # Serve's own errors say that it may not be scaled now. A plain one is a wrong name.
            status = 404 if type(error.cause) is ValueError else 412
            return _json(status, {"error": str(error.cause)})
        return _json(200, {"message": f"It is being scaled to {wanted.target_num_replicas}."})
