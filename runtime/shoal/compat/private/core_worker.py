"""Ray's `CoreWorker`: what a library asks about the objects and tasks that this process owns."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from shoal.lifecycle import connected
from shoal.model import ids

if TYPE_CHECKING:
    from shoal.worker.node_access import NodeAccess
    from shoal.worker.object_ref import ObjectRef


def node_access() -> NodeAccess:
    if (access := connected().node_access) is None:
        raise RuntimeError(
            "This needs a process in the cluster, as it does on Ray, and this one is a client. "
            "Run a Dataset inside a task, or submit the program as a job."
        )
    return access


class CoreWorker:
    def add_object_out_of_scope_callback(
        self, ref: ObjectRef[Any], callback: Callable[[bytes], object]
    ) -> bool:
        """Calls back with its id once no reference, unfinished task or borrower holds it."""
        access, object_id = node_access(), ref.binary()
        if ids.owner_of(object_id) != connected().process_id:
            raise ValueError(f"Only the process that made {ref} knows when it goes out of scope.")
        access.when_unreferenced(object_id, partial(_callbacks().put, partial(callback, object_id)))
        return True

    def get_local_memory_store_bytes_used(self) -> int:
        return node_access().small_values_bytes()

    def get_disable_job_level_lineage_reconstruction(self) -> bool:
        return not connected().job.keeps_lineage


@cache
def _callbacks() -> SimpleQueue[Callable[[], object]]:
    """They take the library's locks, so they must not run under Shoal's."""
    queue: SimpleQueue[Callable[[], object]] = SimpleQueue()
    threading.Thread(target=_run, args=(queue,), name="shoal-out-of-scope", daemon=True).start()
    return queue


def _run(queue: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        try:
            queue.get()()
        except Exception:
            traceback.print_exc()
