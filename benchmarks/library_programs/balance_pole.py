"""RLlib: five iterations of PPO on CartPole, with two remote env runners."""

import ray
from ray.rllib.algorithms.ppo import PPOConfig


def main():
    ray.init("local", num_cpus=4, include_dashboard=False)
    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=2)
        .training(lr=0.001, train_batch_size_per_learner=2000, num_epochs=6)
        .debugging(seed=0)
        .build_algo()
    )
    last = [algorithm.train() for _ in range(5)][-1]["env_runners"]
    algorithm.stop()
    assert last["num_env_steps_sampled_lifetime"] == 10_000
    assert last["episode_return_mean"] > 40  # a random policy gets about 22


if __name__ == "__main__":
    main()
