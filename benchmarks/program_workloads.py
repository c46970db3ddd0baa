"""The programs of `programs.py`. As a program, it runs those named on one engine.

Each sets up, and returns one run of itself. Its result must be that of the same run with no engine.
"""

import json
import re
import statistics
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import engines
import numpy as np

PROGRAMS = {}
MEASURE_S, LEAST_RUNS = 2.0, 3


def program(set_up):
    PROGRAMS[set_up.__name__] = set_up
    return set_up


def gradient(shard, weights):
    x, y = shard[:, :-1], shard[:, -1]
    return x.T @ (x @ weights - y) / len(y)


def samples(seed):
    return np.random.default_rng(seed).normal(size=(2000, 21))


@program
def gradient_descent(engine):
    """50 steps of least squares over 8 stored shards of 330 KiB."""
    call, shards = engine.task(gradient), [engine.share(samples(seed)) for seed in range(8)]

    def run():
        weights = np.zeros(20)
        for _ in range(50):
            weights = weights - 0.02 * sum(engine.gather([call(each, weights) for each in shards]))
        return weights

    return run


class Server:
    def reset(self):
        self.weights = np.zeros((64, 32))
        return self.weights

    def apply(self, *gradients):
        self.weights = self.weights - 0.1 * sum(gradients)
        return self.weights


class Learner:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.x, self.y = rng.normal(size=(256, 64)), np.eye(32)[rng.integers(32, size=256)]

    def gradient(self, weights):
        odds = np.exp(self.x @ weights)
        return self.x.T @ (odds / odds.sum(1, keepdims=True) - self.y) / len(self.y)


@program
def parameter_server(engine):
    """100 steps of softmax regression, with one actor for the weights and four for the data."""
    server, learners = engine.actor(Server), [engine.actor(Learner, seed) for seed in range(4)]

    def run():
        weights = server.reset()
        for _ in range(100):
            weights = server.apply(*[each.gradient(weights) for each in learners])
        return engine.gather([weights])[0]

    return run


BLOCKS = 16


def partition(block):
    block = np.sort(block)
    return np.split(block, np.searchsorted(block, np.arange(1, BLOCKS) / BLOCKS))


def merge(*parts):
    return np.sort(np.concatenate(parts))


@program
def shuffle_sort(engine):
    """32 MiB of numbers, as 16 blocks and 256 parts."""
    split, join = engine.task(partition, returns=BLOCKS), engine.task(merge)
    blocks = [engine.share(np.random.default_rng(seed).random(2**18)) for seed in range(BLOCKS)]

    def run():
        parts = [split(block) for block in blocks]
        ordered = engine.gather([join(*column) for column in zip(*parts, strict=True)])
        return np.concatenate([block[::1000] for block in ordered])

    return run


def sales_by_shop(frame):
    return frame.groupby("shop")[["price", "count"]].sum()


def add_frames(*frames):
    return sum(frames[1:], frames[0])


@program
def group_by(engine):
    """Sums for 500 shops over 64 stored pandas frames of 20,000 rows, added up in a tree."""
    import pandas as pd

    rng, rows = np.random.default_rng(0), np.arange(20_000)
    columns = [
        {"shop": rng.permutation(rows % 500), "price": rng.random(len(rows)), "count": rows % 7}
        for _ in range(64)
    ]
    frames = [engine.share(pd.DataFrame(each)) for each in columns]
    total, add = engine.task(sales_by_shop), engine.task(add_frames)

    def run():
        sums = [total(frame) for frame in frames]
        whole = add(*[add(*sums[at : at + 8]) for at in range(0, len(sums), 8)])
        return engine.gather([whole])[0].to_numpy()

    return run


QUEENS = 9


def free_columns(placed):
    return [
        column
        for column in range(QUEENS)
        if all(abs(column - at) not in (0, len(placed) - row) for row, at in enumerate(placed))
    ]


def solutions(placed):
    if len(placed) == QUEENS:
        return 1
    return sum(solutions((*placed, column)) for column in free_columns(placed))


def solutions_by_tasks(inside, placed):
    engine, boards = inside(), [(*placed, column) for column in free_columns(placed)]
    if len(placed) == 1:
        call = engine.task(solutions)
        return sum(engine.gather([call(board) for board in boards]))
    call = engine.task(solutions_by_tasks)
    return sum(engine.gather([call(inside, board) for board in boards]))


