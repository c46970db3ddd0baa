"""Tune: a grid search over a small neural network that reads handwritten digits."""

import sys

import ray
from ray import tune
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

EPOCHS = 20


def trial(config):
    images, digits = load_digits(return_X_y=True)
    x, test_x, y, test_y = train_test_split(images / 16, digits, random_state=0)
    model = MLPClassifier((config["width"],), learning_rate_init=config["rate"], random_state=0)
    for _ in range(EPOCHS):
        model.partial_fit(x, y, classes=range(10))
        tune.report({"accuracy": model.score(test_x, test_y)})


def main(folder):
    ray.init("local", num_cpus=4, include_dashboard=False)
    results = tune.Tuner(
        trial,
        param_space={
            "width": tune.grid_search([32, 128, 512]),
            "rate": tune.grid_search([0.0001, 0.001, 0.01, 0.1]),
        },
        tune_config=tune.TuneConfig(metric="accuracy", mode="max"),
        run_config=tune.RunConfig(storage_path=folder),
    ).fit()
    assert [result.metrics["training_iteration"] for result in results] == [EPOCHS] * 12
    assert results.get_best_result().metrics["accuracy"] > 0.95
    assert results.get_best_result(mode="min").config == {"width": 32, "rate": 0.0001}


if __name__ == "__main__":
    main(sys.argv[1])
