"""Work that waits long for what actors hold is spoken of."""

import pytest

from shoal.head.stalls import BEHIND_TASKS_S, WARNING_S
from shoal.model.events import Event
from shoal.wire.messages.events import ListEvents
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


def test_a_long_queue_of_one_kind_of_task_is_not_spoken_of():
    world = Scenario(1)

    def driver(client):
        heard, program, refs = hear(client), sleeps(BEHIND_TASKS_S), []
        for _ in range(3):
            refs.append((yield from world.submit(client, program)))
        for ref in refs:
            yield from world.value(client, ref)
        assert not heard
        client.drop(refs)

    world.drive(driver)


def test_tasks_that_wait_a_while_for_other_tasks_are_not_spoken_of():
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


def test_a_task_that_is_starved_by_tasks_of_another_kind_says_so_once():
    world = Scenario(1)

    def driver(client):
        heard = hear(client)
        (hog := sleeps(3 * BEHIND_TASKS_S)).__name__ = "hog"
        first = yield from world.submit(client, hog)
        yield from client.process.sleep(1)
        second = yield from world.submit(client, sleeps(0))
        yield from client.process.sleep(BEHIND_TASKS_S - 1)
        assert not heard
        yield from world.value(client, second)
        (text,) = heard
        assert "Still waiting after 120 s. Task " in text and "held by: task hog" in text
        events = yield from client.ask(ListEvents(), list[Event])
        assert [each.message for each in events if each.kind == "WORK_STARVED"] == [text]
        client.drop([first, second])

    world.drive(driver)
