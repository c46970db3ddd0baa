"""Checked work, while workers and nodes are killed. Memory and descriptors should stay flat.

    python benchmarks/soak.py [--minutes N] [--seed N]

The driver, the head and two of the four nodes live through the whole run, so a leak shows in them.
The head's histories are filled first, at their default limits, and go on turning over. The minutes
begin after that.
"""

import argparse
import time
from contextlib import suppress
from random import Random

import numpy as np
import psutil
from footprint import footprint
from histories import STEPS_TO_FILL, TOTALS_DELAY_S, Histories

import shoal
from shoal.cluster_utils import Cluster

MIB = 2**20
STORE_BYTES = 100 * MIB
NODE_KILL_EVERY = 10
SAMPLES = 10
PATIENCE_S = 60

task = shoal.remote(max_retries=-1)
echo = task(lambda value: value)
block = task(lambda fill: np.full(MIB, fill, np.uint8)).options(scheduling_strategy="SPREAD")
last_of = task(lambda refs: int(shoal.get(refs[0])[-1]))
fan_out = task(lambda count: sum(shoal.get([echo.remote(n) for n in range(count)])))


@task
def count_to(end):
    yield from range(end)


@shoal.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class Echo:
    def echo(self, value):
        return value


def one_round(lasting_actor, do_harm):
    """A little of everything. The harm comes while it is in flight."""
    group, actor = shoal.util.placement_group([{"CPU": 0.01}] * 2, "SPREAD"), Echo.remote()
    blocks = [block.remote(n) for n in range(8)] + [shoal.put(np.full(MIB, 8, np.uint8))]
    stream = count_to.remote(50)
    cases = [
        ([echo.remote(n) for n in range(500)], range(500)),
        ([last_of.remote([ref]) for ref in blocks], range(9)),
        ([fan_out.remote(50)], [1225]),
        ([actor.echo.remote(n) for n in range(100)], range(100)),
        ([lasting_actor.echo.remote(n) for n in range(100)], range(100)),
    ]
    shoal.wait(blocks, num_returns=4, fetch_local=False, timeout=PATIENCE_S)
    do_harm()
    for refs, wanted in [*cases, (list(stream), range(50))]:
        if shoal.get(refs, timeout=PATIENCE_S) != list(wanted):
            raise AssertionError("a wrong result")
    if not group.wait(PATIENCE_S):
        raise AssertionError("a group was not placed")
    shoal.util.remove_placement_group(group)


class Soak:
    def __init__(self, seed):
        self.rng, self.cluster, self.rounds = Random(seed), Cluster(), 0
        self.lasting = [self.add_node(), self.add_node()]
        self.doomed = [self.add_node(), self.add_node()]
        shoal.init(self.cluster.address, log_to_driver=False)
        self.actor = Echo.remote()
        self.histories = Histories(self.lasting[0])

    def fill(self):
        self.histories.step()
        before = self.histories.still_remembered()
        while self.histories.steps < STEPS_TO_FILL:
            self.histories.step()
        if after := self.histories.still_remembered():
            raise AssertionError(f"these histories are not full: {after}")
        print(f"Full: {', '.join(before)}.", flush=True)
        self.work_until(time.monotonic() + TOTALS_DELAY_S)

    def work_until(self, end):
        while time.monotonic() < end:
            one_round(self.actor, self.do_harm)
            self.histories.step()

    def add_node(self):
        return self.cluster.add_node(object_store_memory=STORE_BYTES)

    def do_harm(self):
        self.rounds += 1
        if self.rounds % NODE_KILL_EVERY == 0:
            victim = self.doomed.pop(self.rng.randrange(2))
            self.cluster.remove_node(victim, allow_graceful=False)
            self.doomed.append(self.add_node())
            return
        with suppress(psutil.NoSuchProcess):
            processes = psutil.Process().children(recursive=True)
            self.rng.choice([each for each in processes if each.name() == "shoal-worker"]).kill()

    def sample(self, minute):
        time.sleep(3)  # idle workers end in their own time
        agents = [psutil.Process(node.pid) for node in self.lasting]
        head = [child for child in agents[0].children() if child.name() == "shoal-head"]
        parts = [footprint(each) for each in ([psutil.Process()], head, agents, None)]
        cells = "".join(f"{part.pss_mib:11.1f}{part.fds:6}" for part in parts)
        print(f"{minute:6.1f}{self.rounds:8}{cells}{parts[-1].processes:11}", flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    soak = Soak(options.seed)
    soak.fill()
    began = time.monotonic()
    titles = "".join(
        f"{f'{name} MiB':>11}{'fds':>6}" for name in ("driver", "head", "agents", "all")
    )
    print(f"minute{'kills':>8}{titles}{'processes':>11}")
    for minute in np.linspace(0, options.minutes, SAMPLES + 1):
        soak.work_until(began + 60 * minute)
        soak.sample(minute)


if __name__ == "__main__":
    main()
