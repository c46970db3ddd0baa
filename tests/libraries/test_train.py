import json
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ray
import ray.data
from ray import train, tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.tune.integration.ray_train import TuneReportCallback
from ray.util.state import list_actors

from draining import await_end
from programs import start_script
from steering import PATIENCE_S, eventually

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(autouse=True)
def _quick_and_tidy(monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.05")
    monkeypatch.setenv("RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S", "0.05")
    yield
    forget_the_last_run()


@pytest.fixture(scope="module")
def shared():
    """Its GPUs are only booked, and need not exist."""
    ray.init("local", num_cpus=4, num_gpus=3, include_dashboard=False)
    yield
    ray.shutdown()


def forget_the_last_run():
    """`fit` leaves a handler for Ctrl-C in place, which holds the run's controller."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def stored_in(folder, **failures):
    return train.RunConfig(storage_path=str(folder), failure_config=train.FailureConfig(**failures))


def save(state):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "state.json").write_text(json.dumps(state))
        is_first = train.get_context().get_world_rank() == 0
        train.report(state, train.Checkpoint.from_directory(folder) if is_first else None)


def saved():
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            return json.loads(Path(folder, "state.json").read_text())
    return None


def nothing_of_train_is_left():
    """Data keeps a few helpers for the next dataset."""
    groups = ray.util.placement_group_table().values()
    living = {actor.class_name for actor in list_actors(limit=1000) if actor.state != "DEAD"}
    helpers = {"_StatsActor", "_AutoscalingCoordinatorActor", "ActorLocationTracker"}
    return living <= helpers and all(group["state"] == "REMOVED" for group in groups)


def test_a_run_saves_itself_when_its_node_drains_and_goes_on_uncharged(cluster, tmp_path, log):
    def count():
        if state := saved():
            save({**state, "resumed_on": ray.get_runtime_context().get_node_id()})
            return
        log.add("started")
        notice = eventually(train.get_preemption_info)
        save({"deadline_s": notice.deadline_ms / 1000, "nodes": notice.preempted_node_ids})
        train.get_all_reported_checkpoints()
        log.add("saved")
        time.sleep(10 * PATIENCE_S)

    cluster.add_node(num_cpus=0)
    leaving = cluster.add_node(drain_timeout_s=600)
    cluster.connect()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(DataParallelTrainer(count, run_config=stored_in(tmp_path)).fit)
        try:
            log.wait_for(1)
            told_at = time.time()
            os.kill(leaving.pid, signal.SIGTERM)
            log.wait_for(2)
            cluster.remove_node(leaving, allow_graceful=False)
            replacement = cluster.add_node()
            metrics = run.result(PATIENCE_S).metrics
        finally:
            ray.shutdown()
    assert told_at + 599 < metrics["deadline_s"] < time.time() + 600
    assert (metrics["nodes"], metrics["resumed_on"]) == ([leaving.node_id], replacement.node_id)


def test_a_run_leaves_a_draining_node_once_it_is_saved_and_has_room(cluster, tmp_path, log, gate):
    def count():
        rank = train.get_context().get_world_rank()
        if state := saved():
            save({**state, "resumed": True})
            return
        save({"is_fresh": False})
        train.get_all_reported_checkpoints()
        log.add("started")
        while not train.get_preemption_info():  # a barrier
            time.sleep(0.05)
        log.add("told")
        gate.wait()
        save({"is_fresh": rank == 0})
        time.sleep(10 * PATIENCE_S)

    def is_placed_again():
        (group,) = ray.util.placement_group_table().values()
        return group["state"] == "CREATED"

    cluster.add_node(num_cpus=1)
    leaving = cluster.add_node(num_cpus=1, drain_timeout_s=600)
    cluster.connect()
    scaling = train.ScalingConfig(num_workers=2)
    trainer = DataParallelTrainer(count, scaling_config=scaling, run_config=stored_in(tmp_path))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(trainer.fit)
        try:
            log.wait_for(2)
            os.kill(leaving.pid, signal.SIGTERM)
            cluster.add_node(num_cpus=1)
            log.wait_for(4)
            eventually(is_placed_again)
            assert leaving.any_processes_alive()
            gate.open()
            await_end(leaving)
            metrics = run.result(PATIENCE_S).metrics
        finally:
            ray.shutdown()
    assert metrics == {"is_fresh": True, "resumed": True}


def test_ctrl_c_ends_a_run_and_frees_what_it_held(cluster, tmp_path, log):
    head = cluster.add_node()
    cluster.connect()
    program = start_script(
        tmp_path,
        """
        import sys, time
        import ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        _, address, storage, log = sys.argv

        def endless():
            with open(log, "a") as file:
                file.write("started\\n")
            time.sleep(600)

        ray.init(address)
        DataParallelTrainer(endless, run_config=ray.train.RunConfig(storage_path=storage)).fit()
        """,
        head.address,
        tmp_path,
        tmp_path / "log",
    )
    try:
        log.wait_for(1)
        program.send_signal(signal.SIGINT)
        _, errors = program.communicate(timeout=PATIENCE_S)
    finally:
        program.kill()
    assert (program.returncode, "Gracefully aborting" in errors) == (0, True), errors
    assert "Traceback" not in errors
    eventually(nothing_of_train_is_left)


# Last, since each node would import PyTorch for its workers once this process has.


def test_torch_workers_share_a_dataset_and_go_on_after_one_is_killed(shared, tmp_path, log):
    torch = pytest.importorskip("torch")
    from ray.train.torch import TorchTrainer

    def add_up():
        totals = (saved() or {"totals": []})["totals"]
        for epoch in range(len(totals), 2):
            if epoch == 1 and train.get_context().get_world_rank() == 1 and not log.lines():
                train.get_all_reported_checkpoints()  # waits until the first is recorded
                log.add("died")
                os.kill(os.getpid(), signal.SIGKILL)
            batches = train.get_dataset_shard("train").iter_torch_batches()
            total = sum(batch["id"].sum() for batch in batches)
            torch.distributed.all_reduce(total)
            totals.append([int(total), len(log.lines())])
            save({"totals": totals})

    result = TorchTrainer(
        add_up,
        datasets={"train": ray.data.range(100, override_num_blocks=2)},
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=stored_in(tmp_path, max_failures=1),
    ).fit()
    assert result.metrics["totals"] == [[4950, 0], [4950, 1]]
    forget_the_last_run()
    eventually(nothing_of_train_is_left)


def test_xgboost_workers_grow_one_model_from_parts_that_each_show_half(shared, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

    def grow():
        rank = train.get_context().get_world_rank()
        part = xgboost.DMatrix(np.full((50, 1), rank), label=np.full(50, 10 * rank))
        xgboost.train({"eta": 1, "lambda": 0}, part, 1, callbacks=[RayTrainReportCallback()])

    scaling = train.ScalingConfig(num_workers=2)
    result = XGBoostTrainer(grow, scaling_config=scaling, run_config=stored_in(tmp_path)).fit()
    model = RayTrainReportCallback.get_model(result.checkpoint)
    assert model.predict(xgboost.DMatrix([[0], [1]])) == pytest.approx([0, 10], abs=0.01)


def test_the_callbacks_that_the_user_s_variable_names_are_kept(monkeypatch):
    name = "ray.train.v2._internal.execution.callback.WorkerCallback"
    monkeypatch.setenv("RAY_TRAIN_CALLBACKS", name)
    made = DataParallelTrainer(print)._create_default_callbacks()
    assert {"WorkerCallback", "LeaveWhenSaved"} <= {type(each).__name__ for each in made}


def test_a_worker_s_error_is_shown_and_raised_with_its_line(shared, tmp_path, capfd):
    def fail():
        print("about to fail")
        raise KeyError("no such column")

    with pytest.raises(train.WorkerGroupError) as caught:
        DataParallelTrainer(fail, run_config=stored_in(tmp_path)).fit()
    assert 'raise KeyError("no such column")' in str(caught.value)
    assert isinstance(caught.value.worker_failures[0], KeyError)
    shown = []
    eventually(lambda: shown.extend(capfd.readouterr()) or "about to fail" in "".join(shown))


def test_a_trial_of_tune_s_drives_a_run_and_passes_on_its_reports(shared, tmp_path):
    def drive(config):
        DataParallelTrainer(
            lambda: save({"square": config["x"] ** 2}),
            run_config=train.RunConfig(
                storage_path=str(tmp_path), callbacks=[TuneReportCallback()]
            ),
        ).fit()

    config = tune.RunConfig(storage_path=str(tmp_path))
    (result,) = tune.Tuner(drive, param_space={"x": 3}, run_config=config).fit()
    assert (result.error, result.metrics["square"]) == (None, 9)
    assert Path(result.metrics["checkpoint_path"], "state.json").exists()


def test_workers_of_a_node_see_all_of_its_gpus_and_each_is_given_its_own(shared, tmp_path, log):
    pytest.importorskip("torch")
    from ray.train.torch import TorchConfig, TorchTrainer, get_device

    def look():
        log.add(f"{os.environ['CUDA_VISIBLE_DEVICES']} {ray.get_gpu_ids()} {get_device()}")

    other_user = ray.remote(num_gpus=1)(type("OtherUser", (), {})).remote()
    ray.get(other_user.__ray_ready__.remote())
    TorchTrainer(
        look,
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=train.ScalingConfig(num_workers=2, use_gpu=True),
        run_config=stored_in(tmp_path),
    ).fit()
    assert sorted(log.lines()) == ["1,2 [1] cuda:0", "1,2 [2] cuda:1"]