@program
def nested_tasks(engine):
    """Nine queens, as a tree of 66 tasks in which each waits for its children."""
    call = engine.task(solutions_by_tasks)
    return lambda: engine.gather([call(engine.inside, ())])


def roll_out(policy, seed):
    """An episode of a point that is steered towards the origin, under a jittered policy."""
    rng = np.random.default_rng(seed)
    first, second, last = policy
    jitter, state, reward = rng.normal(size=last.shape), np.ones(16), 0.0
    last = last + 0.02 * jitter
    for _ in range(20):
        state = state + 0.1 * np.tanh(np.tanh(np.tanh(state @ first) @ second) @ last)
        reward -= state @ state
    return reward, seed


@program
def rollouts(engine):
    """Ten rounds of an evolution strategy: a new policy of 600 KiB, and 32 episodes with it."""
    call, rng = engine.task(roll_out), np.random.default_rng(0)
    first, second = rng.normal(size=(16, 256)) / 4, rng.normal(size=(256, 256)) / 16

    def run():
        last = np.zeros((256, 16))
        for at in range(0, 320, 32):
            policy = engine.share((first, second, last))
            _, best = max(engine.gather([call(policy, seed) for seed in range(at, at + 32)]))
            last = last + 0.02 * np.random.default_rng(best).normal(size=last.shape)
        return last

    return run


def smooth(above, tile, below):
    padded = np.vstack([above[-1], tile, below[0]])
    for _ in range(3):
        padded[1:-1] = (padded[:-2] + padded[1:-1] + padded[2:]) / 3
    return padded[1:-1]


@program
def stencil(engine):
    """Fine-grained: 40 steps over a ring of 8 tiles of 250 KiB. Each is made from three."""
    call, rng = engine.task(smooth), np.random.default_rng(0)
    start = [engine.share(rng.random((125, 256))) for _ in range(8)]

    def run():
        tiles = start
        for _ in range(40):
            tiles = [call(tiles[n - 1], tiles[n], tiles[(n + 1) % 8]) for n in range(8)]
        return np.array([tile[0] for tile in engine.gather(tiles)])

    return run


class Stage:
    def __init__(self, seed):
        self.weights = np.random.default_rng(seed).normal(size=(64, 64)) / 8

    def forward(self, batch):
        return np.tanh(batch @ self.weights)


@program
def actor_pipeline(engine):
    """Fine-grained: 80 batches of 250 KiB pass, as references, through four actors."""
    stages, rng = [engine.actor(Stage, seed) for seed in range(4)], np.random.default_rng(0)
    start = [engine.share(rng.normal(size=(500, 64))) for _ in range(80)]

    def run():
        batches = start
        for stage in stages:
            batches = [stage.forward(batch) for batch in batches]
        return np.array([batch[0] for batch in engine.gather(batches)])

    return run


def count_words(path):
    return Counter(re.findall(rb"[a-z]+", Path(path).read_bytes()))


@program
def word_count(engine):
    """The standard library's words, a task a file. It is bound by its own CPU time."""
    paths = sorted(map(str, Path(sysconfig.get_path("stdlib")).glob("*.py")))
    call = engine.task(count_words)

    def run():
        total = Counter()
        for counter in engine.gather([call(path) for path in paths]):
            total.update(counter)
        return sorted(total.values())

    return run


def seconds_of(run, expected, clock):
    """The median, after one run that starts workers and loads code."""
    run()
    times, until = [], time.perf_counter() + MEASURE_S
    while len(times) < LEAST_RUNS or time.perf_counter() < until:
        began = clock()
        result = run()
        times.append(clock() - began)
        np.testing.assert_allclose(result, expected, atol=1e-12)
    return statistics.median(times)


def main(name, *wanted):
    engine, seconds = engines.start(name), {}
    clock = time.process_time if name == "loop" else time.perf_counter
    for each in wanted:
        expected = PROGRAMS[each](engines.Loop())()
        seconds[each] = seconds_of(PROGRAMS[each](engine), expected, clock)
    engine.close()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
