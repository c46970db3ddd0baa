"""Work that shuns the head's node waits for workers only while someone promises them."""

from shoal.head.off_head import EXPECTATION_S
from shoal.model import ids
from shoal.model.resources import Capacity, Demand
from shoal.model.specs import ActorSpec
from shoal.wire.messages.head import ALIVE, ActorRow, ExpectWorkers, ListActors, WorkerKind
from simulator.scenario import Scenario


def test_the_head_s_node_is_taken_once_the_promise_of_a_worker_has_lapsed():
    world = Scenario(1)

    def driver(client):
        def promise():
            yield from client.ask(ExpectWorkers([WorkerKind(Capacity(), {}, True)]))

        def is_alive_after(pause_s):
            yield from client.process.sleep(pause_s)
            [row] = yield from client.ask(ListActors(), list[ActorRow])
            return row.state == ALIVE

        yield from promise()
        actor_id, demand = client.owner.new_id(ids.ACTOR_INDEX), Demand(shuns_head=True)
        spec = ActorSpec(actor_id, client.job.id, "A", b"A", b"", demand)
        handle = yield from client.create_actor(spec, 0)
        for _ in range(3):
            yield from promise()
            assert not (yield from is_alive_after(EXPECTATION_S - 5))
        assert (yield from is_alive_after(10))
        client.drop([handle])

    world.drive(driver)
