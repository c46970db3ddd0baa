import os

import numpy as np
import pandas as pd
import pytest

import shoal

dask = pytest.importorskip("dask")
import dask.array as da  # noqa: E402
import dask.bag as db  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from shoal.util.dask import (  # noqa: E402
    ProgressBarCallback,
    RayDaskCallback,
    enable_dask_on_ray,
    ray_dask_get,
)


@pytest.fixture(autouse=True)
def scheduler(local):
    with enable_dask_on_ray():
        yield


def test_arrays_frames_and_bags_give_what_plain_code_does():
    values = np.random.default_rng(0).normal(size=(90, 40))
    blocks = da.from_array(values, chunks=20)
    assert np.allclose(
        (blocks - blocks.mean(0)).rechunk(35).std(1).compute(), (values - values.mean(0)).std(1)
    )

    frame = pd.DataFrame({"key": np.arange(500) * 7 % 11, "n": np.arange(500)})
    shuffled = dd.from_pandas(frame, npartitions=4).shuffle("key")
    assert (
        shuffled.groupby("key").n.sum().compute().to_dict()
        == frame.groupby("key").n.sum().to_dict()
    )

    assert db.range(100, npartitions=5).map(lambda n: n * n).sum().compute() == 328_350


def test_a_plain_graph_runs_only_what_its_keys_need():
    graph = {"a": 2, "b": (pow, "a", 3), "same": "b", "pid": (os.getpid,), "bad": (pow, None, "a")}
    assert ray_dask_get(graph, ["same", ["a", "b"]]) == (8, (2, 8))
    assert ray_dask_get(graph, "pid") != os.getpid()
    with pytest.raises(TypeError, match="NoneType"):
        ray_dask_get(graph, "bad")
    with pytest.raises(KeyError, match="needs 'absent'"):
        ray_dask_get(graph, "absent")
    with pytest.raises(RuntimeError, match="Cycle"):
        ray_dask_get({"x": (abs, "y"), "y": (abs, "x")}, "x")


def test_references_among_the_arguments_arrive_as_values():
    three = shoal.put(3)
    nested = dask.delayed(lambda one, many, *, named: [one, many, named])
    assert nested(three, [three, {"k": three}], named=three).compute() == [3, [3, {"k": 3}], 3]
    assert ray_dask_get({"pair": [three, 4]}, "pair") == [3, 4]


def test_what_is_persisted_stays_in_the_cluster_and_is_not_made_again(log):
    def noted(block):
        log.add("made")
        return block + 1

    kept = da.zeros(30, chunks=10).map_blocks(noted, meta=np.zeros(0)).persist()
    held = [getattr(each, "value", each) for each in dict(kept.dask).values()]
    assert [type(each) for each in held] == [shoal.ObjectRef] * 3
    assert (kept.sum().compute(), (kept * 2).sum().compute()) == (30, 60)
    assert log.lines() == ["made"] * 3


def test_annotations_are_the_options_of_the_tasks():
    def cpus():
        return shoal.get_runtime_context().get_assigned_resources()["CPU"]

    with dask.annotate(ray_remote_args={"num_cpus": 2}):
        wide = dask.delayed(cpus)()
    with dask.annotate(ray_remote_args={"num_cpus": 0.5}):
        assert dask.compute(wide, dask.delayed(cpus)()) == (2, 0.5)
    assert dask.delayed(cpus)().compute() == 1
    with dask.annotate(resources={"GPU": 1}), pytest.raises(ValueError, match="ray_remote_args"):
        wide.compute()


def test_hooks_run_in_the_caller_and_round_each_task(log, capsys):
    class Caching(RayDaskCallback):
        def _ray_presubmit(self, task, key, deps):
            return 5 if key == "cached" else None

    timing = RayDaskCallback(
        ray_pretask=lambda key, values: sum(values),
        ray_posttask=lambda key, result, state: log.add(f"{key} {state} {result}"),
        ray_finish=lambda result: log.add(f"finished {result}"),
    )
    with Caching(), timing, ProgressBarCallback():
        assert ray_dask_get({"cached": (os.abort,), "square": (pow, "cached", 2)}, "square") == 25
    assert log.lines() == ["square 5 25", "finished 25"]
    assert "1/1" in capsys.readouterr().err
