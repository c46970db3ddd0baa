import ctypes
import os
import signal

import pytest

import shoal
from shoal.util import state
from shoal.util.state.exception import DataSourceUnavailable
from steering import eventually


def named(name, *filters, **options):
    return state.list_tasks(filters=[("name", "=", name), *filters], **options)


def states(name, **options):
    return sorted(row["state"] for row in named(name, **options))


def test_a_task_is_listed_in_each_state(local, gate, log):
    work = shoal.remote(name="staged")(lambda *_: (log.add(os.getpid()), gate.wait()))
    running = work.remote()
    waiting, unplaced = work.remote(running), work.options(num_cpus=99).remote()
    (pid,) = log.wait_for(1)
    assert states("staged") == ["PENDING_ARGS_AVAIL", "PENDING_NODE_ASSIGNMENT", "RUNNING"]
    (row,) = named("staged", ("state", "=", "running"), ("worker_pid", "=", pid))
    assert (row.task_id, row.worker_pid) == (running.task_id().hex(), int(pid))
    assert row.node_id == shoal.get_runtime_context().get_node_id()
    assert row.job_id == shoal.get_runtime_context().get_job_id()
    assert row.start_time_ms is None
    gate.open()
    shoal.get(waiting)
    shoal.cancel(unplaced)
    assert states("staged") == ["FAILED", "FINISHED", "FINISHED"]
    assert state.get_task(unplaced).error_type == "TASK_CANCELLED"
    done = state.get_task(running)
    assert done.creation_time_ms <= done.start_time_ms <= done.end_time_ms
    assert done.required_resources == {"CPU": 1}


def test_each_attempt_has_a_row_with_its_own_error(local, log):
    @shoal.remote(name="retried", retry_exceptions=True)
    def third_time_lucky():
        log.add()
        if len(log.lines()) == 1:
            os._exit(1)
        assert len(log.lines()) == 3, "not yet"

    shoal.get(ref := third_time_lucky.remote())
    rows = sorted(named("retried", detail=True), key=lambda row: row.attempt_number)
    assert [(row.attempt_number, row.state, row.error_type) for row in rows] == [
        (0, "FAILED", "WORKER_DIED"),
        (1, "FAILED", "TASK_EXECUTION_EXCEPTION"),
        (2, "FINISHED", None),
    ]
    assert "not yet" in rows[1].error_message
    assert state.get_task(ref).attempt_number == 2
    assert state.get_worker(rows[0].worker_id).exit_type == "SYSTEM_ERROR"


def test_a_nested_task_names_its_parent(local):
    child = shoal.remote(name="child")(lambda: None)
    shoal.get(parent := shoal.remote(lambda: shoal.get(child.remote())).remote())
    assert [row.parent_task_id for row in named("child")] == [parent.task_id().hex()]


def test_an_actor_s_queue_is_told_from_its_running_call(local, gate, log):
    @shoal.remote
    class Busy:
        def call(self):
            log.add()
            gate.wait()

    actor = Busy.remote()
    refs = [actor.call.remote() for _ in range(5000)]
    log.wait_for(1)
    summary = state.summarize_tasks()["cluster"]["summary"]
    assert summary["Busy.call"]["state_counts"] == {"RUNNING": 1, "SUBMITTED_TO_WORKER": 4999}
    eventually(lambda: states("Busy.__init__") == ["FINISHED"])
    with pytest.warns(UserWarning, match="More than 7 tasks"):
        rows = named("Busy.call", ("state", "!=", "RUNNING"), limit=7)
    assert [row.task_id for row in rows] == [ref.task_id().hex() for ref in refs[1:8]]
    assert {(row.type, row.actor_id) for row in rows} == {("ACTOR_TASK", actor._actor_id.hex())}
    assert state.get_task(refs[-1]).state == "SUBMITTED_TO_WORKER"
    shoal.kill(actor)
    eventually(lambda: state.get_task(refs[-1]).error_type == "ACTOR_DIED")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"filters": [("colour", "=", "red")]}, "'colour'.*actor_id"),
        ({"filters": [("state", ">", "A")]}, "'>'"),
        ({"filters": ("state", "=", "FAILED")}, "list of"),
        ({"limit": -1}, "limit"),
        ({"timeout": 0}, "timeout"),
        ({"address": "ftp://127.0.0.1"}, "HOST:PORT"),
    ],
)
def test_a_bad_query_is_refused_by_name(local, options, text):
    with pytest.raises(ValueError, match=text):
        state.list_tasks(**options)


