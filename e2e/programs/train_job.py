"""Boosts trees on two workers. It stops after 10 rounds and after 20, until a worker is another."""

import os
import time

import numpy as np
import pandas as pd
import ray
import ray.data
import xgboost
from ray import train
from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

ROUNDS = 30
ray.init(namespace="e2e")
ledger = ray.get_actor("ledger")


class Pause(xgboost.callback.TrainingCallback):
    def __init__(self, first):
        self.first = first

    def before_iteration(self, model, epoch, evals_log):
        done = self.first + epoch
        if epoch and done in (10, 20):
            ray.get(ledger.record.remote(done, os.environ["POD_NAME"]))
            time.sleep(600)
        return False


def loop():
    checkpoint = train.get_checkpoint()
    model = checkpoint and RayTrainReportCallback.get_model(checkpoint)
    first = model.num_boosted_rounds() if model else 0
    part = train.get_dataset_shard("train").materialize().to_pandas()
    matrix = xgboost.DMatrix(part[["a", "b"]], label=part["inside"])
    xgboost.train(
        {"objective": "binary:logistic", "nthread": 1},
        matrix,
        ROUNDS - first,
        xgb_model=model,
        evals=[(matrix, "train")],
        verbose_eval=False,
        callbacks=[RayTrainReportCallback(frequency=5), Pause(first)],
    )


points = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (4000, 2)), columns=["a", "b"])
points["inside"] = (abs(points.a) + abs(points.b) < 1).astype(int)
result = XGBoostTrainer(
    loop,
    datasets={"train": ray.data.from_pandas([points[start::4] for start in range(4)])},
    scaling_config=train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD"),
    run_config=train.RunConfig(
        storage_path="/results", failure_config=train.FailureConfig(max_failures=4)
    ),
).fit()
model = RayTrainReportCallback.get_model(result.checkpoint)
right = (model.predict(xgboost.DMatrix(points[["a", "b"]])) > 0.5) == points.inside
print("Rounds:", model.num_boosted_rounds(), "Accurate:", right.mean() > 0.98)
