import os

import pytest

import shoal
from shoal.util import placement_group, remove_placement_group, state
from steering import eventually


@shoal.remote
class Talker:
    def say(self, text, fd=1):
        os.write(fd, text.encode())
        return os.getpid()


def test_an_actor_is_listed_through_its_life(local):
    actor = Talker.options(name="listed", max_restarts=1, num_cpus=0.5).remote()
    pid, actor_id = shoal.get(actor.say.remote("")), actor._actor_id.hex()
    (row,) = state.list_actors(filters=[("name", "=", "listed"), ("state", "!=", "DEAD")])
    assert (row.actor_id, row["class_name"], row.state, row.pid) == (
        actor_id,
        "Talker",
        "ALIVE",
        pid,
    )
    assert row.required_resources is None
    assert state.get_actor(actor_id).required_resources == {"CPU": 0.5}
    assert state.get_worker(state.get_actor(actor_id).worker_id).actor_id == actor_id
    assert state.summarize_actors()["cluster"]["summary"]["Talker"]["state_counts"]["ALIVE"] == 1
    shoal.kill(actor, no_restart=False)
    eventually(lambda: state.get_actor(actor_id).num_restarts == 1)
    shoal.kill(actor)
    death = eventually(lambda: state.get_actor(actor_id).death_cause)
    assert death["actor_died_error_context"]["reason"] == "KILLED"


def test_a_failed_constructor_is_a_failed_task_with_its_traceback(local):
    @shoal.remote
    class Broken:
        def __init__(self):
            raise KeyError("no such model")

    actor = Broken.remote()
    eventually(lambda: state.get_task(actor._actor_id).state == "FAILED")
    row = state.get_task(actor._actor_id)
    assert (row.type, row.name) == ("ACTOR_CREATION_TASK", "Broken.__init__")
    assert "no such model" in row.error_message


def test_a_placement_group_shows_where_its_bundles_are(local):
    group = placement_group([{"CPU": 1}, {"CPU": 2}], name="pair")
    shoal.get(group.ready())
    row = state.get_placement_group(group.id)
    node_id = shoal.get_runtime_context().get_node_id()
    assert (row.name, row.state) == ("pair", "CREATED")
    assert [(each["unit_resources"], each["node_id"]) for each in row.bundles] == [
        ({"CPU": 1}, node_id),
        ({"CPU": 2}, node_id),
    ]
    remove_placement_group(group)
    assert state.list_placement_groups(filters=[("state", "!=", "REMOVED")]) == []


def test_the_driver_is_a_job_and_a_worker(local):
    context = shoal.get_runtime_context()
    job = state.get_job(context.get_job_id())
    assert (job.type, job.status, job.driver_info.pid) == ("DRIVER", "RUNNING", str(os.getpid()))
    (worker,) = state.list_workers(filters=[("worker_type", "=", "DRIVER")])
    assert (worker.worker_id, worker.pid) == (context.get_worker_id(), os.getpid())


def test_all_that_waits_is_listed_with_its_reason(local):
    client = state.StateClient.find()
    task = shoal.remote(name="big")(lambda *_: None).options(num_cpus=99)
    refs = [task.remote(), task.remote()]
    dependent = task.options(name="after").remote(refs[0])
    actor = Talker.options(resources={"rare": 1}).remote()
    call = actor.say.remote("")
    group = placement_group([{"GPU": 7}], name="hungry")

    def pending():
        return {work.name: work for work in state.list_pending()}

    eventually(lambda: {n: w.count for n, w in pending().items()} == {
        "big": 2, "after": 1, "Talker": 1, "Talker.say": 1, "hungry": 1,
    })  # fmt: skip
    assert '"CPU": 99' in pending()["big"].reason
    assert "argument" in pending()["after"].reason
    assert '"rare"' in pending()["Talker"].reason
    assert "waits for its argument 0" in client.explain(dependent.hex())
    assert '"CPU": 99' in client.explain(dependent.hex())
    assert '"rare"' in client.explain(call.hex())
    assert '"rare"' in client.explain(actor._actor_id.hex())
    assert '"GPU": 7' in client.explain(group.id.hex())
    dropped_id = refs.pop().hex()
    state.list_objects()  # sweeps the dropped reference
    assert '"CPU": 99' in client.explain(dropped_id)
    assert "Nothing is known" in client.explain("ff" * 8 + dropped_id[16:])
    with pytest.raises(ValueError, match="not the id"):
        client.explain("abcd")


def test_waiting_tasks_keep_their_names_and_unrecorded_ones_are_counted_too(local):
    task = shoal.remote(lambda: None).options(resources={"lacking": 1})
    hidden = shoal.remote(lambda: 1).options(resources={"lacking": 1}, enable_task_events=False)
    refs = [task.options(name=name).remote() for name in "abb"]
    refs += [hidden.options(name="c").remote() for _ in range(3)]

    def counts():
        waiting = state.list_pending()
        return {work.name: work.count for work in waiting if "lacking" in work.reason}

    eventually(lambda: counts() == {"a": 1, "b": 2, "c": 3})
    for ref in refs:
        shoal.cancel(ref)


def test_nodes_their_samples_and_their_logs_are_reached_through_the_head(cluster):
    head = cluster.add_node(num_cpus=0)
    other = cluster.add_node(num_cpus=1, resources={"far": 1})
    cluster.connect()
    samples = state.StateClient.find().samples().value
    assert samples.keys() == {head.node_id, other.node_id}
    assert samples[other.node_id]["store"]["capacity_bytes"] == 150 * 2**20
    assert samples[other.node_id]["memory_used_bytes"] > 0

    actor = Talker.options(resources={"far": 1}).remote()
    actor_id = actor._actor_id.hex()
    follower = None
    for text in ("one\n", "två\n"):
        pid = shoal.get(ref := actor.say.remote(text))
        follower = follower or state.get_log(actor_id=actor_id, follow=True)
        assert next(follower) == text
    shoal.get(actor.say.remote("oops\n", 2))
    eventually(lambda: list(state.get_log(pid=pid, suffix="err")) == ["oops\n"])
    assert list(state.get_log(task_id=ref.task_id().hex(), tail=1)) == ["två\n"]
    (name,) = state.list_logs(node_id=other.node_id)["worker_out"]
    shoal.kill(actor)
    eventually(lambda: state.get_actor(actor_id).state == "DEAD")
    assert list(state.get_log(actor_id=actor_id)) == ["one\ntvå\n"]
    whole = state.get_log(node_id=other.node_id, filename=name, encoding=None)
    assert b"".join(whole) == "one\ntvå\n".encode()
    with pytest.raises(ValueError, match="No log file"):
        state.get_log(node_id=other.node_id, filename="../journal/token")
    with pytest.raises(ValueError, match="Several nodes"):
        state.list_logs(node_ip=other.node_ip_address)

    cluster.remove_node(other, allow_graceful=False)
    eventually(lambda: state.get_node(other.node_id).state == "DEAD")
    assert [row.node_id for row in state.list_nodes(filters=[("state", "=", "ALIVE")])] == [
        head.node_id
    ]
    assert state.list_logs(node_id=other.node_id)["worker_out"] == [name]
