"""A cluster's errors become Events, against an API server that refuses a name twice."""

import asyncio

import pytest

from shoal_operator.plan.runtime import ClusterEvent, Runtime
from shoal_operator.reconcile.cluster_events import EVENTS_PER_PASS, relay_errors
from shoal_operator.reconcile.kube import ApiError, Kube


class Scene(Kube):
    """Both the API server and the gateway."""

    def __init__(self, about):
        self.about, self.cluster_id = about, "c1"
        self.happened, self.posted, self.failures, self.asked = [], {}, {}, 0

    async def _call(self, method, kind, namespace, name, body):
        if code := self.failures.pop(len(self.posted), None):
            raise ApiError(code, "not now")
        if self.posted.setdefault(body["metadata"]["name"], body) is not body:
            raise ApiError(409, "it exists")

    async def errors(self, after, limit):
        self.asked += 1
        return [each for each in self.happened if each.number > after][:limit]

    def happen(self, count=1, message="Lost."):
        for _ in range(count):
            number = 2 * len(self.happened) + 2
            self.happened.append(ClusterEvent(number, 0.0, "DRAIN_INCOMPLETE", message))

    def relay(self, last):
        runtime = Runtime({}, cluster_id=self.cluster_id, last_error=2 * len(self.happened))
        return asyncio.run(relay_errors(self, self.about, self, runtime, last))


@pytest.fixture
def scene(world):
    return Scene(world.cluster().id)


def test_each_error_is_posted_once_even_if_the_status_was_not_written(scene):
    scene.happen(2)
    scene.relay("")
    scene.happen()
    assert scene.relay("") == "c1/6" and len(scene.posted) == 3
    scene.posted.clear()  # Events expire
    assert scene.relay("c1/6") == "c1/6" and scene.posted == {} and scene.asked == 2


def test_an_event_says_where_the_rest_of_a_long_message_is(scene):
    scene.happen(message="x" * 4000)
    scene.relay("")
    [event] = scene.posted.values()
    assert (event["type"], event["reason"]) == ("Warning", "DrainIncomplete")
    assert event["message"].endswith("x... See `shoal get cluster-event 2`.")


def test_a_new_journal_s_events_are_read_from_the_start(scene):
    scene.happen()
    scene.relay("")
    scene.cluster_id = "c2"
    assert scene.relay("c1/900") == "c2/2" and len(scene.posted) == 2


def test_a_failure_is_tried_again_and_a_refusal_holds_nothing_up(scene):
    scene.happen(4)
    scene.failures = {1: 503, 2: 403}
    assert scene.relay("") == "c1/2"
    assert scene.relay("c1/2") == "c1/8" and len(scene.posted) == 3


def test_a_flood_is_spread_over_passes(scene):
    scene.happen(EVENTS_PER_PASS + 1)
    last = scene.relay("")
    assert len(scene.posted) == EVENTS_PER_PASS
    scene.relay(last)
    assert len(scene.posted) == EVENTS_PER_PASS + 1
