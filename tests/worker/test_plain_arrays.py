import pickle
import random

import numpy as np
import pytest

from shoal.worker.serialization import custom_reducers, deserialize, serialize

DTYPES = [
    *"?bBhHiIlLqQefdgFD", ">f8", ">i2", "M8[s]", "U3", "O", [("a", "i4"), ("b", "f8")],
    np.dtype("f8", metadata={"unit": "m"}),
]  # fmt: skip


def round_trip(value):
    return deserialize(serialize(value).to_bytes())


def some_array(rng):
    shape = [rng.randrange(4) for _ in range(rng.randrange(4))]
    array = np.arange(int(np.prod(shape))).astype(rng.choice(DTYPES)).reshape(shape)
    if shape:
        array = rng.choice([array, array, array.T, array[::2]])
    array.flags.writeable = rng.random() < 0.8
    return array


@pytest.mark.parametrize("seed", range(3))
def test_an_array_arrives_as_through_numpy_s_own_pickle(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        array = some_array(rng)
        expected = pickle.loads(pickle.dumps(array, 5))
        for got in (round_trip(array), round_trip((1, array))[1], round_trip([array])[0]):
            assert (got.dtype, got.dtype.type, got.dtype.metadata, got.shape) == (
                expected.dtype, expected.dtype.type, expected.dtype.metadata, expected.shape
            )  # fmt: skip
            assert got.tolist() == expected.tolist()


def test_arrays_of_one_layout_keep_their_own_numbers_and_are_read_only():
    for number in range(3):
        got = round_trip(np.full((2, 3), number))
        assert got.tolist() == [[number] * 3] * 2
        with pytest.raises(ValueError, match="WRITEABLE"):
            got.flags.writeable = True


def test_an_array_that_is_given_twice_is_one():
    round_trip(array := np.ones(3))
    first, second = round_trip((array, array))
    assert first is second


@pytest.mark.parametrize("number", [np.float64(-0.0), np.float64("nan"), np.int64(-(2**63))])
def test_a_scalar_keeps_its_type_and_its_bits(number):
    for got in (round_trip(number), round_trip(number), round_trip([number])[0]):
        assert type(got) is type(number) and got.tobytes() == number.tobytes()


def test_a_registered_serializer_goes_first(monkeypatch):
    round_trip(array := np.ones(2))
    round_trip(array)
    monkeypatch.setitem(custom_reducers, np.ndarray, lambda each: (list, (each.tolist(),)))
    assert round_trip(array) == [1, 1] and round_trip((array,)) == ([1, 1],)
