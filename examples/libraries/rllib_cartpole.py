"""RLlib: PPO learns to balance a pole, on episodes from two remote runners.

examples/libraries/run rllib [--goal STEPS]
"""

import argparse

from ray.rllib.algorithms.ppo import PPOConfig

MAX_ITERATIONS = 50


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--goal", type=int, default=100, help="a random policy lasts about 22")
    options = parser.parse_args()

    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=2, num_envs_per_env_runner=4)
        .training(lr=5e-4, train_batch_size_per_learner=2400, minibatch_size=200, num_epochs=8)
        .debugging(seed=0)
        .build_algo()
    )
    try:
        for iteration in range(1, MAX_ITERATIONS + 1):
            steps = algorithm.train()["env_runners"]["episode_return_mean"]
            print(f"Iteration {iteration}: the pole stays up for {steps:.0f} steps", flush=True)
            if steps >= options.goal:
                print("Reached the goal")
                return
    finally:
        algorithm.stop()
    raise SystemExit(f"No policy reached the goal in {MAX_ITERATIONS} iterations.")


if __name__ == "__main__":
    main()
