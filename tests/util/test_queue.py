import asyncio
import queue

import pytest

import shoal
from shoal.util.queue import Empty, Full, Queue
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.usefixtures("local")


def test_items_pass_in_order_through_a_bounded_queue():
    @shoal.remote
    def produce(items):
        for number in [*range(100), None]:
            items.put(number)

    items = Queue(maxsize=2)
    produce.remote(items)
    assert list(iter(items.get, None)) == list(range(100))


def test_the_actor_s_own_get_and_put_pass_an_item_as_ray_tune_expects():
    actor = (items := Queue(1)).actor
    first = actor.get.remote()
    items.put([1])
    actor.put.remote(None)
    assert shoal.get([first, actor.get.remote()], timeout=PATIENCE_S) == [[1], None]


@pytest.mark.parametrize("patience", [{"block": False}, {"timeout": 0}, {"timeout": 0.01}])
def test_a_caller_that_will_not_wait_gets_full_or_empty(patience):
    items = Queue(1)
    items.put("a", **patience)
    assert (items.full(), items.empty(), len(items)) == (True, False, 1)
    with pytest.raises(queue.Full):
        items.put("b", **patience)
    assert items.get(**patience) == "a"
    with pytest.raises(queue.Empty):
        items.get(**patience)


def test_a_batch_goes_whole_or_not_at_all():
    items = Queue(3)
    items.put_nowait_batch(iter("ab"))
    with pytest.raises(Full):
        items.put_nowait_batch("cd")
    with pytest.raises(Empty):
        items.get_nowait_batch(3)
    assert items.get_nowait_batch(2) == ["a", "b"]


def test_many_blocked_readers_do_not_keep_a_writer_out():
    async def read_and_write(items, count):
        readers = [asyncio.ensure_future(items.get_async()) for _ in range(count)]
        await asyncio.sleep(0)
        items.put_nowait_batch(range(count))
        return await asyncio.gather(*readers)

    assert sorted(asyncio.run(read_and_write(Queue(), 1500))) == list(range(1500))


def test_a_cancelled_reader_swallows_no_item():
    async def give_up_then_read(items):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(items.get_async(), 0.05)
        assert items.empty()
        await items.put_async("kept")
        return await items.get_async(timeout=30)

    assert asyncio.run(give_up_then_read(Queue())) == "kept"


def test_a_reader_that_is_cancelled_with_an_item_on_its_way_gives_it_back():
    async def give_up(items):
        reader = asyncio.ensure_future(items.get_async())
        await asyncio.sleep(0)
        eventually(lambda: items.qsize() == 1)
        reader.cancel()
        await asyncio.wait([reader])

    items = Queue()
    items.put_nowait_batch("ab")
    asyncio.run(give_up(items))
    eventually(lambda: items.qsize() == 2)
    assert items.get_nowait_batch(2) == ["a", "b"]


def test_a_reader_that_died_as_it_waited_swallows_no_item():
    @shoal.remote
    class Reader:
        async def read(self, items):
            return await items.get_async()

    def count_calls(_queue):
        return len(asyncio.all_tasks())

    items, dead, living = Queue(), Reader.remote(), Reader.remote()
    calls = lambda: shoal.get(items.actor.__ray_call__.remote(count_calls))  # noqa: E731
    idle = calls()
    lost = dead.read.remote(items)
    eventually(lambda: calls() > idle)
    shoal.kill(dead)
    with pytest.raises(shoal.exceptions.RayActorError):
        shoal.get(lost)
    read = living.read.remote(items)
    items.put("kept")
    assert shoal.get(read, timeout=PATIENCE_S) == "kept"


@pytest.mark.parametrize("force", [False, True])
def test_shutdown_ends_the_queue_for_everyone(force):
    items = Queue(actor_options={"name": f"orders-{force}"})
    actor = shoal.get_actor(f"orders-{force}")
    items.shutdown(force)
    with pytest.raises(RuntimeError, match="shut down"):
        items.put(1)
    with pytest.raises(shoal.exceptions.RayActorError):
        shoal.get(actor.qsize.remote())


def test_a_negative_timeout_is_refused():
    with pytest.raises(ValueError, match="non-negative"):
        Queue().get(timeout=-1)
