import os
import signal
from types import SimpleNamespace

import pytest

import shoal
from shoal.util.actor_manager import FaultAwareApply, FaultTolerantActorManager
from shoal.util.state import get_actor
from steering import eventually


@shoal.remote(max_restarts=-1)
class Counter(FaultAwareApply):
    count = 0

    def add(self, amount=1):
        self.count += amount
        return self.count


@pytest.fixture
def manager(local):
    manager = FaultTolerantActorManager([Counter.remote() for _ in range(3)], init_id=1)
    yield manager
    manager.clear()


def values(results):
    return [(each.actor_id, each.get()) for each in results.ignore_errors()]


def test_lists_of_functions_and_keywords_stay_with_their_actors(manager):
    manager.set_actor_state(2, False)
    results = manager.foreach_actor(["add", "add", "ping"], kwargs=[{"amount": 5}, {}, {}])
    assert values(results) == [(1, 5), (3, "pong")]
    with pytest.raises(ValueError, match="1 items, for 3 actors"):
        manager.foreach_actor(["add"])
    with pytest.raises(ValueError, match="Unknown actor id: 9"):
        manager.foreach_actor("add", remote_actor_ids=[9])


def test_a_crashed_actor_is_left_out_until_a_probe_brings_it_back(manager):
    manager.foreach_actor("add")
    [crash] = manager.foreach_actor(lambda _: os._exit(1), remote_actor_ids=[2])
    assert isinstance(crash.get(), shoal.exceptions.RayActorError)
    assert eventually(manager.probe_unhealthy_actors) == [2]
    assert values(manager.foreach_actor("add")) == [(1, 2), (3, 2)]
    assert manager.probe_unhealthy_actors(mark_healthy=True) == [2]
    assert manager.probe_unhealthy_actors() == []
    assert values(manager.foreach_actor("add")) == [(1, 3), (2, 1), (3, 3)]
    assert manager.total_num_restarts() == 1


def test_a_restart_between_calls_is_seen_once(manager):
    [(_, pid)] = values(manager.foreach_actor(lambda _: os.getpid(), remote_actor_ids=[2]))
    actor_id = manager.actors()[2]._actor_id.hex()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: (row := get_actor(actor_id)).state == "ALIVE" and row.pid != pid)
    assert values(manager.foreach_actor("add")) == [(1, 1), (3, 1)]
    assert manager.probe_unhealthy_actors(mark_healthy=True) == [2]
    assert values(manager.foreach_actor("add")) == [(1, 2), (2, 1), (3, 2)]


def test_a_call_s_last_retry_waits_for_the_restart(manager, log):
    def crash_once(_):
        log.add()
        return len(log.lines()) > 1 or os._exit(1)

    assert shoal.get(manager.actors()[1].apply.options(max_task_retries=1).remote(crash_once))


@pytest.mark.parametrize(("restart", "count"), [(False, 2), (True, 1)])
def test_an_exception_restarts_the_actor_only_if_its_config_says_so(manager, restart, count):
    def fail(actor):
        actor.config = SimpleNamespace(restart_failed_env_runners=restart)
        raise KeyError(actor.add())

    results = manager.foreach_actor(fail, remote_actor_ids=[1])
    with pytest.raises(shoal.exceptions.RayActorError if restart else KeyError):
        manager.handle_remote_call_result_errors(results, ignore_ray_errors=False)
    eventually(lambda: manager.probe_unhealthy_actors(mark_healthy=True))
    assert values(manager.foreach_actor("add", remote_actor_ids=[1])) == [(1, count)]


def test_calls_in_flight_are_limited_and_fetched_by_tag(manager):
    assert [manager.foreach_actor_async("add", tag) for tag in [*"aaab", None]] == [3, 3, 0, 3, 0]
    manager.remove_actor(3)
    assert (manager.num_outstanding_async_reqs(), manager.num_outstanding_async_reqs("a")) == (6, 4)
    results = manager.fetch_ready_async_reqs(tags="b", timeout_seconds=None)
    assert values(results) == [(1, 3), (2, 3)]
    again = manager.foreach_actor_async_fetch_ready("add", "a", timeout_seconds=None)
    assert (again, manager.num_outstanding_async_reqs()) == ([1, 1, 2, 2], 2)


def test_a_slow_actor_is_not_taken_for_unhealthy(manager, gate):
    manager.foreach_actor_async(lambda _: gate.wait())
    assert len(manager.foreach_actor("add", timeout_seconds=0.01)) == 0
    assert len(manager.fetch_ready_async_reqs()) == 0
    assert manager.num_healthy_actors() == manager.num_outstanding_async_reqs() == 3
