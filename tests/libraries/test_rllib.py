import os
import signal

import numpy as np
import pytest
from ray import tune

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


def test_a_killed_env_runner_comes_back_with_the_remote_learner_s_weights(local, tmp_path):
    config = small_ppo().env_runners(num_env_runners=2).learners(num_learners=1)
    algorithm = config.build_algo()
    runners = algorithm.env_runner_group

    def on_runners(function):
        return runners.foreach_env_runner(function, local_env_runner=False)

    try:
        untrained = weights(algorithm.learner_group.get_weights())
        victim, _ = on_runners(lambda _: os.getpid())
        os.kill(victim, signal.SIGKILL)
        algorithm.train()
        eventually(lambda: algorithm.train() and runners.num_healthy_remote_workers() == 2)
        assert runners.num_remote_worker_restarts() == 1
        assert victim not in on_runners(lambda _: os.getpid())

        learned = weights(algorithm.learner_group.get_weights())
        assert (learned != untrained).any()
        for state in on_runners(lambda runner: runner.get_state()["rl_module"]):
            state = state.get("default_policy", state)
            name, value = next(iter(state.items()))
            assert (value == algorithm.learner_group.get_weights()["default_policy"][name]).all()

        checkpoint = algorithm.save_to_path(tmp_path)
        algorithm.train()
        algorithm.restore_from_path(checkpoint)
        assert (weights(algorithm.learner_group.get_weights()) == learned).all()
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
