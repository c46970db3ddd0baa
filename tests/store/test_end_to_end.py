"""The store through the public API, with real agents and workers."""

import os
import sys
import time

import cloudpickle
import numpy as np
import psutil
import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.exceptions import ObjectLostError, OutOfDiskError
from shoal.model.settings import GIB, MIB

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file


@pytest.fixture
def start(tmp_path):
    def start(store_mib=100, **options):
        options.setdefault("object_spilling_directory", str(tmp_path))
        shoal.init(num_cpus=2, object_store_memory=store_mib * MIB, **options)

    yield start
    shoal.shutdown()


@pytest.fixture
def nodes():
    """Adds nodes, each with one unit of a resource of the given name."""
    cluster = Cluster()
    cluster.add_node(num_cpus=0, object_store_memory=100 * MIB)
    shoal.init(address=cluster.address)

    def add(name):
        return cluster.add_node(num_cpus=1, resources={name: 1}, object_store_memory=100 * MIB)

    yield add, cluster.remove_node
    shoal.shutdown()
    cluster.shutdown()


def in_arena(address):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "shoal-arena" in line]
    return any(int(first, 16) <= address < int(end, 16) for first, end in ranges)


def numbers(size_mib, seed=0):
    return np.random.default_rng(seed).integers(0, 2**31, size_mib * MIB // 8)


def on(name, function, **options):
    return shoal.remote(resources={name: 1}, **options)(function)


@pytest.mark.parametrize("order", "CF")
def test_arrays_are_read_only_views_in_drivers_and_in_tasks(start, order):
    start()
    array = numbers(2).reshape((512, -1), order=order)
    ref = shoal.put(array)
    first, second = shoal.get(ref), shoal.get(ref)
    assert np.array_equal(first, array) and np.shares_memory(first, second)
    assert not first.flags.writeable and first.ctypes.data % 64 == 0
    assert shoal.get(shoal.remote(lambda a: in_arena(a.ctypes.data)).remote(ref))


def test_the_numeric_columns_of_a_frame_are_views(start):
    pd = pytest.importorskip("pandas")
    start()
    frame = pd.DataFrame({"whole": numbers(1), "real": numbers(1) / 3, "text": "word"})
    got = shoal.get(shoal.put(frame))
    assert got.equals(frame)
    assert all(in_arena(got[name].to_numpy().ctypes.data) for name in ("whole", "real"))


def test_an_arrow_table_is_a_view(start):
    pa = pytest.importorskip("pyarrow")
    start()
    table = pa.table({"whole": numbers(1), "text": numbers(1).astype(str)})
    got = shoal.get(shoal.put(table))
    assert got.equals(table)
    assert all(in_arena(column.chunk(0).buffers()[-1].address) for column in got.columns)


def test_a_tensor_is_a_view_whose_writes_stay_private(start):
    torch = pytest.importorskip("torch")
    start()
    tensor = torch.rand(512, 512, dtype=torch.bfloat16)
    ref = shoal.put(tensor)
    got = shoal.get(ref)
    assert in_arena(got.data_ptr()) and torch.equal(got, tensor)
    got += 1
    assert torch.equal(shoal.get(ref), tensor) and torch.equal(got, tensor + 1)


def test_an_array_outlives_its_reference_and_its_cluster(start):
    start()
    kept = shoal.get(shoal.put(numbers(30)))
    for seed in range(1, 6):
        shoal.put(numbers(30, seed))
    shoal.shutdown()
    assert np.array_equal(kept, numbers(30))


def test_an_object_may_be_larger_than_four_gibibytes(start):
    if psutil.virtual_memory().available < 10 * GIB:
        pytest.skip("needs 10 GiB of memory")
    start(store_mib=4200)
    array = np.zeros(4 * GIB + MIB, np.uint8)
    places = [0, 2 * GIB + 1, 4 * GIB + 1, -1]
    array[places] = [1, 2, 3, 4]
    ref = shoal.put(array)
    assert shoal.get(shoal.remote(lambda a: a[places].tolist()).remote(ref)) == [1, 2, 3, 4]


def test_tasks_work_on_more_data_than_the_store_holds_and_leave_no_files(start, tmp_path):
    start()
    make = shoal.remote(lambda seed: np.full(MIB, seed))
    add = shoal.remote(lambda *parts: sum(parts))
    parts = [make.remote(seed) for seed in range(30)]
    sums = [add.remote(*parts[first::6]) for first in range(6)]
    assert np.array_equal(shoal.get(add.remote(*sums)), np.full(MIB, sum(range(30))))
    assert list(tmp_path.glob("**/spill-*"))
    del parts, sums
    deadline = time.monotonic() + 30
    while list(tmp_path.glob("**/spill-*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_full_disk_is_an_error_in_a_put_and_in_a_task(start):
    start(_system_config={"local_fs_capacity_threshold": 0.0})
    kept = shoal.put(numbers(60))
    with pytest.raises(OutOfDiskError, match="local_fs_capacity_threshold"):
        shoal.put(numbers(60))
    with pytest.raises(OutOfDiskError):
        shoal.get(shoal.remote(lambda: np.ones(60 * MIB, np.uint8)).remote())
    assert np.array_equal(shoal.get(kept), numbers(60))


def test_after_damage_to_spill_files_a_result_is_rebuilt_and_a_put_is_lost(start, tmp_path):
    start()
    result = shoal.remote(lambda: np.full(5 * MIB, 7)).remote()
    shoal.wait([result])
    put, _filler = shoal.put(numbers(40)), shoal.put(numbers(90))
    for path in tmp_path.glob("**/spill-*"):
        os.truncate(path, MIB)
    assert np.array_equal(shoal.get(result), np.full(5 * MIB, 7))
    with pytest.raises(ObjectLostError):
        shoal.get(put)


def test_a_broadcast_reaches_every_node(nodes):
    add, _ = nodes
    for name in "abc":
        add(name)
    ref = shoal.put(numbers(40))
    totals = shoal.get([on(name, lambda a: int(a.sum())).remote(ref) for name in "abc"])
    assert totals == [int(numbers(40).sum())] * 3


def test_a_copy_serves_when_the_primary_s_node_has_died(nodes):
    add, remove = nodes
    maker, _ = add("maker"), add("reader")
    ref = on("maker", lambda: np.full(2 * MIB, 7), max_retries=0).remote()
    assert shoal.get(on("reader", lambda a: len(a)).remote(ref)) == 2 * MIB
    remove(maker, allow_graceful=False)
    assert np.array_equal(shoal.get(ref, timeout=30), np.full(2 * MIB, 7))


def test_an_object_is_lost_with_its_only_node(nodes):
    add, remove = nodes
    maker = add("maker")
    ref = on("maker", lambda: np.full(2 * MIB, 7), max_retries=0).remote()
    shoal.wait([ref], fetch_local=False)
    remove(maker, allow_graceful=False)
    with pytest.raises(ObjectLostError):
        shoal.get(ref, timeout=60)
