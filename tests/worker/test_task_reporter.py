"""What the state API says of tasks whose owner has died, and of more tasks than are remembered."""

import os
import signal

import pytest

import shoal
from programs import start_script
from scraping import values
from shoal.lifecycle import connected
from shoal.util import state
from shoal.util.metrics import Counter
from shoal.util.state import StateClient
from steering import eventually, head_process

DRIVER = """
    import os, sys, time, shoal

    shoal.init(sys.argv[1])
    work = shoal.remote(lambda text: int(text))
    shoal.get([work.options(name="good").remote("1") for _ in range(30)])
    stuck = work.options(name="stuck", num_cpus=99).remote("1")
    shoal.wait([work.options(name="bad").remote("the cause")])
    print("ready")
    time.sleep(600)
"""
ALIVE = ("is_alive", "=", True)
EXPECTED = {"good": {"FINISHED": 30}, "bad": {"FAILED": 1}, "stuck": {"FAILED": 1}}


def counts(address=None):
    summary = state.summarize_tasks(address, raise_on_missing_output=False)["cluster"]["summary"]
    return {name: each["state_counts"] for name, each in summary.items() if "." not in name}


def errors(address=None):
    rows = state.list_tasks(address, [("state", "=", "FAILED")], detail=True)
    return {row.name: row.error_message for row in rows}


@shoal.remote(num_cpus=0)
class Boss:
    def delegate(self):
        work = shoal.remote(lambda text: int(text))
        self.stuck = work.options(name="stuck", num_cpus=99).remote("1")
        shoal.wait([work.options(name="bad").remote("the cause")])
        shoal.get([work.options(name="good").remote("1") for _ in range(30)])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_driver_s_tasks_and_tracebacks_are_kept(cluster, tmp_path, number):
    cluster.add_node(num_cpus=1)
    with start_script(tmp_path, DRIVER, cluster.address) as driver:
        assert driver.stdout.readline() == "ready\n"
        driver.send_signal(number)
    eventually(lambda: counts(cluster.address) == EXPECTED)
    found = errors(cluster.address)
    assert "Traceback" in found["bad"] and "'the cause'" in found["bad"]
    assert found["stuck"].startswith("OwnerDiedError")
    assert len(state.list_tasks(cluster.address)) == 32


def test_an_actor_that_is_killed_straight_after_its_tasks_loses_none(cluster):
    cluster.add_node(num_cpus=1)
    cluster.connect()
    shoal.get((boss := Boss.remote()).delegate.remote())
    shoal.kill(boss)
    eventually(lambda: not state.list_workers(filters=[("actor_id", "!=", None), ALIVE]))
    eventually(lambda: counts() == EXPECTED)
    assert "'the cause'" in errors()["bad"]


def test_a_killed_actor_s_last_metrics_are_not_lost(disconnected):
    @shoal.remote
    class Meter:
        def count(self):
            Counter("last_words").inc(3)

    config = {"metrics_report_interval_ms": 3_600_000}
    shoal.init("local", num_cpus=1, include_dashboard=False, _system_config=config)
    shoal.get((meter := Meter.remote()).count.remote())
    shoal.kill(meter)
    eventually(lambda: values("ray_last_words_total") == [3])


def test_tasks_outlive_their_owner_s_node(cluster):
    cluster.add_node(num_cpus=1)
    doomed = cluster.add_node(num_cpus=0, resources={"doomed": 1})
    cluster.connect()
    boss = Boss.options(resources={"doomed": 1}).remote()
    shoal.get(boss.delegate.remote())
    assert counts()["good"] == {"FINISHED": 30}
    cluster.remove_node(doomed, allow_graceful=False)
    eventually(lambda: state.list_nodes(filters=[("state", "=", "DEAD")]))
    assert counts() == EXPECTED
    assert "'the cause'" in errors()["bad"]


def test_a_worker_that_crashes_on_its_child_s_error_leaves_that_error(cluster):
    cluster.add_node(num_cpus=2)
    cluster.connect()

    @shoal.remote(max_retries=0)
    def parent():
        shoal.wait([shoal.remote(name="child")(lambda: int("the cause")).remote()])
        os._exit(1)

    shoal.wait([parent.remote()])
    assert "'the cause'" in eventually(lambda: errors().get("child"))


def test_totals_are_exact_and_an_early_failure_stays_after_many_successes(cluster):
    def check(address):
        assert counts(address) == {"early": {"FAILED": 1}, "many": {"FINISHED": 12_000}}
        assert "'the cause'" in errors(address)["early"]
        client = StateClient.find(address)
        by_job = client.summarize("tasks", [("job_id", "=", job_id), ("state", "=", "FINISHED")])
        assert (by_job.value["total_tasks"], by_job.missing) == (12_000, [])
        (caveat,) = client.summarize("tasks", [("node_id", "=", head.node_id)]).missing
        assert "still remembered" in caveat

    head = cluster.add_node(num_cpus=1)
    cluster.connect()
    job_id = shoal.get_runtime_context().get_job_id()
    shoal.wait([shoal.remote(name="early")(lambda: int("the cause")).remote()])
    many = shoal.remote(name="many")(lambda: None)
    shoal.get([many.remote() for _ in range(12_000)])
    check(None)
    eventually(lambda: values("ray_tasks", Name="many", State="FINISHED") == [12_000])
    shoal.shutdown()
    check(cluster.address)


def test_a_restarted_head_hears_again_of_a_living_driver_s_tasks(cluster):
    head = cluster.add_node(num_cpus=1)
    cluster.connect()
    shoal.wait([shoal.remote(name="early")(lambda: int("the cause")).remote()])
    (first := head_process(head)).kill()
    eventually(lambda: head_process(head) not in (None, first))
    client = StateClient.find()
    eventually(lambda: not client.list("tasks").missing)
    shoal.shutdown()
    eventually(lambda: counts(cluster.address) == {"early": {"FAILED": 1}})
    assert "'the cause'" in errors(cluster.address)["early"]


def test_the_first_failures_are_not_pushed_out_by_later_ones(disconnected):
    config = {"task_history_size": 4}
    shoal.init("local", num_cpus=1, include_dashboard=False, _system_config=config)
    fail = shoal.remote(lambda: 1 / 0)
    for number in range(10):
        shoal.wait([fail.options(name=str(number)).remote()])
    assert list(errors()) == ["9", "8", "1", "0"]
    with pytest.warns(UserWarning, match="6 attempts are no longer remembered"):
        shoal.timeline()


def test_a_process_whose_tasks_stand_still_sets_no_timer(cluster):
    cluster.add_node(num_cpus=1)
    cluster.connect()
    work = shoal.remote(lambda: None)
    shoal.get([work.remote() for _ in range(3000)])
    stuck = work.options(num_cpus=99).remote()
    eventually(lambda: connected().owner.tasks.history.on_activity)
    shoal.cancel(stuck)
