import pytest

import shoal
from shoal.util import ActorPool


@shoal.remote
class Worker:
    def invert(self, number):
        return 1 / number

    def after(self, gate):
        gate.wait()
        return "slow"

    @shoal.method(num_returns=2)
    def pair(self, number):
        return number, -number


def invert(actor, number):
    return actor.invert.remote(number)


def after(actor, gate):
    return actor.after.remote(gate)


@pytest.fixture
def pool(local):
    return ActorPool([Worker.remote(), Worker.remote()])


def test_map_keeps_the_order_and_drops_earlier_results(pool):
    pool.submit(invert, 100)
    assert list(pool.map(invert, range(1, 20))) == [1 / n for n in range(1, 20)]
    assert sorted(pool.map_unordered(invert, [1, 2, 4])) == [0.25, 0.5, 1]
    with pytest.raises(StopIteration):
        pool.get_next()


def test_maps_that_overlap_each_yield_their_own_results(pool):
    first, second = pool.map(invert, [1, 2, 4]), pool.map(invert, [5, 10, 20])
    assert list(zip(first, second, strict=True)) == [(1, 0.2), (0.5, 0.1), (0.25, 0.05)]
    nested = [(x, list(pool.map(invert, [x]))) for x in pool.map(invert, [1, 2, 4])]
    assert nested == [(1, [1]), (0.5, [2]), (0.25, [4])]


def test_a_slow_call_holds_up_only_those_who_ask_in_order(pool, gate):
    pool.submit(after, gate)
    for number in (1, 2):
        pool.submit(invert, number)
    with pytest.raises(TimeoutError):
        pool.get_next(timeout=0.01)
    assert [pool.get_next_unordered(), pool.get_next_unordered()] == [1, 0.5]
    gate.open()
    assert pool.get_next() == "slow"


@pytest.mark.parametrize("take", [ActorPool.get_next, ActorPool.get_next_unordered])
def test_a_result_can_be_given_up_at_its_timeout(pool, gate, take):
    pool.submit(after, gate)
    with pytest.raises(TimeoutError, match="ignored"):
        take(pool, timeout=0.01, ignore_if_timedout=True)
    assert not pool.has_next()


def test_an_error_costs_neither_an_actor_nor_another_result(pool):
    pool.submit(invert, 1)
    pool.submit(invert, 0)
    pool.submit(lambda actor, _: actor.missing.remote(), 0)
    pool.submit(invert, 2)
    assert pool.get_next() == 1
    for error in (ZeroDivisionError, AttributeError):
        with pytest.raises(error):
            pool.get_next()
    assert pool.get_next() == 0.5
    assert [pool.pop_idle() is None for _ in range(3)] == [False, False, True]


def test_waiting_work_starts_on_an_actor_that_is_pushed(pool):
    actor, _ = pool.pop_idle(), pool.pop_idle()
    pool.submit(invert, 4)
    with pytest.raises(RuntimeError, match="no actors"):
        pool.get_next()
    pool.push(actor)
    assert not pool.has_free()
    with pytest.raises(ValueError, match="already belongs"):
        pool.push(actor)
    assert pool.get_next() == 0.25


def test_a_method_may_have_several_returns(pool):
    assert list(pool.map(lambda actor, n: actor.pair.remote(n), [1, 2])) == [[1, -1], [2, -2]]
