import os
import signal

import numpy as np
import pytest
from ray import tune
from ray.util.state import list_actors

from steering import eventually

pytest.importorskip("torch")

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig

pytestmark = pytest.mark.timeout(300)


def small_ppo():
    return (
        PPOConfig()
        .environment("CartPole-v1")
        .training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=1)
    )


def weights(state):
    return np.concatenate([np.ravel(each) for each in state["default_policy"].values()])


def on_runners(algorithm, function):
    return algorithm.env_runner_group.foreach_env_runner(function, local_env_runner=False)


def has_restarted(pid):
    actors = list_actors(filters=[("class_name", "=", "SingleAgentEnvRunner")])
    return all(actor.state == "ALIVE" and actor.pid != pid for actor in actors)


def test_a_runner_that_died_between_calls_is_restored_and_follows_a_remote_learner(local, log):
    config = small_ppo().env_runners(num_env_runners=2).learners(num_learners=1)
    config.callbacks(on_env_runners_recreated=lambda **event: log.add(event["env_runner_indices"]))
    algorithm = config.build_algo()
    try:
        untrained = weights(algorithm.learner_group.get_weights())
        victim, _ = on_runners(algorithm, lambda _: os.getpid())
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: has_restarted(victim))
        algorithm.train()
        assert algorithm.train()["fault_tolerance"]["num_remote_worker_restarts"] == 1
        assert log.lines() == ["[1]"]
        learned = weights(algorithm.learner_group.get_weights())
        assert (learned != untrained).any()
        for used in on_runners(algorithm, lambda runner: runner.module.get_state()):
            assert np.isin(weights({"default_policy": used}), learned).all()
    finally:
        algorithm.stop()


def test_tune_runs_an_algorithm_whose_checkpoint_goes_on_in_the_driver(local, tmp_path):
    (result,) = tune.Tuner(
        "PPO",
        param_space=small_ppo().env_runners(num_env_runners=1),
        run_config=tune.RunConfig(
            storage_path=str(tmp_path),
            stop={"training_iteration": 2},
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        ),
    ).fit()
    assert result.metrics["num_env_steps_sampled_lifetime"] == 256
    algorithm = Algorithm.from_checkpoint(result.checkpoint.path)
    try:
        assert algorithm.train()["training_iteration"] == 3
    finally:
        algorithm.stop()


def test_training_goes_on_without_a_drained_runner_until_there_is_room_for_it(cluster):
    cluster.add_node()
    leaving = cluster.add_node()
    cluster.connect()
    algorithm = small_ppo().env_runners(num_env_runners=2, sample_timeout_s=600).build_algo()
    try:
        os.kill(leaving.pid, signal.SIGTERM)
        eventually(lambda: not leaving.any_processes_alive())
        assert algorithm.train()["fault_tolerance"]["num_healthy_workers"] == 1
        cluster.add_node()
        eventually(lambda: algorithm.train()["fault_tolerance"]["num_healthy_workers"] == 2)
    finally:
        algorithm.stop()
