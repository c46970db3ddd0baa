"""What a moving actor takes along, for classes as users write them."""

import numpy as np
import pytest

import shoal
from draining import ON_A_WORKER, Rollout
from steering import PATIENCE_S


@pytest.fixture
def rollout(cluster):
    return Rollout(cluster)


def after_a_move(rollout, *classes):
    """Each has `fill`, for before, and `check`. One that loses its state dies."""
    options = {"movable": True, **ON_A_WORKER}
    actors = [shoal.remote(**options)(cls).remote() for cls in classes]
    shoal.get([actor.fill.remote() for actor in actors])
    rollout.roll()
    return shoal.get([actor.check.remote() for actor in actors], timeout=PATIENCE_S)


def test_frames_and_a_model_with_its_optimizer_move(rollout):
    pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")

    class Table:
        def fill(self):
            self.frame = pandas.DataFrame({"n": np.arange(100_000), "text": "x"})

        def check(self):
            self.frame.loc[0, "n"] = 7
            return self.frame.n[:2].tolist()

    class Trainer:
        def __init__(self):
            self.weight = torch.nn.Parameter(torch.zeros(100_000))
            self.optimizer = torch.optim.SGD([self.weight], lr=1, momentum=0.5)

        def fill(self):
            self.weight.sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

        def check(self):
            self.fill()
            return self.weight[0].item()

    assert after_a_move(rollout, Table, Trainer) == [[7, 1], -2.5]
