"""Work that waits long for what actors hold is spoken of."""

import pytest

from shoal.head.stalls import WARNING_S
from shoal.wire.messages.processes import Notice
from simulator.scenario import Scenario, sleeps


def hear(client):
    heard = []
    client.owner.routes[Notice] = lambda _link, notice: heard.append(notice.text)
    return heard


@pytest.mark.parametrize("kind", ["Task", "Actor"])
def test_work_that_waits_for_an_actor_s_cpu_is_warned_of_once(kind):
    world = Scenario(1)

    def driver(client):
        heard = hear(client)
        _, holder = yield from world.create_actor(client)
        yield from client.process.sleep(2)
        if kind == "Task":
            waiting = yield from world.submit(client, sleeps(0))
        else:
            _, waiting = yield from world.create_actor(client)
        yield from client.process.sleep(WARNING_S - 1)
        assert not heard
        yield from client.process.sleep(2 * WARNING_S)
        (text,) = heard
        assert f"Still waiting after 30 s. {kind} " in text and "held by: actor A" in text
        client.drop([holder])
        if kind == "Task":
            yield from world.value(client, waiting)
        client.drop([waiting])

    world.drive(driver)


def test_tasks_that_wait_for_other_tasks_are_not_spoken_of():
    world = Scenario(1)

    def driver(client):
        heard = hear(client)
        first = yield from world.submit(client, sleeps(2 * WARNING_S))
        second = yield from world.submit(client, sleeps(0))
        yield from world.value(client, first)
        yield from world.value(client, second)
        assert not heard
        client.drop([first, second])

    world.drive(driver)
