"""What Ray Data's backpressure and statistics ask of the core."""

import os
import signal

import numpy as np
import pytest

import shoal
from shoal.compat.private import internal_api
from shoal.compat.private.core_worker import CoreWorker
from steering import eventually

MIB = 2**20
ALIVE, RESTARTING, DEAD = 2, 3, 4


def watch(ref):
    gone = []
    assert CoreWorker().add_object_out_of_scope_callback(ref, gone.append)
    return gone


def let_drops_be_heard():
    gone = watch(shoal.put(0))
    eventually(lambda: gone)


@pytest.mark.parametrize("size", [10, 50_000, MIB])
def test_a_block_is_in_scope_while_a_task_needs_it_and_not_for_lineage(local, gate, size):
    block = shoal.remote(lambda: bytes(size)).remote()
    shoal.wait([block])
    block_id, gone = block.binary(), watch(block)
    made = shoal.remote(lambda _: gate.wait() or bytes(MIB)).remote(block)
    del block
    let_drops_be_heard()
    assert not gone
    gate.open()
    eventually(lambda: gone == [block_id])
    assert len(shoal.get(made)) == MIB


def test_a_borrower_keeps_a_block_in_scope_and_cannot_watch_it(local):
    @shoal.remote
    class Keeper:
        def keep(self, refs):
            self.refs = refs
            watch(refs[0])

    keeper, block = Keeper.remote(), shoal.put(bytes(MIB))
    gone = watch(block)
    with pytest.raises(ValueError, match="Only the process that made"):
        shoal.get(keeper.keep.remote([block]))
    del block
    let_drops_be_heard()
    assert not gone
    shoal.kill(keeper)
    eventually(lambda: gone)


def test_the_memory_store_holds_only_small_values(local):
    let_drops_be_heard()
    before = CoreWorker().get_local_memory_store_bytes_used()
    refs = [shoal.put(bytes(50_000)), shoal.put(bytes(MIB))]
    assert 49_000 < CoreWorker().get_local_memory_store_bytes_used() - before < 51_000, refs


def test_a_handle_knows_its_actor_s_state(local, gate, log):
    @shoal.remote(max_restarts=1)
    class Phoenix:
        def __init__(self):
            log.add()
            if len(log.lines()) > 1:
                gate.wait()

        def pid(self):
            return os.getpid()

    actor = Phoenix.remote()
    pid = shoal.get(actor.pid.remote())
    assert actor._get_local_state() == ALIVE
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: actor._get_local_state() == RESTARTING)
    gate.open()
    eventually(lambda: actor._get_local_state() == ALIVE)
    shoal.kill(actor)
    assert actor._get_local_state() == DEAD


def test_what_was_spilled_and_restored_is_counted(local):
    refs = [shoal.put(np.full(40 * MIB, n, np.uint8)) for n in range(6)]
    assert [shoal.get(ref)[0] for ref in refs] == list(range(6))
    stats = internal_api.get_memory_info_reply(internal_api.get_state_from_address()).store_stats
    assert min(stats.spilled_bytes_total, stats.restored_bytes_total) >= 40 * MIB
    assert min(stats.spill_time_total_s, stats.restore_time_total_s) > 0


def test_rebuilding_tasks_have_their_labels_and_their_small_arguments(cluster):
    cluster.add_node(num_cpus=0)
    doomed = cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)

    @shoal.remote(num_cpus=0.5, max_restarts=-1, max_task_retries=-1, _labels={"actor": "a"})
    class Widener:
        def widen(self, text):
            return text * 100

    def rebuilding():
        found = internal_api.get_local_ongoing_lineage_reconstruction_tasks()
        return sorted((sorted(task.labels.items()), count) for task, count in found)

    widen = shoal.remote(num_cpus=0.5, _labels={"step": "f"})(lambda text: text * 100)
    method = Widener.remote().widen.options(_labels={"step": "m"})
    refs = [each.remote(shoal.put("x" * 5000)) for each in (widen, widen, method)]
    shoal.wait(refs, num_returns=3, fetch_local=False)
    let_drops_be_heard()
    assert rebuilding() == []
    cluster.remove_node(doomed, allow_graceful=False)
    eventually(lambda: rebuilding() == [([("actor", "a"), ("step", "m")], 1), ([("step", "f")], 2)])
    cluster.add_node(num_cpus=1)
    assert shoal.get(refs) == ["x" * 500_000] * 3
    assert rebuilding() == []
