"""What users stored with a release, and what its client sends, loads and works."""

import io
import pickle
import pkgutil
import shutil
import sys
from pathlib import Path

import pytest

import shoal
from shoal.util.multiprocessing.processes import PoolActor
from shoal.util.queue import Empty, Queue
from shoal.worker.serialization import deserialize, serialize
from steering import PATIENCE_S

# `make.py` wrote each folder, with the Shoal of that release.
RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/names.txt"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def load(release):
    pickles = pickle.loads((release / "values.pickle").read_bytes())
    return lambda name: deserialize(pickles[name])


def test_every_name_is_where_programs_and_pickles_look_for_it(release):
    for line in (release / "names.txt").read_text().splitlines():
        try:
            found = [pkgutil.resolve_name(name) for name in line.split()]
        except ModuleNotFoundError as error:
            assert error.name in ("torch", "joblib"), line  # which are optional
        else:
            were_aliases = len({name.partition(":")[2] for name in line.split()}) > 1
            assert found[0] is found[-1] or were_aliases, line


@pytest.mark.parametrize("name", ["function", "labelled", "near"])
def test_a_remote_function_runs_with_its_options(local, load, name):
    add = load(name)
    assert shoal.get(add.remote(1, 2), timeout=PATIENCE_S) == 3
    with pytest.raises(TypeError, match="add"):
        add.remote(1)


def test_an_actor_class_makes_actors(local, load):
    actor = load("actor class").remote("aab")
    assert shoal.get(actor.most_common.remote(1), timeout=PATIENCE_S) == [("a", 2)]


def test_a_graph_runs(local, load):
    nested, common = shoal.get(load("graph").execute(1, count=1), timeout=PATIENCE_S)
    assert (shoal.get(nested[0], timeout=PATIENCE_S), nested[1], common) == (2, 0, [("a", 2)])


def test_a_metric_records(local, load):
    metric = load("metric")
    metric.inc()
    assert metric.info["default_tags"] == {"kind": "old"}


def test_values_keep_what_they_held(load):
    strategy, error = load("grouped"), load("error")
    assert strategy.placement_group.bundle_specs == [{"CPU": 0.5}]
    assert strategy.placement_group_bundle_index == 0
    assert isinstance(error, KeyError) and isinstance(error, shoal.exceptions.RayTaskError)
    assert load("context").address_info["node_ip_address"] == "127.0.0.1"
    assert load("class").size == 3


def test_a_dense_tensor_is_pickled_as_a_released_client_expects(load):
    torch = pytest.importorskip("torch")
    from shoal.worker.tensors import reduce_torch

    tensor = load("tensor")
    assert torch.equal(tensor, torch.arange(6).reshape(2, 3))
    assert reduce_torch(tensor)[1][1:] == (torch.int64, (2, 3))
    assert deserialize(serialize(tensor).to_bytes()).stride() == (3, 1)


@pytest.mark.parametrize("kind", ["sliced", "transposed", "expanded", "module"])
def test_a_tensor_s_pickle_takes_only_steps_that_a_released_client_has(release, kind):
    torch = pytest.importorskip("torch")
    whole, known = torch.arange(6.0).reshape(2, 3), (release / "names.txt").read_text().split()
    value = {
        "sliced": whole[1:],
        "transposed": whole.T,
        "expanded": whole[0].expand(4, 3),
        "module": torch.nn.Linear(2, 2),
    }[kind]

    class AsReleased(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            if not module.startswith("shoal."):
                return found
            assert f"{module}:{name}" in known
            return lambda data, dtype, shape: found(memoryview(data), dtype, shape)

    serialized = serialize(value)
    loaded = AsReleased(io.BytesIO(b"".join(serialized.chunks)), buffers=serialized.buffers).load()
    assert torch.equal(getattr(loaded, "weight", loaded), getattr(value, "weight", value))


def test_a_pool_s_actor_answers_as_a_released_client_calls_it():
    started = []
    assert PoolActor(started.append, [1]).run(divmod, [(7, 2)]) == [(3, 1)]
    assert started == [1]
    assert PoolActor(None, []).run(abs, [(-1,)]) == [1]


def test_a_detached_actor_that_calls_tasks_and_holds_handles_restarts(cluster, tmp_path, release):
    journal = release / "journal-python{}.{}".format(*sys.version_info)
    if not journal.exists():
        pytest.skip("The actor's bytecode is that of another Python.")
    shutil.copytree(journal, tmp_path, dirs_exist_ok=True)
    cluster.add_node(num_cpus=2, journal_dir=tmp_path)
    shoal.init(cluster.address, namespace="kept")
    use = shoal.get_actor("keeper").use.options(max_task_retries=-1)
    assert shoal.get(use.remote(), timeout=PATIENCE_S) == {
        "task": 49,
        "argument": 1,
        "closure": 1,
        "pool": [1, 0],
        "queue": "queued",
        "nodes": 1,
    }
    actor = shoal.get_actor("queue")  # its handle knows only the methods of that release
    stored = object.__new__(Queue)
    vars(stored).update(maxsize=0, actor=actor)
    queue = pickle.loads(pickle.dumps(stored))
    with pytest.raises(Empty):
        queue.get(timeout=0.01)
    queue.put(1)
    assert shoal.get(actor.get.remote(None), timeout=PATIENCE_S) == [1]


def test_an_actor_restarts_in_its_uploaded_folder(cluster, tmp_path, release):
    shutil.copytree(release / "journal-upload", tmp_path / "journal")
    cluster.add_node(journal_dir=tmp_path / "journal", temp_dir=str(tmp_path / "node"))
    shoal.init(cluster.address, namespace="kept")
    call = shoal.get_actor("reader").__ray_call__.options(max_task_retries=-1)
    read = call.remote(lambda _: Path("note.txt").read_text())
    assert shoal.get(read, timeout=PATIENCE_S) == "uploaded"
