"""A small neural network as a pipeline: each actor holds some layers, and batches flow through.

    python examples/model_pipeline.py --stages 3 --batches 200

The results are checked against the same model in one process.
"""

from __future__ import annotations

import argparse
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

import shoal
from shoal.dag import CompiledDAG, InputNode

WIDTH = 128
LAYERS = 6
BATCH_ROWS = 32


class Layers:
    """Residual blocks. Each one's weights come from its number, so any process can build them."""

    def __init__(self, numbers: Iterable[int]) -> None:
        self.weights = [
            np.random.default_rng(number).normal(0, WIDTH**-0.5, (2, WIDTH, WIDTH))
            for number in numbers
        ]

    def forward(self, batch: np.ndarray) -> np.ndarray:
        for inner, outer in self.weights:
            scaled = batch / np.sqrt((batch**2).mean(axis=1, keepdims=True))
            batch = batch + np.maximum(scaled @ inner, 0) @ outer
        return batch


def build_pipeline(stages: int) -> CompiledDAG:
    with InputNode() as node:
        for numbers in np.array_split(range(LAYERS), stages):
            node = shoal.remote(Layers).remote(numbers).forward.bind(node)
    return node.experimental_compile(_max_inflight_executions=stages + 1)


def stream(pipeline: CompiledDAG, batches: list[np.ndarray], ahead: int) -> Iterator[np.ndarray]:
    """With a batch in flight for each stage, all of them work at once."""
    in_flight: deque[object] = deque()
    for batch in batches:
        in_flight.append(pipeline.execute(batch))
        if len(in_flight) > ahead:
            yield shoal.get(in_flight.popleft())
    yield from shoal.get(list(in_flight))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stages", type=int, default=3, choices=range(1, LAYERS + 1))
    parser.add_argument("--batches", type=int, default=200)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    batches = [random.normal(size=(BATCH_ROWS, WIDTH)) for _ in range(options.batches)]
    shoal.init()
    with build_pipeline(options.stages) as pipeline:
        print(pipeline.visualize(format="ascii", channel_details=True))
        results = list(stream(pipeline, batches, options.stages))

    whole = Layers(range(LAYERS))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, whole.forward(batch), atol=1e-9)
    print(f"{len(results)} batches through {options.stages} stages match the model in one process.")


if __name__ == "__main__":
    main()
