import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from draining import Rollout, here
from programs import start_script
from steering import PATIENCE_S, eventually


@pytest.fixture
def search(local, tmp_path):
    """Runs a Tuner. Its trials share an actor where they can, since each costs a start."""

    def run(trainable, space=None, run=None, **options):
        return tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**{"reuse_actors": True, **options}),
            run_config=tune.RunConfig(name="search", storage_path=str(tmp_path), **run or {}),
        ).fit()

    return run


def count_to_four(config):
    """With a checkpoint at each step. It kills its process before step 3, `deaths` times."""
    first = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            first = int(Path(folder, "step").read_text())
    for step in range(first + 1, 5):
        if step == 3 and len(config["log"].lines()) < config["deaths"]:
            config["log"].add("died")
            os.kill(os.getpid(), signal.SIGKILL)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            checkpoint = tune.Checkpoint.from_directory(folder)
            tune.report({"step": step, "first": first}, checkpoint=checkpoint)


def test_a_grid_and_random_draws_share_a_large_parameter_and_an_actor(search, capfd):
    def score(config, table):
        return {"score": config["x"] * int(table.sum()), "draw": config["draw"]}

    results = search(
        tune.with_parameters(score, table=np.ones(10**6)),
        {"x": tune.grid_search([1, 2]), "draw": tune.uniform(5, 6)},
        num_samples=2,
        max_concurrent_trials=1,
    )
    assert sorted(result.metrics["score"] // 10**6 for result in results) == [1, 1, 2, 2]
    assert len({result.metrics["draw"] for result in results}) == 4
    assert len({result.metrics["pid"] for result in results}) < 4
    assert "Trial status: 4 TERMINATED" in capfd.readouterr().out


def test_optuna_proposes_trials_and_asha_stops_the_poor_ones(search):
    pytest.importorskip("optuna")
    from ray.tune.search.optuna import OptunaSearch

    def train(config):
        for _ in range(4):
            tune.report({"loss": (config["x"] - 2) ** 2})

    results = search(
        train,
        {"x": tune.uniform(-5, 5)},
        search_alg=OptunaSearch(points_to_evaluate=[{"x": 2.0}], seed=1),
        scheduler=ASHAScheduler(max_t=4, reduction_factor=2),
        metric="loss",
        mode="min",
        num_samples=4,
        max_concurrent_trials=1,
    )
    assert results.get_best_result().config == {"x": 2.0}
    steps = [result.metrics["training_iteration"] for result in results]
    assert steps[0] == 4 > max(steps[1:])


def test_a_poor_member_of_a_population_goes_on_from_a_good_one_s_checkpoint(search):
    class Climber(tune.Trainable):
        height = 0

        def step(self):
            self.height += self.config["pace"]
            return {"height": self.height}

        def save_checkpoint(self, folder):
            return {"height": self.height}

        def load_checkpoint(self, state):
            self.height = state["height"]

        def reset_config(self, config):
            self.height = 0
            return True

    scheduler = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"pace": [1]},
        synch=True,
    )
    results = search(
        Climber,
        {"pace": tune.grid_search([1, 100])},
        {"stop": {"training_iteration": 3}},
        scheduler=scheduler,
        metric="height",
        mode="max",
    )
    assert sorted(result.metrics["height"] for result in results) == [201, 300]


def test_a_killed_trial_is_retried_and_then_restored_from_its_checkpoint(search, log, tmp_path):
    retry_once = {"failure_config": tune.FailureConfig(max_failures=1)}
    (failed,) = search(count_to_four, {"log": log, "deaths": 2}, retry_once)
    assert isinstance(failed.error, ray.exceptions.RayActorError)
    assert log.lines() == ["died", "died"]

    tuner = tune.Tuner.restore(str(tmp_path / "search"), count_to_four, resume_errored=True)
    (result,) = tuner.fit()
    assert (result.error, result.metrics["first"], result.metrics["step"]) == (None, 2, 4)


def test_a_trial_runs_until_its_node_s_deadline_and_goes_on_uncharged(cluster, log, gate, tmp_path):
    def climb(config):
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as folder:
                return {"saved_on": Path(folder, "node").read_text(), "ended_on": here()}
        log.add("started")
        gate.wait()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "node").write_text(here())
            tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))
        tune.report({})  # which returns once Tune has the checkpoint
        log.add("saved")
        time.sleep(10 * PATIENCE_S)

    rollout = Rollout(cluster)
    tuner = tune.Tuner(climb, run_config=tune.RunConfig(storage_path=str(tmp_path)))
    with ThreadPoolExecutor() as pool:
        search = pool.submit(tuner.fit)
        try:
            log.wait_for(1)
            leaving = rollout.begin()
            gate.open()
            log.wait_for(2)
            rollout.hurry(leaving)
            (result,) = search.result(PATIENCE_S)
        finally:
            ray.shutdown()
    assert (result.error, result.metrics["saved_on"]) == (None, leaving.node_id)
    assert result.metrics["ended_on"] == rollout.node.node_id


def test_a_trial_s_tasks_run_in_the_room_that_it_reserved_and_others_are_refused(search):
    def delegate(config):
        double = ray.remote(num_cpus=config["cpus"])(lambda x: 2 * x)
        return {"answer": ray.get(double.remote(21))}

    room = tune.PlacementGroupFactory([{"CPU": 2}, {"CPU": 1}])
    space = {"cpus": tune.grid_search([1, 2])}
    fits, too_large = search(tune.with_resources(delegate, room), space)
    assert fits.metrics["answer"] == 42
    assert "No trial resources are available for launching the task" in str(too_large.error)
    assert f'"{__file__}"' in str(too_large.error)


def test_ctrl_c_ends_a_search_that_was_registered_before_init_and_leaves_it_restorable(tmp_path):
    program = start_script(
        tmp_path,
        """
        import pathlib, sys, time
        import ray
        from ray import tune

        def endless(config):
            while True:
                tune.report({})
                pathlib.Path(config["mark"]).touch()
                time.sleep(0.05)

        tune.register_trainable("endless", endless)
        ray.init("local", num_cpus=1)
        assert tune.registry._global_registry.contains("trainable_class", "endless")
        config = tune.RunConfig(name="search", storage_path=sys.argv[1], verbose=0)
        results = tune.Tuner("endless", param_space={"mark": sys.argv[2]}, run_config=config).fit()
        print("steps:", results[0].metrics["training_iteration"] > 0)
        """,
        tmp_path,
        tmp_path / "mark",
    )
    try:
        first = eventually(lambda: (tmp_path / "mark").exists() and (tmp_path / "mark").stat())
        eventually(lambda: (tmp_path / "mark").stat().st_mtime_ns > first.st_mtime_ns)
        program.send_signal(signal.SIGINT)
        output, errors = program.communicate(timeout=PATIENCE_S)
    finally:
        program.kill()
    assert "steps: True" in output, errors
    assert tune.Tuner.can_restore(str(tmp_path / "search"))
