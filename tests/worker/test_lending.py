import asyncio

import pytest

import shoal
from shoal.util import Executor
from steering import PATIENCE_S, eventually


def count():
    yield 1


async def by_awaiting():
    return await shoal.remote(abs).remote(-1)


async def by_iterating():
    return shoal.get(await anext(shoal.remote(count).remote()))


WAYS = {
    "future": lambda: shoal.remote(abs).remote(-1).future().result(),
    "executor": lambda: sum(Executor(1).map(abs, [0, -1, 0])),
    "await": lambda: asyncio.run(by_awaiting()),
    "async for": lambda: asyncio.run(by_iterating()),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_task_that_waits_on_a_future_lends_its_cpus(local, way):
    task = shoal.remote(num_cpus=4)(WAYS[way])
    assert shoal.get([task.remote(), task.remote()], timeout=PATIENCE_S) == [1, 1]


def test_a_task_takes_its_cpus_back_when_its_futures_are_done(local, gate, log):
    @shoal.remote(num_cpus=4)
    def task():
        log.add(WAYS["future"]())
        gate.wait()

    ref = task.remote()
    log.wait_for(1)
    eventually(lambda: not shoal.available_resources().get("CPU"))
    gate.open()
    shoal.get(ref)


def test_a_cpu_that_is_kept_for_the_next_task_counts_as_available(disconnected, gate):
    shoal.init("local", num_cpus=1, _system_config={"worker_lease_timeout_milliseconds": 60_000})
    ref = shoal.remote(lambda: gate.wait()).remote()
    eventually(lambda: "CPU" not in shoal.available_resources())
    gate.open()
    shoal.get(ref)
    assert shoal.available_resources()["CPU"] == 1
