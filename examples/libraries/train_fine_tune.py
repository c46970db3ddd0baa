"""Ray Train: fine-tunes a pretrained model on two workers, to tell which file a paragraph is from.

    examples/libraries/run train docs [--epochs N] [--storage FOLDER]

It goes on from its last checkpoint if a worker is lost. On several nodes, all must see the storage.
"""

import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path

import ray.data
import torch
from passages import MODEL, Encoder, read_folder
from ray import train
from ray.train.torch import TorchTrainer, prepare_model

FILES = 5  # the longest


class Classifier(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.encoder = Encoder(name)
        self.body = self.encoder.model
        self.body.requires_grad_(False).encoder.layer[-1].requires_grad_(True)
        self.head = torch.nn.Linear(self.body.config.hidden_size, FILES)

    def forward(self, texts):
        return 10 * self.head(self.encoder.tensors(texts))


def loop(config):
    torch.manual_seed(0)
    model, first = Classifier(config["model"]), 0
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            first, weights = torch.load(Path(folder, "state.pt"))
        model.load_state_dict(weights)
    shared = prepare_model(model)
    optimizer = torch.optim.AdamW(
        [{"params": model.body.parameters(), "lr": 1e-4}, {"params": model.head.parameters()}],
        lr=1e-2,
    )
    for epoch in range(first, config["epochs"]):
        for batch in train.get_dataset_shard("train").iter_batches(batch_size=8):
            scores = shared(batch["text"].tolist())
            loss = torch.nn.functional.cross_entropy(scores, torch.tensor(batch["label"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.inference_mode():
            guesses = model([row["text"] for row in config["unseen"]]).argmax(1).tolist()
        right = sum(g == row["label"] for g, row in zip(guesses, config["unseen"], strict=True))
        with tempfile.TemporaryDirectory() as folder:
            saved = None
            if train.get_context().get_world_rank() == 0:
                torch.save((epoch + 1, model.state_dict()), Path(folder, "state.pt"))
                saved = train.Checkpoint.from_directory(folder)
            train.report({"accuracy": right / len(guesses)}, checkpoint=saved)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--storage", type=Path, default=Path("~/ray_results"))
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()

    paragraphs = read_folder(options.folder)
    files = [name for name, _ in Counter(name for name, _ in paragraphs).most_common(FILES)]
    rows = [
        {"text": text, "label": files.index(name)} for name, text in paragraphs if name in files
    ]
    random.Random(0).shuffle(rows)
    unseen, seen = rows[: len(rows) // 5 + 1], rows[len(rows) // 5 + 1 :]
    result = TorchTrainer(
        loop,
        train_loop_config={"model": options.model, "epochs": options.epochs, "unseen": unseen},
        datasets={"train": ray.data.from_items(seen, override_num_blocks=4)},
        # Half a CPU each leaves room for Data's tasks on a machine with two.
        scaling_config=train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        run_config=train.RunConfig(
            storage_path=str(options.storage.expanduser().resolve()),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
            failure_config=train.FailureConfig(max_failures=2),
        ),
    ).fit()
    print(f"Accuracy {result.metrics['accuracy']:.2f} on unseen paragraphs of {', '.join(files)}")
    print(f"The model is in {result.checkpoint.path}")


if __name__ == "__main__":
    main()
