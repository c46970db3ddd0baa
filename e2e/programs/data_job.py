"""Squares numbers on a pool of actors and sums them by their last digit. It stops halfway."""

import os
import time

import ray
import ray.data

ROWS = 4000
ray.init(namespace="e2e")
ledger = ray.get_actor("ledger")


class Square:
    def __call__(self, batch):
        numbers = batch["id"]
        ray.get(ledger.record.remote(int(numbers[0]), os.environ["POD_NAME"]))
        while numbers[0] >= ROWS // 2 and not ray.get(ledger.released.remote()):
            time.sleep(0.2)
        # The padding puts each block in the store of a pod that will go.
        return {"digit": numbers % 10, "square": numbers**2, "padding": ["x" * 2000] * len(numbers)}


squares = ray.data.range(ROWS, override_num_blocks=20).map_batches(
    Square, batch_size=200, compute=ray.data.ActorPoolStrategy(size=2)
)
frame = squares.materialize().select_columns(["digit", "square"]).to_pandas()
print("Sums:", frame.groupby("digit").square.sum().tolist())