@pytest.mark.parametrize("text", ["", "zz", "ab" * 3, "ab" * 26, "ab" * 34, "\ud800"])
def test_an_unknown_id_gives_none(local, text):
    assert state.get_task(text) is state.get_actor(text) is state.get_worker(text) is None


def test_a_process_that_holds_its_gil_is_named_and_the_rest_are_heard(local, log):
    @shoal.remote
    class Stuck:
        def hold(self):
            log.add(shoal.get_runtime_context().get_worker_id())
            ctypes.PyDLL(None).sleep(600)

    actor = Stuck.remote()
    actor.hold.remote()
    (worker_id,) = log.wait_for(1)
    client = state.StateClient.find(timeout_s=3)
    eventually(lambda: client.list("tasks").missing)
    with pytest.warns(UserWarning, match=f"{worker_id}.*GIL"):
        assert states("Stuck.hold", timeout=3) == ["SUBMITTED_TO_WORKER"]
    shoal.kill(actor)


def test_a_frozen_node_is_an_error_unless_part_of_an_answer_will_do(cluster):
    cluster.add_node(num_cpus=1)
    frozen = cluster.add_node(num_cpus=0)
    cluster.connect()
    shoal.get(shoal.remote(name="heard")(lambda: None).remote())
    os.kill(frozen.pid, signal.SIGSTOP)
    try:
        with pytest.raises(DataSourceUnavailable, match=frozen.node_id):
            state.list_tasks(timeout=1.5)
        with pytest.warns(UserWarning, match=frozen.node_id):
            assert states("heard", timeout=3, raise_on_missing_output=False) == ["FINISHED"]
    finally:
        os.kill(frozen.pid, signal.SIGCONT)


def test_a_finished_job_s_tasks_can_still_be_listed(cluster):
    cluster.add_node(num_cpus=0)
    cluster.add_node(num_cpus=2)
    cluster.connect()
    inner = shoal.remote(name="inner")(lambda: None)
    outer = shoal.remote(name="outer")(lambda: shoal.get(inner.remote()))
    shoal.get([outer.options(max_retries=0).remote(), outer.remote()])
    shoal.get(shoal.remote(max_calls=1)(lambda: shoal.get(inner.remote())).remote())
    inner.options(name="abandoned", num_cpus=99).remote()
    shoal.get([inner.options(name="many").remote() for _ in range(4500)])
    shoal.shutdown()
    here = {"address": cluster.address}
    eventually(lambda: not state.list_workers(filters=[("is_alive", "=", True)], **here))
    assert states("outer", **here) == ["FINISHED"] * 2
    assert states("inner", **here) == ["FINISHED"] * 3
    assert [row.error_type for row in named("abandoned", **here)] == ["OWNER_DIED"]
    assert len(named("many", limit=5000, **here)) == 4500
    summary = state.summarize_tasks(**here)["cluster"]["summary"]
    assert sum(sum(each["state_counts"].values()) for each in summary.values()) == 4507


def test_history_is_bounded_and_keeps_the_newest(disconnected):
    shoal.init(
        "local", num_cpus=1, include_dashboard=False, _system_config={"task_history_size": 5}
    )
    work = shoal.remote(lambda: None)
    for number in range(20):
        shoal.get(work.options(name=str(number)).remote())
    assert [row.name for row in state.list_tasks()] == ["19", "18", "17", "16", "15"]
    assert state.summarize_tasks()["cluster"]["total_tasks"] == 20
