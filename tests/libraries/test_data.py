import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import ray
import ray.data
from ray.data._internal.stats import get_or_create_stats_actor

from draining import Rollout, await_end, here, losses
from shoal.lifecycle import connected
from shoal.util.memory import memory_report
from shoal.util.state import list_actors, list_objects
from shoal.wire.messages.head import ClusterState, GetCluster
from steering import PATIENCE_S, eventually

MIB = 2**20
TRIPS = pd.DataFrame({"trip": range(3000), "city": np.arange(3000) % 5, "km": np.arange(3000) % 97})


def trips():
    return ray.data.from_pandas([TRIPS[:1000], TRIPS[1000:]])


def in_order(dataset, key="trip"):
    return dataset.to_pandas().sort_values(key).to_dict("list")


def images(count):
    """Of 1 MiB each, ten to a block."""
    return ray.data.range(count, override_num_blocks=count // 10).map_batches(
        lambda batch: {"image": np.repeat(batch["id"][:, None], MIB // 8, axis=1)}, batch_size=10
    )


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_files_are_written_and_read_back(local, tmp_path, form):
    getattr(trips(), f"write_{form}")(str(tmp_path))
    assert in_order(getattr(ray.data, f"read_{form}")(str(tmp_path))) == TRIPS.to_dict("list")


def test_sorts_shuffles_groups_and_joins_agree_with_pandas(local):
    assert trips().sort("km").to_pandas().km.tolist() == sorted(TRIPS.km)
    shuffled = trips().random_shuffle(seed=1).to_pandas().trip.tolist()
    assert shuffled != sorted(shuffled) == TRIPS.trip.tolist()
    sums = trips().groupby("city", num_partitions=2).sum("km")
    assert in_order(sums, "city")["sum(km)"] == TRIPS.groupby("city").km.sum().tolist()
    fares = pd.DataFrame({"city": range(5), "fare": range(10, 15)})
    joined = trips().join(ray.data.from_pandas(fares), "inner", num_partitions=2, on=("city",))
    assert in_order(joined) == TRIPS.merge(fares, on="city").to_dict("list")


def test_a_pool_goes_on_after_an_actor_is_killed_and_leaves_nothing(local, log):
    class Doubler:
        def __call__(self, batch):
            if 500 in batch["id"] and not log.lines():
                log.add("died")
                os.kill(os.getpid(), signal.SIGKILL)
            return {"id": batch["id"], "twice": np.repeat(batch["id"][:, None] * 2, 1000, axis=1)}

    pool = ray.data.ActorPoolStrategy(size=1)
    done = ray.data.range(1000, override_num_blocks=5).map_batches(Doubler, compute=pool)
    done = done.materialize()
    assert sorted(row["twice"][-1] for row in done.iter_rows()) == list(range(0, 2000, 2))
    assert log.lines() == ["died"] and "MapBatches(Doubler)" in done.stats()

    def is_all_gone():
        gc.collect()
        living = [row.class_name for row in list_actors(filters=[("state", "=", "ALIVE")])]
        large = [row for row in list_objects(limit=1000) if row.object_size > MIB]
        return not large and not any("MapWorker" in name for name in living)

    del done
    eventually(is_all_gone)


def test_a_stream_larger_than_the_store_is_held_back_and_a_kept_one_spills(local):
    batches = images(500).iter_batches(batch_size=25)
    assert sum(int(batch["image"][:, -1].sum()) for batch in batches) == sum(range(500))
    assert memory_report(None, True, 0, 30)["store"]["spilled_bytes"] < 100 * MIB
    kept = images(300).materialize()
    assert kept.get_stats_summary().global_bytes_spilled >= 100 * MIB


def test_consumers_share_a_stream_equally_in_each_epoch(local):
    @ray.remote(num_cpus=0)
    def consume(shard):
        return [[row["id"] for row in shard.iter_rows()] for _ in range(2)]

    shards = ray.data.range(1000).streaming_split(2, equal=True)
    for left, right in zip(*ray.get([consume.remote(shard) for shard in shards]), strict=True):
        assert len(left) == len(right) and sorted(left + right) == list(range(1000))


def test_a_user_s_error_shows_the_user_s_line_and_none_of_data_s(local):
    def invert(row):
        return {"inverse": 1 / int(row["id"])}

    with pytest.raises(ray.exceptions.UserCodeException) as raised:
        ray.data.range(2).map(invert).take_all()
    assert 'return {"inverse": 1 / int(row["id"])}' in str(raised.value)
    assert "ZeroDivisionError" in str(raised.value) and "_internal" not in str(raised.value)


def test_a_dataset_asks_for_a_node_and_outlives_it(cluster):
    def is_cpu_wanted():
        state = connected().ask(GetCluster(), ClusterState)
        return any(row.activity.pending for row in state.nodes)

    cluster.add_node(num_cpus=0)
    ray.init(cluster.address)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(images(60).materialize)
        eventually(is_cpu_wanted)
        doomed = cluster.add_node(num_cpus=1)
        kept = running.result()
    cluster.remove_node(doomed, allow_graceful=False)
    cluster.add_node(num_cpus=1)
    assert sorted(row["image"][-1] for row in kept.iter_rows()) == list(range(60))


def test_tasks_and_a_pool_go_on_through_a_drain_and_no_batch_runs_twice(cluster, gate, log):
    def widen(batch):
        log.add(f"task {batch['id'][0]}")
        return {"id": batch["id"], "wide": np.repeat(batch["id"][:, None], 2000, axis=1)}

    class Model:
        def __init__(self):
            self.file = open(os.devnull)  # noqa: SIM115

        def __call__(self, batch):
            log.add(f"actor {batch['id'][0]}")
            gate.wait()
            return {"last": batch["wide"][:, -1], "node": [here()] * len(batch["id"])}

    rollout = Rollout(cluster)
    pool = ray.data.ActorPoolStrategy(size=1, max_tasks_in_flight_per_actor=2)
    rows = ray.data.range(100, override_num_blocks=10).map_batches(widen, batch_size=None)
    rows = rows.map_batches(Model, batch_size=None, compute=pool, num_cpus=0.5)
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(rows.take_all)
        eventually(lambda: any(line.startswith("actor") for line in log.lines()))
        leaving = rollout.begin()
        gate.open()
        await_end(leaving)
        done = running.result(PATIENCE_S)
    assert sorted(row["last"] for row in done) == list(range(100))
    assert {row["node"] for row in done} == {leaving.node_id, rollout.node.node_id}
    assert len(log.lines()) == len(set(log.lines())) == 20
    assert not losses()


def test_data_s_helpers_leave_the_node_of_the_program_that_first_used_data(cluster):
    def use_data():
        rows = ray.data.range(1).map(Same, compute=ray.data.ActorPoolStrategy(size=1))
        assert rows.take_all() == [{"id": 0}]
        return ray.get(get_or_create_stats_actor().gen_dataset_id.remote())

    class Same:
        def __call__(self, row):
            return row

    rollout = Rollout(cluster)
    first = ray.get(ray.remote(use_data).remote())
    rollout.roll()
    assert not losses()
    assert int(use_data()) > int(first)  # the helper has kept its count


def test_a_dataset_goes_to_dask_and_back(local):
    pytest.importorskip("dask.dataframe")
    frame = trips().to_dask()
    assert frame.km.sum().compute() == TRIPS.km.sum()
    far = ray.data.from_dask(frame[frame.km > 90])
    assert in_order(far) == TRIPS[TRIPS.km > 90].to_dict("list")
