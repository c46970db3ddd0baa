import copy
import random
from collections import Counter

import pytest

from scheduling_fixtures import Nodes, need
from shoal.model.resources import UNIT
from shoal.scheduling import devices
from shoal.scheduling.bundle_search import Tally
from shoal.scheduling.bundles import STRATEGIES, can_ever_place, place_bundles
from shoal.scheduling.labels import matches


def cpu_bundles(*sizes):
    return {index: need(CPU=size) for index, size in enumerate(sizes)}


def counts(nodes, bundles, strategy, placed=None):
    placement = place_bundles(nodes.view, bundles, strategy, placed or {})
    return placement and Counter(placement.values())


def test_pack_uses_one_node_if_it_can_and_otherwise_the_roomiest():
    nodes = Nodes()
    _, medium, large = (nodes.add(CPU=cpus) for cpus in (1, 3, 4))
    assert counts(nodes, cpu_bundles(1, 1), "PACK") == {medium: 2}
    assert counts(nodes, cpu_bundles(*[1] * 6), "PACK") == {large: 4, medium: 2}
    assert counts(nodes, cpu_bundles(*[1] * 6), "STRICT_PACK") is None


def test_spread_is_as_even_as_the_nodes_allow():
    nodes = Nodes()
    a, b, small = (nodes.add(CPU=cpus) for cpus in (8, 8, 1))
    assert counts(nodes, cpu_bundles(*[1] * 7), "SPREAD") == {a: 3, b: 3, small: 1}
    assert counts(nodes, cpu_bundles(*[1] * 4), "STRICT_SPREAD") is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_cpu_bundles_stay_off_gpu_nodes(strategy):
    nodes = Nodes()
    gpu, _, _ = nodes.add(CPU=8, GPU=1), nodes.add(CPU=2), nodes.add(CPU=2)
    assert gpu not in counts(nodes, cpu_bundles(1, 1), strategy)


@pytest.mark.parametrize(
    ("strategy", "sizes", "is_avoided"),
    [
        *((strategy, (1, 1), True) for strategy in STRATEGIES),
        ("PACK", (1,), True),
        ("PACK", (4,), False),
        ("PACK", (2, 2), False),
        ("SPREAD", (1, 1, 1), False),
    ],
)
def test_a_node_is_avoided_only_if_the_strategy_loses_nothing(strategy, sizes, is_avoided):
    nodes = Nodes()
    shunned, _, _ = (nodes.add(CPU=cpus) for cpus in (4, 2, 2))
    placement = place_bundles(nodes.view, cpu_bundles(*sizes), strategy, {}, {shunned})
    assert len(placement) == len(sizes) and (shunned not in placement.values()) == is_avoided


def test_a_lost_bundle_follows_the_strategy_given_the_survivors():
    nodes = Nodes()
    other, home = nodes.add(CPU=4), nodes.add(CPU=4)
    for strategy in STRATEGIES:
        expected = home if "PACK" in strategy else other
        assert place_bundles(nodes.view, {1: need(CPU=1)}, strategy, {0: home}) == {1: expected}


def test_room_that_leases_hold_is_used_only_if_there_is_no_other():
    nodes = Nodes()
    leased, free = nodes.add(CPU=2), nodes.add(CPU=1)
    nodes.book(leased, need(CPU=2))
    assert counts(nodes, cpu_bundles(1), "PACK") == {free: 1}
    assert counts(nodes, cpu_bundles(2), "PACK") == {leased: 1}


def test_a_draining_node_gets_no_bundle():
    nodes = Nodes()
    nodes.report(nodes.add(CPU=1), draining=True)
    assert not can_ever_place(nodes.view, cpu_bundles(1), "PACK", {})


def test_an_unknown_strategy_is_refused():
    with pytest.raises(ValueError, match="'SCATTER'"):
        place_bundles(Nodes().view, cpu_bundles(1), "SCATTER", {})


@pytest.mark.parametrize("strategy", ["PACK", "SPREAD", "STRICT_SPREAD"])
def test_thousands_of_bundles_are_placed(strategy):
    nodes = Nodes()
    ids = [nodes.add(CPU=1) for _ in range(2000)]
    assert counts(nodes, cpu_bundles(*[1] * 2000), strategy) == dict.fromkeys(ids, 1)


