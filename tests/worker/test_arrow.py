import numpy as np
import pyarrow as pa
import pytest

import shoal
from shoal.worker.serialization import deserialize, serialize

ROWS = 50_000


class WeightArray(pa.ExtensionArray):
    pass


class Weight(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "test.weight")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, _storage, _serialized):
        return cls()

    def __arrow_ext_class__(self):
        return WeightArray


@pytest.fixture(scope="module")
def table():
    numbers = pa.array(np.arange(ROWS), mask=np.arange(ROWS) % 3 == 0)
    columns = {
        "number": numbers,
        "real": pa.array(np.arange(ROWS, dtype=np.float32)),
        "pair": pa.FixedSizeListArray.from_arrays(np.arange(2 * ROWS), 2),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(
            np.arange(4 * ROWS).reshape(-1, 2, 2)
        ),
        "long": pa.LargeListArray.from_arrays(np.arange(ROWS + 1) * 2, np.arange(2 * ROWS)),
        "flag": pa.array(np.arange(ROWS) % 2 == 0),
        "text": numbers.cast(pa.string()),
        "list": pa.ListArray.from_arrays(np.arange(ROWS + 1), numbers),
        "struct": pa.StructArray.from_arrays([numbers], ["inner"]),
        "kind": pa.array(["a", "b"] * (ROWS // 2)).dictionary_encode(),
        "weight": pa.ExtensionArray.from_storage(Weight(), numbers),
    }
    return pa.table(columns, metadata={"source": "test"})


@pytest.mark.parametrize(
    "part",
    [
        lambda t: t,
        lambda t: pa.record_batch([c.chunk(0) for c in t.columns], schema=t.schema),
        lambda t: t["weight"],
        lambda t: t["text"].chunk(0),
    ],
    ids=["table", "batch", "column", "array"],
)
@pytest.mark.parametrize(("start", "length"), [(0, 10), (1001, 10), (ROWS - 1, 0)])
def test_a_slice_leaves_the_rest_of_its_buffers_behind(table, part, start, length):
    piece = part(table.slice(start, length))
    serialized = serialize(piece)
    assert serialized.size_bytes < 12_000
    assert deserialize(serialized.to_bytes()).equals(piece)


def test_a_view_type_is_sent_whole():
    piece = pa.array([f"{n:020}" for n in range(1000)], pa.string_view()).slice(5, 2)
    assert deserialize(serialize(piece).to_bytes()).equals(piece)


def test_a_table_is_read_in_place(local, table):
    ref = shoal.put(table)
    first, second = shoal.get(ref), shoal.get(ref)
    assert first.equals(table, check_metadata=True)
    addresses = {each["text"].chunk(0).buffers()[2].address for each in (first, second)}
    assert len(addresses) == 1
