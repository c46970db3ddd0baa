"""Arrays, frames and sparse matrices arrive as from pickle, and can do what those can."""

import pickle

import numpy as np
import pytest

import shoal

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
sparse = pytest.importorskip("scipy.sparse")

pytestmark = pytest.mark.usefixtures("local")
sizes = pytest.mark.parametrize("size", [24, 48_000])


class Tagged(np.ndarray):
    pass


class Ledger(pd.DataFrame):
    pass


ARRAYS = {
    "fortran": lambda a: np.asfortranarray(a.reshape(4, -1)),
    "permuted": lambda a: a.reshape(2, 3, -1).transpose(1, 0, 2),
    "stepped": lambda a: a[::-2],
    "broadcast": lambda a: np.broadcast_to(a, (2, len(a))),
    "big_endian": lambda a: a.astype(">i4"),
    "dates": lambda a: a.astype("M8[s]"),
    "text": lambda a: a.astype("U7"),
    "objects": lambda a: a.astype(object),
    "structured": lambda a: a.view(np.dtype([("a", "i1"), ("b", "i4")], align=True)),
    "records": lambda a: np.rec.fromarrays([a, a * 0.5]),
    "metadata": lambda a: a.astype(np.dtype("f4", metadata={"unit": "m"})),
    "masked": lambda a: np.ma.masked_array(a, a % 3 == 0, fill_value=7),
    "subclass": lambda a: a.view(Tagged),
    "no_dimensions": lambda a: a[3:4].reshape(()),
    "empty": lambda a: a[:0].reshape(0, 3),
}

COLUMNS = {
    "int": lambda a: a,
    "float": lambda a: a / 2,
    "nullable": lambda a: pd.array(a, "Int64"),
    "category": lambda a: pd.Categorical(a % 5, ordered=True),
    "zoned": lambda a: pd.to_datetime(a, unit="s", utc=True).array,
    "period": lambda a: pd.PeriodIndex.from_ordinals(a, freq="D").array,
    "interval": lambda a: pd.arrays.IntervalArray.from_arrays(a, a + 1),
    "sparse": lambda a: pd.arrays.SparseArray(a % 3),
    "arrow": lambda a: pd.array(a, "int64[pyarrow]"),
    "text": lambda a: pd.array(a.astype(str), "string"),
    "objects": lambda a: a.astype(object),
}


def by_pickle(value):
    return pickle.loads(pickle.dumps(value, 5))


def by_shoal(value):
    return shoal.get(shoal.put(value))


@sizes
@pytest.mark.parametrize("kind", ARRAYS)
def test_an_array_arrives_as_from_pickle(kind, size):
    def traits(array):
        layout = array.dtype, array.dtype.metadata, array.shape, array.strides, array.flags.aligned
        return type(array), layout, getattr(array, "fill_value", None), array.tolist()

    array = ARRAYS[kind](np.arange(size))
    assert traits(by_shoal(array)) == traits(by_pickle(array))


@sizes
@pytest.mark.parametrize("shape", [pd.DataFrame, Ledger, pd.Series])
def test_a_frame_can_be_edited_and_its_object_stays(shape, size):
    for make in COLUMNS.values():
        column = make(np.arange(size))
        frame = shape(column) if shape is pd.Series else shape({"a": column, "b": column})
        frame.attrs["source"] = "till"
        ref = shoal.put(frame)
        got, expected = shoal.get(ref), by_pickle(frame)
        if not isinstance(column, pd.arrays.SparseArray):  # which pandas never edits
            got.iloc[0] = expected.iloc[0] = column[1]
        assert type(got) is shape and got.attrs == frame.attrs and got.equals(expected)
        assert shoal.get(ref).equals(frame)


def test_a_bare_array_stays_read_only_beside_a_frame():
    values = np.arange(48_000), pd.DataFrame({"a": [1]}), pd.array([1]), np.arange(3)
    before, _, column, after = by_shoal(values)
    column[0] = 2
    assert not before.flags.writeable and not after.flags.writeable


def test_a_frame_may_hold_itself():
    frame = pd.DataFrame({"a": [None]})
    frame.attrs["whole"] = frame
    got = by_shoal(frame)
    assert got.attrs["whole"] is got


def test_a_large_frame_is_not_copied():
    address = by_shoal(pd.Series(np.arange(48_000))).to_numpy()
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if "shoal-arena" in line]
    assert any(int(start, 16) <= address.ctypes.data < int(end, 16) for start, end in spans)


@sizes
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_a_sparse_matrix_can_tidy_itself_and_be_edited(layout, size):
    unsorted = sparse.csr_array((np.arange(1.0, size + 1), np.arange(size)[::-1], [0, size]))
    matrix = unsorted.asformat(layout)
    ref = shoal.put(matrix)
    got = shoal.get(ref)
    assert got.format == layout and got.max() == size
    got *= 2
    got.eliminate_zeros()
    assert np.array_equal(got.toarray(), 2 * matrix.toarray())
    assert np.array_equal(shoal.get(ref).toarray(), matrix.toarray())


@sizes
def test_arrow_values_arrive_as_from_pickle(size):
    numbers = pa.array(np.arange(size), mask=np.arange(size) % 3 == 0)
    words = numbers.cast(pa.string())
    table = pa.table({"n": numbers, "w": words.dictionary_encode()}, metadata={"source": "till"})
    for value in numbers[5:], pa.chunked_array([words, words[3:]]), table[7:], *table.to_batches():
        assert by_shoal(value).equals(by_pickle(value))
    assert by_shoal(table).schema.equals(table.schema, check_metadata=True)
