"""A task lends its CPU while it has futures outstanding, as it does in `get`.

Nothing shows when it waits on one, so a thread of Shoal's stands in `block` for that time.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from shoal.model.errors import RayError
from shoal.worker.session import session

if TYPE_CHECKING:
    from shoal.worker.core import Core

_lenders: set[int] = set()  # the ids of the invocations that have such a thread


def lend_cpu_meanwhile() -> None:
    """Call it after adding to `Core.awaited`."""
    backend = session.backend
    if backend is None or backend.execution.actor or (task := backend.execution.running) is None:
        return
    core = cast("Core", backend)
    with core.poller.lock:
        if not core.awaited or id(task) in _lenders:
            return
        _lenders.add(id(task))
    threading.Thread(target=_lend, args=(core, task), name="shoal-lender", daemon=True).start()


def _lend(core: Core, task: object) -> None:
    def is_over() -> bool:
        return not core.awaited or core.execution.running is not task

    with suppress(RayError):  # the connection has ended
        while True:
            core.block(is_over, None)
            with core.poller.lock:
                if is_over():
                    _lenders.remove(id(task))
                    return
