import itertools

import pytest

import shoal
from shoal.util import as_completed, map_unordered

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote
def invert(number, gate=None):
    if gate:
        gate.wait()
    return 1 / number


def test_a_ready_result_does_not_wait_for_its_chunk(gate):
    results = as_completed([invert.remote(1, gate), invert.remote(2)])
    assert next(results) == 0.5
    gate.open()
    assert list(results) == [1]


def test_references_can_be_yielded_so_that_errors_are_the_caller_s():
    refs = [invert.remote(0), invert.remote(1)]
    assert set(as_completed(refs, yield_obj_refs=True)) == set(refs)
    with pytest.raises(ZeroDivisionError):
        list(as_completed(refs))


def test_map_unordered_reads_its_input_only_a_little_ahead():
    numbers = itertools.count(1)
    results = map_unordered(invert, numbers, backpressure_size=4, chunk_size=1)
    assert len(set(itertools.islice(results, 20))) == 20
    assert next(numbers) == 1 + 20 + 4


def test_the_bar_counts_results_on_stderr(capsys):
    assert len(list(map_unordered(invert, range(1, 31), progress="inverting"))) == 30
    assert f"inverting [{'#' * 30}] 30/30" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["chunk_size", "num_returns", "backpressure_size"])
def test_a_bad_option_is_refused_at_the_call(option):
    with pytest.raises(ValueError, match=option):
        map_unordered(invert, [1], **{option: 0})


def test_a_timeout_is_said_to_have_no_effect():
    with pytest.warns(UserWarning, match="timeout has no effect"):
        as_completed([], timeout=1)
