"""The process that writes one history for the gateway: a store's library may hang, or be large."""

from __future__ import annotations

import gc
import os
import signal
import sys

import msgspec

from shoal.gateway.jobs.histories import Orders, Outcome
from shoal.launch import linux
from shoal.util.history.capture import save_history
from shoal.util.state import StateClient
from shoal.wire.credentials import Credentials

_QUERY_S = 60.0


def main() -> None:
    gc.enable()
    linux.set_name("shoal-history")
    orders = msgspec.json.decode(sys.stdin.buffer.read(), type=Orders)
    signal.alarm(int(orders.timeout_s) + 5)  # in case the gateway dies, and cannot end it
    answers = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints goes to the node's log
    credentials = Credentials.with_token(orders.token)
    source = StateClient.at(orders.head_address, credentials, _QUERY_S).source()
    tokens, logs_s = credentials.tokens.accepted(), orders.timeout_s / 2
    try:
        path, manifest = save_history(source, orders.submission_id, orders.place, tokens, logs_s)
        outcome = Outcome(path, " ".join(manifest.missing))
    except (OSError, ValueError) as error:
        outcome = Outcome("", str(error))
    with open(answers, "wb") as file:
        file.write(msgspec.json.encode(outcome))
    os._exit(0)  # without waiting for a library's threads
