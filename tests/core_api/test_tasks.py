import functools
import os
import sys
import threading
import time

import numpy as np
import pytest

import shoal
from shoal import exceptions
from shoal.model.settings import MIB
from steering import PATIENCE_S, eventually


@shoal.remote
def call(function, *args, **kwargs):
    return function(*args, **kwargs)


def same(value):
    return value


@shoal.remote
def echo(value):
    return value


def test_top_level_references_are_resolved_and_nested_ones_are_not():
    one, two = shoal.put(1), call.remote(same, 2)
    got = shoal.get(call.remote(lambda a, b, c: (a, b, c), one, [one], c=two))
    assert got == (1, [one], 2)


def test_large_arguments_mix_with_references():
    big = np.arange(100_000)
    ref = call.remote(lambda a, b, c: int(a.sum()) + b + c, big, shoal.put(1), c=shoal.put(2))
    assert shoal.get(ref) == big.sum() + 3


def test_a_keyword_named_self_reaches_the_function():
    assert shoal.get(shoal.remote(lambda self: self).remote(self=3)) == 3


def test_builtins_and_partials_can_be_remote():
    assert shoal.get(shoal.remote(len).remote("abc")) == 3
    assert shoal.get(shoal.remote(functools.partial(pow, 2)).remote(5)) == 32


def test_a_function_that_names_a_shoal_module_can_be_sent():
    assert shoal.util.get_current_placement_group() is None
    assert shoal.get(call.remote(lambda: shoal.util.get_current_placement_group())) is None


def test_thousands_of_calls_are_answered_in_their_order():
    assert shoal.get([echo.remote(n) for n in range(3000)]) == list(range(3000))


def test_a_function_may_capture_megabytes_and_references():
    table, ref = np.arange(MIB), shoal.put(np.arange(MIB))
    small = shoal.remote(lambda index: int(shoal.get(ref)[index]))
    large = shoal.remote(lambda index: int(table[index] + shoal.get(ref)[index]))
    assert shoal.get([large.remote(n) for n in range(20)]) == list(range(0, 40, 2))
    assert shoal.get(small.remote(7)) == 7


def test_num_returns_gives_that_many_references():
    assert shoal.get(call.options(num_returns=3).remote(same, "abc")) == ["a", "b", "c"]
    assert call.options(num_returns=0).remote(same, None) is None
    with pytest.raises(ValueError, match="gave 1 values, but num_returns=2"):
        shoal.get(call.options(num_returns=2).remote(same, "a"))


def test_get_raises_an_error_without_waiting_for_the_rest(gate):
    with pytest.raises(ZeroDivisionError):
        shoal.get([call.remote(gate.wait), call.remote(divmod, 1, 0)], timeout=PATIENCE_S)


def test_an_error_keeps_its_type_and_text_through_a_task_that_depends_on_it():
    with pytest.raises(KeyError, match="no such fish") as raised:
        shoal.get(echo.remote(call.remote(lambda: {}["no such fish"])))
    assert isinstance(raised.value, exceptions.RayTaskError)


def test_what_cannot_be_serialized_is_named_at_the_call():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"serialize the arguments of echo: .*inspect_serial"):
        echo.remote(lock)
    with pytest.raises(TypeError, match=r"serialize .*<lambda>: .*inspect_serial"):
        shoal.remote(lambda: lock).remote()


def test_a_keyword_that_is_not_unicode_is_refused_at_the_call():
    with pytest.raises(UnicodeEncodeError, match="udc80"):
        shoal.remote(lambda **kwargs: 1).remote(**{"\udc80": shoal.put(1)})
    assert shoal.get(echo.remote(1)) == 1


def test_a_task_that_always_crashes_says_how_after_its_retries(log):
    with pytest.raises(exceptions.WorkerCrashedError, match="exited with status 7"):
        shoal.get(call.options(max_retries=2).remote(lambda: (log.add(), sys.exit(7))))
    assert len(log.lines()) == 3


@pytest.mark.parametrize("force", [False, True])
def test_cancel_ends_a_running_task_and_does_not_retry_it(log, force):
    ref = call.remote(lambda: (log.add(), time.sleep(600)))
    log.wait_for(1)
    shoal.cancel(ref, force=force)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(ref, timeout=PATIENCE_S)
    assert len(log.lines()) == 1


def test_a_borrower_can_cancel_a_queued_task():
    never = call.options(resources={"missing": 1}).remote(same, 1)
    shoal.get(call.remote(lambda refs: shoal.cancel(refs[0]), [never]))
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(never, timeout=PATIENCE_S)


@pytest.mark.parametrize("force", [False, True])
def test_a_task_can_be_cancelled_as_soon_as_it_is_called(gate, force):
    ref = call.remote(gate.wait)
    shoal.cancel(ref, force=force)
    with pytest.raises(exceptions.TaskCancelledError):
        shoal.get(ref, timeout=PATIENCE_S)


def test_many_threads_call_and_get_at_once():
    results = {}

    def work(first):
        results[first] = [shoal.get(call.remote(same, first + n)) for n in range(100)]

    threads = [threading.Thread(target=work, args=(1000 * n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1000 * n: list(range(1000 * n, 1000 * n + 100)) for n in range(6)}


def test_a_task_knows_its_own_context():
    def look():
        context = shoal.get_runtime_context()
        return context.get_task_id(), context.get_task_name(), context.get_assigned_resources()

    ref = call.options(name="looker", num_cpus=2).remote(look)
    assert shoal.get(ref) == (ref.task_id().hex(), "looker", {"CPU": 2.0})
    assert shoal.get_runtime_context().get_task_id() is None


def test_what_a_task_prints_reaches_the_program(capsys):
    shoal.get(shoal.remote(lambda: (print("to out"), print("to err", file=sys.stderr))).remote())
    seen = ["", ""]

    def arrived():
        seen[:] = map(str.__add__, seen, capsys.readouterr())
        return "to out\n" in seen[0] and "to err\n" in seen[1]

    eventually(arrived)


def test_a_working_dir_is_uploaded(tmp_path):
    (tmp_path / "note.txt").write_text("from the client")
    read = shoal.remote(lambda: (open("note.txt").read(), os.getcwd()))  # noqa: SIM115
    text, cwd = shoal.get(read.options(runtime_env={"working_dir": str(tmp_path)}).remote())
    assert text == "from the client" and cwd != str(tmp_path)
