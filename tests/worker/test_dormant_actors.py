import os

import numpy as np

import shoal
from steering import PATIENCE_S, eventually, is_alive


@shoal.remote(resources={"worker": 1}, max_restarts=1, max_task_retries=2)
class Scaler:
    def __init__(self, base):
        self.base = base

    def times(self, factor):
        return self.base * factor

    def grow(self):
        self.base = self.base + 1
        return self.base

    def pid(self):
        return os.getpid()


def test_a_lost_result_is_rebuilt_after_its_actor_s_last_handle_has_gone(cluster):
    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(num_cpus=1, resources={"worker": 1})
    scaler = Scaler.remote(shoal.put(np.full(50_000, 3)))
    ref = shoal.remote(lambda array: array + 1).remote(scaler.times.remote(2))
    pid = shoal.get(scaler.pid.remote())
    del scaler
    shoal.wait([ref], fetch_local=False)
    eventually(lambda: not is_alive(pid))

    cluster.remove_node(node, allow_graceful=False)
    cluster.add_node(num_cpus=1, resources={"worker": 1})
    assert shoal.get(ref, timeout=PATIENCE_S)[0] == 7
    eventually(lambda: shoal.available_resources().get("worker") == 1)


def test_lost_results_are_made_again_in_the_order_of_their_calls(cluster):
    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(num_cpus=1, resources={"worker": 1})
    scaler = Scaler.remote(np.zeros(50_000))
    refs = [scaler.grow.remote() for _ in range(4)]
    shoal.wait(refs, num_returns=4, fetch_local=False)
    del scaler
    eventually(lambda: shoal.available_resources().get("worker") == 1)

    cluster.remove_node(node, allow_graceful=False)
    cluster.add_node(num_cpus=1, resources={"worker": 1})
    assert [array[0] for array in shoal.get(refs, timeout=PATIENCE_S)] == [1, 2, 3, 4]
