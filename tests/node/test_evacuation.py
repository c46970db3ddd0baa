import shoal
from shoal.lifecycle import connected
from shoal.wire.messages.head import DrainNode
from steering import PATIENCE_S, eventually


def test_a_drain_saves_what_was_put_for_an_actor_on_another_node(cluster):
    cluster.add_node(resources={"staying": 1})
    leaving = cluster.add_node(resources={"leaving": 1})
    cluster.connect()
    keeper = shoal.remote(resources={"staying": 1})(type("Keeper", (), {})).remote()

    @shoal.remote(resources={"leaving": 1}, max_retries=0)
    def put():
        return [shoal.put(bytes(size), _owner=keeper) for size in (1, 2**21)]

    refs = shoal.get(put.remote())
    connected().ask(DrainNode(bytes.fromhex(leaving.node_id), 10 * PATIENCE_S))
    eventually(lambda: not leaving.any_processes_alive())
    assert list(map(len, shoal.get(refs, timeout=PATIENCE_S))) == [1, 2**21]
