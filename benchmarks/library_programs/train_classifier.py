"""Train: two workers fit a torch network over Gloo, fed by Data, with a checkpoint each epoch."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import ray.data
import torch
from ray import train
from ray.train.torch import TorchTrainer, prepare_model

EPOCHS, FEATURES, CLASSES = 5, 32, 10


def points(count, seed):
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLASSES, count)
    return {"x": rng.normal(centres[labels]).astype(np.float32), "y": labels}


def network():
    layers = torch.nn.Linear(FEATURES, 256), torch.nn.ReLU(), torch.nn.Linear(256, CLASSES)
    return torch.nn.Sequential(*layers)


def loop():
    model = network()
    shared = prepare_model(model)
    optimizer = torch.optim.Adam(shared.parameters())
    for epoch in range(EPOCHS):
        for batch in train.get_dataset_shard("train").iter_torch_batches(batch_size=128):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(shared(batch["x"]), batch["y"]).backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if train.get_context().get_world_rank() == 0:
                torch.save(model.state_dict(), Path(folder, "model.pt"))
                checkpoint = train.Checkpoint.from_directory(folder)
            train.report({"epochs": epoch + 1}, checkpoint=checkpoint)


def main(folder):
    ray.init("local", num_cpus=4, include_dashboard=False)
    seeds = ray.data.range(8, override_num_blocks=8)
    dataset = seeds.map_batches(lambda batch: points(4000, 1 + batch["id"][0]), batch_size=1)
    result = TorchTrainer(
        loop,
        datasets={"train": dataset},
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(storage_path=folder),
    ).fit()
    model, test = network(), points(2000, 100)
    with result.checkpoint.as_directory() as saved:
        model.load_state_dict(torch.load(Path(saved, "model.pt")))
    assert result.metrics["epochs"] == EPOCHS
    assert (model(torch.from_numpy(test["x"])).argmax(1).numpy() == test["y"]).mean() > 0.95


if __name__ == "__main__":
    main(sys.argv[1])
