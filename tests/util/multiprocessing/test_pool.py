import atexit
import itertools
import os
import threading

import pytest

import shoal
from programs import run_script
from shoal.util.multiprocessing import Pool, TimeoutError
from steering import PATIENCE_S, eventually, is_alive


@pytest.fixture
def pool(local):
    with Pool(2) as pool:
        yield pool


def invert(number):
    return 1 / number


def test_each_way_of_mapping_gives_the_serial_answer(pool):
    numbers = range(1, 200)
    expected = list(map(invert, numbers))
    assert pool.map(invert, iter(numbers)) == expected
    assert pool.starmap(invert, zip(numbers), 7) == expected
    assert list(pool.imap(invert, numbers)) == expected
    assert sorted(pool.imap_unordered(invert, numbers, 7), reverse=True) == expected
    assert pool.map(invert, []) == list(pool.imap(invert, [])) == []
    assert pool.apply(dict, (), {"a": 1}) == pool.apply(dict, kwargs={"a": 1}) == {"a": 1}


def test_an_error_is_the_original_with_its_remote_traceback(pool):
    with pytest.raises(ZeroDivisionError) as caught:
        pool.map(invert, [1, 0, 2])
    assert type(caught.value) is ZeroDivisionError
    assert "in invert" in str(caught.value.__cause__)


def test_iteration_goes_on_after_an_error_and_reports_one_in_the_input(pool):
    def numbers():
        yield from (0, 2)
        raise KeyError("input")

    results = pool.imap(invert, numbers(), chunksize=2)
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(results) == 0.5
    with pytest.raises(KeyError):
        next(results)


def test_what_cannot_be_pickled_is_an_error_and_not_a_hang(pool):
    def fail():
        raise ValueError(threading.Lock())

    with pytest.raises(TypeError, match="pickle"):
        pool.apply(id, [threading.Lock()])
    with pytest.raises(TypeError, match="pickle"):
        pool.apply(threading.Lock)
    with pytest.raises(RuntimeError, match="ValueError"):
        pool.apply(fail)


def test_a_slow_call_holds_up_no_other(pool, gate):
    slow = pool.apply_async(gate.wait)
    assert pool.map(invert, [1] * 20, 1) == [1] * 20
    with pytest.raises(TimeoutError):
        slow.get(0.01)
    with pytest.raises(ValueError, match="not ready"):
        slow.successful()
    gate.open()
    assert slow.get(PATIENCE_S) is None


def test_imap_takes_an_endless_input(pool):
    assert list(itertools.islice(pool.imap(abs, itertools.count()), 200)) == list(range(200))


def test_join_waits_for_all_work_and_callbacks_and_ends_the_processes(pool, log):
    pid, seen = pool.apply(os.getpid), []
    pool.map_async(invert, [1, 2], callback=seen.append)
    pool.apply_async(invert, [0], error_callback=lambda error: seen.append(type(error)))
    pool.starmap_async(invert, [[4]], seen.append)
    pool.imap(log.add, range(200))
    with pytest.raises(ValueError, match="still running"):
        pool.join()
    pool.close()
    pool.join()
    assert sorted(seen, key=str) == [ZeroDivisionError, [0.25], [1, 0.5]]
    assert len(log.lines()) == 200
    eventually(lambda: not is_alive(pid))
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])


def test_terminate_fails_unfinished_calls(pool, gate):
    results = [pool.apply_async(gate.wait) for _ in range(5)]
    pool.terminate()
    pool.join()
    assert [result.successful() for result in results] == [False] * 5


def test_a_process_that_dies_fails_its_call_and_is_set_up_again(local):
    with Pool(1, os.putenv, ["LABEL", "x"]) as pool:
        with pytest.raises(shoal.exceptions.RayActorError):
            pool.apply(os._exit, [1])
        assert pool.apply(os.system, ['test "$LABEL" = x']) == 0


def test_a_process_retires_after_maxtasksperchild(local):
    with Pool(1, maxtasksperchild=2) as pool:
        pids = [pool.apply(os.getpid) for _ in range(4)]
        assert pids[0] == pids[1] != pids[2] == pids[3]
        eventually(lambda: not is_alive(pids[0]))


def test_calls_see_the_globals_that_the_initializer_has_set(tmp_path):
    source = """
        from shoal.util.multiprocessing import Pool

        model, table, calls, scale = None, {}, 0, 1

        def load(weight):
            global model, calls
            model, table["key"], calls = weight, "value", 0

        def predict():
            return model * scale

        def work(_):
            global calls
            calls += 1
            return predict(), table, calls

        with Pool(1, load, (5,)) as pool:
            print(list(pool.imap(work, range(2))))
            scale = 2
            print(pool.apply(work, (0,)))
    """
    table = {"key": "value"}
    expected = f"{[(5, table, 1), (5, table, 2)]}\n{10, table, 3}\n"
    assert run_script(tmp_path, source)[0] == expected


def test_a_call_that_waits_its_turn_has_its_arguments_as_they_were(pool, gate, log):
    def refill(buffer):
        for buffer[0] in range(3):
            yield buffer
        log.add()

    pool.map_async(lambda _: gate.wait(), range(2))
    applied = [pool.apply_async(sum, (each,)) for each in refill([0])]
    mapped = pool.imap(sum, refill([0]))
    log.wait_for(2)
    gate.open()
    assert [each.get(PATIENCE_S) for each in applied] == list(mapped) == [0, 1, 2]


def test_a_call_s_stop_iteration_does_not_end_the_loop_in_silence(pool):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(pool.imap(lambda items: next(iter(items)), ["a", "", "b"]))


def test_join_lets_the_processes_run_their_exit_hooks(local, log):
    with Pool(2, lambda: atexit.register(log.add)) as pool:
        pool.close()
        pool.join()
    assert len(log.lines()) == 2


def test_an_initializer_s_error_is_raised_at_once(local):
    with pytest.raises(shoal.exceptions.RayActorError, match="ZeroDivisionError"):
        Pool(2, invert, [0])


def test_a_pool_starts_a_cluster_of_its_size_if_there_is_none(disconnected):
    with Pool(3) as pool:
        assert pool.map(abs, [-1]) == [1]
        assert shoal.cluster_resources()["CPU"] == 3
