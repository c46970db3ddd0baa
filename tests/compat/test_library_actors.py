"""Stand-ins have the names of the libraries' classes, so these need no wheel."""

import pytest

import shoal
from draining import ON_A_WORKER, Rollout, here, losses
from shoal.compat import library_actors
from shoal.worker.session import session
from steering import PATIENCE_S


def stand_in(path):
    def count(self):
        self.calls = getattr(self, "calls", 0) + 1
        return self.calls, here()

    module, _, name = path.rpartition(".")
    return shoal.remote(type(name, (), {"__module__": module, "count": count}))


def test_a_shared_helper_moves_though_it_is_tied_and_a_runner_starts_afresh(cluster, monkeypatch):
    def counts():
        return shoal.get([each.count.remote() for each in actors], timeout=PATIENCE_S)

    monkeypatch.setattr(session, "adapt_actor", library_actors.adapt)
    rollout = Rollout(cluster)
    first = rollout.node.node_id
    shared = stand_in("ray.data._internal.stats._StatsActor")
    runner = stand_in("ray.rllib.env.env_runner.EnvRunner")
    with pytest.raises(ValueError, match="movable cannot be True for EnvRunner"):
        runner.options(movable=True).remote()
    actors = (
        shared.options(label_selector={"ray.io/node-id": first}, **ON_A_WORKER).remote(),
        runner.options(max_restarts=1, max_task_retries=1, **ON_A_WORKER).remote(),
    )
    assert counts() == [(1, first), (1, first)]
    rollout.roll()
    assert counts() == [(2, rollout.node.node_id), (1, rollout.node.node_id)]
    assert not losses()
