"""Records of tasks that never ran."""

from shoal.model import ids
from shoal.model.delays import Delays
from shoal.model.specs import TaskSpec
from shoal.wire.task_reports import TaskRecord

NODES = [ids.new_node_id("127.0.0.1", port) for port in (1, 2)]
WORKERS = [ids.new_process_id(NODES[port % 2], port) for port in range(400)]
EPOCH = 1.7e9


def task_id(number):
    return ids.object_id_format(WORKERS[0]).pack(number, 0, WORKERS[0])


def record(
    number, name, submitted, started, ended, *, worker=0, parent=None, actor=None, attempt=0,
    after=None, ready=0, fetch=0, pull=0, error="", state=None,
):  # fmt: skip
    """Times are seconds since `EPOCH`, or None."""
    return TaskRecord(
        WORKERS[0], state or ("FAILED" if error else "FINISHED"), task_id(number),
        TaskSpec(name, name), attempt, parent and task_id(parent), actor and task_id(actor),
        b"" if worker is None else WORKERS[worker],
        *(0.0 if each is None else EPOCH + each for each in (submitted, started, ended)), error,
        Delays(task_id(after) if after else b"", ready and EPOCH + ready, fetch, pull),
    )  # fmt: skip