@pytest.mark.parametrize(("resource", "count"), [("CPU", 32), ("GPU", 4)])
def test_a_hopeless_search_is_given_up(monkeypatch, resource, count):
    # The sums suffice, but none of the 32 CPUs or GPUs holds three of these.
    nodes = Nodes()
    for _ in range(count):
        nodes.add(**{resource: 32 // count})
    bundles = {index: need(**{resource: 0.34 + index / 1000}) for index in range(65)}
    steps = []
    for owner, name in ((Tally, "add"), (devices, "_search")):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=step: steps.append(1) or real(*args))
    assert place_bundles(nodes.view, bundles, "PACK", {}) is None
    assert len(steps) < 100_000


def brute_force(offers, labels, bundles, strategy, homes):
    """Tries every node, and for a fraction every device, for each bundle in turn."""
    if not bundles:
        return True
    demand, *rest = bundles
    gpu = dict(demand.amounts).get("GPU", 0)
    for node, (amounts, gpus) in offers.items():
        left = {**amounts, **{name: amounts.get(name, 0) - n for name, n in demand.amounts}}
        if (
            min(left.values(), default=0) < 0
            or not matches(demand.selector, labels[node])
            or (strategy == "STRICT_SPREAD" and node in homes)
            or (strategy == "STRICT_PACK" and homes - {node})
        ):
            continue
        if gpu % UNIT:
            options = {(*gpus[:i], room - gpu, *gpus[i + 1 :]) for i, room in enumerate(gpus)}
        else:
            options = {
                tuple(r - UNIT * (i < gpu // UNIT) for i, r in enumerate(sorted(gpus)[::-1]))
            }
        for option in options:
            after = {**offers, node: (left, option)}
            if min(option, default=0) >= 0 and brute_force(
                after, labels, rest, strategy, homes | {node}
            ):
                return True
    return False


def small_case(rng):
    nodes = Nodes()
    with_gpus = rng.random() < 0.5
    for _ in range(rng.randint(1, 4)):
        gpus = rng.randint(1, 2) if with_gpus else 0
        node = nodes.add({"zone": rng.choice("ab")}, CPU=rng.randint(5, 10), GPU=gpus)
        for committed in (False, True):
            if rng.random() < 0.3:
                nodes.book(node, need(CPU=1, GPU=0.2 * with_gpus), committed)

    def bundle():
        selector = rng.choice([{}, {}, {}, {}, {"zone": "a"}, {"zone": "!a"}])
        if with_gpus:
            gpu = rng.choice([0, 0.2, 0.3, 0.4, 0.4, 0.5, 0.6, 1, 2])
            return need(CPU=rng.randint(1, 2), GPU=gpu, selector=selector)
        return need(CPU=rng.randint(2, 6), selector=selector)

    bundles = {index: bundle() for index in range(rng.randint(1, 6))}
    placed = {9: rng.choice(list(nodes.ledgers))} if rng.random() < 0.2 else {}
    return nodes, bundles, placed


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("seed", range(8))
def test_a_group_is_placed_whenever_brute_force_finds_a_way(seed, strategy):
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(150):
        nodes, bundles, placed = small_case(rng)
        views = nodes.view.nodes
        labels = {node: view.info.labels for node, view in views.items()}
        loads = {node: copy.deepcopy(view.load) for node, view in views.items()}
        homes = set(placed.values())
        now, after_leases, ever = (
            brute_force(
                {node: (offer.amounts, tuple(offer.gpus)) for node, offer in offers.items()},
                labels,
                list(bundles.values()),
                strategy,
                homes,
            )
            for offers in (
                {node: load.free for node, load in loads.items()},
                {node: load.uncommitted for node, load in loads.items()},
                {node: view.info.total for node, view in views.items()},
            )
        )
        placement = place_bundles(nodes.view, bundles, strategy, placed)
        assert (placement is not None) == after_leases
        assert can_ever_place(nodes.view, bundles, strategy, placed) == ever
        assert {node: view.load for node, view in views.items()} == loads
        outcomes.add(after_leases)
        if placement is None:
            continue

        assert placement.keys() == bundles.keys()
        assert all(matches(bundles[i].selector, labels[node]) for i, node in placement.items())
        used = set(placement.values()) | homes
        assert strategy != "STRICT_PACK" or len(used) == 1
        assert strategy != "STRICT_SPREAD" or len(used) == len(bundles) + len(placed)
        if now:
            for node, ledger in nodes.ledgers.items():
                share = {index: bundles[index] for index in bundles if placement[index] == node}
                assert ledger.reserve_bundles(b"group", share)
                assert min(ledger.load().free.gpus, default=0) >= 0
    assert outcomes == {True, False}


@pytest.mark.parametrize("strategy", ["PACK", "SPREAD"])
@pytest.mark.parametrize("resource", ["CPU", "GPU"])
def test_nodes_that_were_cut_into_bundles_are_filled_exactly(strategy, resource):
    for seed in range(100):
        rng = random.Random(seed)
        nodes, sizes = Nodes(), []
        for _ in range(3):
            nodes.add(**{resource: 1})
            first, second = sorted(rng.sample(range(1, 100), 2))
            sizes += [first, second - first, 100 - second]
        rng.shuffle(sizes)
        bundles = {index: need(**{resource: size / 100}) for index, size in enumerate(sizes)}
        assert place_bundles(nodes.view, bundles, strategy, {}), seed
