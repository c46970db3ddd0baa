"""Ray Tune: searches for a network that reads handwritten digits, and stops poor trials early.

examples/libraries/run tune [--trials N]
"""

import argparse
import tempfile

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

EPOCHS = 16


def fit(config, data):
    images, unseen, digits, unseen_digits = data
    network = MLPClassifier(config["width"], learning_rate_init=config["rate"], random_state=0)
    for _ in range(EPOCHS):
        network.partial_fit(images, digits, classes=range(10))
        tune.report({"accuracy": network.score(unseen, unseen_digits)})


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    options = parser.parse_args()

    images, digits = load_digits(return_X_y=True)
    data = train_test_split(images / 16, digits, random_state=0)
    with tempfile.TemporaryDirectory() as storage:
        results = tune.Tuner(
            tune.with_parameters(fit, data=data),
            param_space={"width": tune.randint(16, 129), "rate": tune.loguniform(1e-3, 1e-1)},
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                num_samples=options.trials,
                scheduler=ASHAScheduler(max_t=EPOCHS, grace_period=2),
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=1),
        ).fit()
        best = results.get_best_result()
    print(f"Accuracy {best.metrics['accuracy']:.3f}, with {best.config}")


if __name__ == "__main__":
    main()
