"""Data: write orders to Parquet, clean them, score them on a pool of actors, and sum by shop."""

import sys

import numpy as np
import pandas as pd
import ray.data

FILES, ROWS_PER_FILE = 16, 250_000


def make_orders(batch):
    rng = np.random.default_rng(batch["id"][0])
    return {
        "shop": rng.integers(0, 50, ROWS_PER_FILE),
        "items": rng.integers(0, 12, ROWS_PER_FILE),
        "cents": rng.integers(100, 20_000, ROWS_PER_FILE),
    }


def clean(orders):
    orders = orders[orders["items"] > 0]
    return orders.assign(unit_price=orders["cents"] / orders["items"])


class Scorer:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.hidden, self.output = rng.normal(size=(2, 32)), rng.normal(size=32)

    def __call__(self, batch):
        features = np.log(np.stack([batch["items"], batch["unit_price"]], axis=1))
        return {"shop": batch["shop"], "score": np.tanh(features @ self.hidden) @ self.output}


def totals_of_file(number):
    orders = clean(pd.DataFrame(make_orders({"id": [number]})))
    return np.bincount(orders["shop"], Scorer()(orders)["score"])


def main(folder):
    ray.init("local", num_cpus=4, include_dashboard=False)
    seeds = ray.data.range(FILES, override_num_blocks=FILES)
    seeds.map_batches(make_orders, batch_size=1).write_parquet(folder)
    totals = (
        ray.data.read_parquet(folder)
        .map_batches(clean, batch_format="pandas")
        .map_batches(Scorer, batch_size=8192, compute=ray.data.ActorPoolStrategy(size=2))
        .groupby("shop", num_partitions=2)
        .sum("score")
        .sort("shop")
        .to_pandas()
    )
    np.testing.assert_allclose(totals["sum(score)"], sum(map(totals_of_file, range(FILES))))


if __name__ == "__main__":
    main(sys.argv[1])
