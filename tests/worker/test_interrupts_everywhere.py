"""Ctrl-C at any bytecode of a call is raised once, breaks nothing and leaves nothing behind."""

import gc

import numpy as np
import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.util.memory import memory_summary
from shoal.util.state import list_objects
from steering import eventually
from striking import strike_everywhere

pytestmark = pytest.mark.timeout(600)

LARGE = np.ones(2**17)


@shoal.remote
def echo(value):
    return value


@shoal.remote
def count(n):
    yield from (np.full(2**17, each) for each in range(n))


@shoal.remote
class Echo:
    def echo(self, value):
        return value


def small_put():
    return shoal.get(shoal.put(2))


def large_put():
    return shoal.get(shoal.put(LARGE * 2))[0]


def task():
    return shoal.get(echo.remote(2))


def task_with_references():
    (inner,) = shoal.get(echo.remote(shoal.put([shoal.put(LARGE * 2)])))
    return shoal.get([echo.remote(value=inner)], timeout=60)[0][0]


def wait():
    return len(shoal.wait([echo.remote(LARGE), echo.remote(1)], num_returns=2)[0])


def generator():
    return [shoal.get(ref)[0] for ref in count.remote(3)][-1]


def cancel():
    shoal.cancel(ref := echo.remote(1))
    return 2 * len(shoal.wait([ref])[0])


@pytest.fixture(scope="module", autouse=True, params=["driver", "client"])
def _connected(request):
    shoal.shutdown()
    nodes = Cluster()
    head = nodes.add_node(num_cpus=2, client_port=0).started
    shoal.init(head.address if request.param == "driver" else f"shoal://{head.client_address}")
    assert task() == 2
    yield
    shoal.shutdown()
    nodes.shutdown()


@pytest.mark.parametrize(
    "call", [small_put, large_put, task, task_with_references, wait, generator, cancel]
)
def test_a_call(call):
    places, result = strike_everywhere(call)
    assert places > 50
    assert result == 2
    gc.collect()
    eventually(lambda: "usage 0 MiB, 0 objects" in memory_summary(stats_only=True))
    eventually(lambda: not list_objects())


def test_an_actor_s_call():
    actor = Echo.remote()
    assert strike_everywhere(lambda: shoal.get(actor.echo.remote(2)))[1] == 2
    assert shoal.get([actor.echo.remote(n) for n in range(5)]) == list(range(5))


def test_making_and_dropping_an_actor():
    assert (
        strike_everywhere(lambda: shoal.get(Echo.options(num_cpus=1).remote().echo.remote(2)))[1]
        == 2
    )
    gc.collect()
    eventually(lambda: shoal.available_resources().get("CPU") == 2)
