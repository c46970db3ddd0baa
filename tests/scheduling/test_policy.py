import random
from collections import Counter

import pytest

from scheduling_fixtures import Nodes, need
from shoal.model.resources import NODE_ID_LABEL
from shoal.scheduling.capacity import fits
from shoal.scheduling.node_view import NodeView
from shoal.scheduling.policy import Choice, Verdict, choose_node

ONE_CPU = need(CPU=1)


def cluster(count, **resources):
    nodes = Nodes()
    return nodes, [nodes.add(**resources) for _ in range(count)]


def test_work_packs_to_the_threshold_here_then_on_the_oldest_nodes_and_then_evens_out():
    nodes, (a, b, c) = cluster(3, CPU=4)
    chosen = [nodes.run(ONE_CPU, b) for _ in range(12)]
    assert chosen[:7] == [b, b, a, a, c, c, b]
    assert set(chosen[7:9]) == {a, c}
    assert choose_node(nodes.view, ONE_CPU, b) == Choice(b, Verdict.BUSY)


def test_memory_in_use_counts_towards_the_threshold():
    nodes, (a, b) = cluster(2, CPU=4, memory=4)
    nodes.book(a, need(memory=2))
    assert nodes.run(ONE_CPU, a) == b


def test_equally_used_nodes_are_chosen_at_random():
    nodes = Nodes(scheduler_spread_threshold=0)
    ids = {nodes.add(CPU=4) for _ in range(3)}
    assert {choose_node(nodes.view, ONE_CPU, None).node_id for _ in range(50)} == ids


def test_a_sticky_request_stays_for_as_long_as_there_is_room():
    nodes = Nodes()
    other, here = nodes.add(CPU=4), nodes.add(CPU=3, GPU=1)
    assert [nodes.run(ONE_CPU, here, sticky=True) for _ in range(4)] == [here] * 3 + [other]


@pytest.mark.parametrize("setting", [True, False])
def test_cpu_work_stays_off_gpu_nodes_while_others_have_room(setting):
    nodes = Nodes(scheduler_avoid_gpu_nodes=setting)
    gpu, cpu = nodes.add(CPU=8, GPU=1), nodes.add(CPU=2)
    expected = [cpu, cpu, gpu] if setting else [gpu] * 3
    assert [nodes.run(ONE_CPU, gpu) for _ in range(3)] == expected


def test_ten_actors_of_six_tenths_of_a_gpu_fit_two_nodes_of_eight_before_any_reports():
    nodes, _ = cluster(2, CPU=64, GPU=8)
    demand = need(GPU=0.6)
    for _ in range(10):
        choice = choose_node(nodes.view, demand, None, committed=True)
        nodes.view.debit(choice.node_id, demand, committed=True)
        assert nodes.ledgers[choice.node_id].book(demand, True)


def test_spread_takes_turns_among_nodes_with_room():
    nodes, ids = cluster(4, CPU=4)
    nodes.book(ids[2], need(CPU=4))
    chosen = [nodes.run(need(CPU=1, spread=True), ids[0]) for _ in range(9)]
    assert set(chosen[:3]) == {ids[0], ids[1], ids[3]}
    assert chosen == chosen[:3] * 3


def test_two_spread_demands_that_alternate_each_reach_every_node():
    nodes, ids = cluster(2, CPU=8)
    chosen = [nodes.run(need(CPU=cpus, spread=True)) for cpus in (1, 2, 1, 2)]
    assert set(chosen[0::2]) == set(chosen[1::2]) == set(chosen[:2]) == set(ids)


def test_actors_that_book_nothing_are_spread_over_nodes_with_cpus():
    nodes = Nodes()
    head, a, b = nodes.add(), nodes.add(CPU=2), nodes.add(CPU=2)
    chosen = [nodes.run(need(needs_cpu_node=True), head, committed=True) for _ in range(6)]
    assert Counter(chosen) == {a: 3, b: 3}


@pytest.mark.parametrize("count", [1, 2])
def test_an_actor_waits_for_leases_and_never_for_other_actors(count):
    nodes, ids = cluster(count, CPU=1)
    for node in ids[:-1]:
        nodes.book(node, ONE_CPU, committed=True)
    nodes.book(ids[-1], ONE_CPU)
    assert choose_node(nodes.view, ONE_CPU, ids[0], committed=True) == Choice(ids[-1], Verdict.BUSY)
    nodes.view.debit(ids[-1], ONE_CPU, committed=True)
    assert choose_node(nodes.view, ONE_CPU, ids[0], committed=True) == Choice(None, Verdict.BUSY)


def test_infeasible_work_is_placed_once_a_node_fits_it():
    nodes, (a, _) = cluster(2, CPU=1)
    assert choose_node(nodes.view, need(CPU=2), a) == Choice(None, Verdict.INFEASIBLE)
    large = nodes.add(CPU=2)
    assert nodes.run(need(CPU=2), a) == large
    assert choose_node(nodes.view, need(CPU=2), a) == Choice(large, Verdict.BUSY)


def test_a_selector_excludes_and_preferred_labels_do_not():
    nodes = Nodes()
    a, b = nodes.add({"zone": "a"}, CPU=4), nodes.add({"zone": "b"}, CPU=1)
    assert [nodes.run(need(CPU=1, preferred={"zone": "b"}), a) for _ in range(2)] == [b, a]
    assert choose_node(nodes.view, need(CPU=1, selector={"zone": "b"}), a) == Choice(
        b, Verdict.BUSY
    )


@pytest.mark.parametrize(
    ("fault", "reason"), [("dead", "is dead"), ("draining", "is draining"), ("small", "has only")]
)
def test_hard_affinity_fails_where_soft_affinity_goes_elsewhere(fault, reason):
    nodes = Nodes()
    other, target = nodes.add(CPU=2), nodes.add(CPU=1 if fault == "small" else 2)
    if fault == "dead":
        nodes.remove(target)
    elif fault == "draining":
        nodes.report(target, draining=True)
    choice = choose_node(nodes.view, need(CPU=2, node_id=target), other)
    assert choice.verdict is Verdict.UNSCHEDULABLE
    assert reason in choice.reason
    assert nodes.run(need(CPU=2, node_id=target, soft=True)) == other


def test_affinity_to_a_busy_node_waits_spills_or_fails_as_asked():
    nodes, (other, target) = cluster(2, CPU=1)

    def choose(**fields):
        return choose_node(nodes.view, need(CPU=1, node_id=target, **fields), other)

    assert (
        choose(soft=True, spill=True) == choose(fail_if_busy=True) == Choice(target, Verdict.FREE)
    )
    nodes.book(target, ONE_CPU)
    assert choose() == choose(soft=True) == Choice(target, Verdict.BUSY)
    assert choose(soft=True, spill=True) == Choice(other, Verdict.FREE)
    assert choose(fail_if_busy=True).verdict is Verdict.UNSCHEDULABLE


def test_spilled_work_is_not_sent_back_on_a_stale_view():
    nodes, (here, target) = cluster(2, CPU=1)
    assert nodes.run(need(CPU=1, node_id=target, soft=True, spill=True), here, sticky=True) == here


def test_a_decision_looks_only_at_the_nodes_that_changed(monkeypatch):
    nodes, ids = cluster(500, CPU=2)
    nodes.run(ONE_CPU)
    looked_at = []
    for method in ("suits", "room_for"):
        original = getattr(NodeView, method)
        monkeypatch.setattr(
            NodeView, method, lambda *args, real=original: looked_at.append(args) or real(*args)
        )
    for number, node in enumerate(ids[:50]):
        nodes.run(need(CPU=1 - number / 1000), ids[0])
        assert nodes.run(need(selector={NODE_ID_LABEL: node.hex()})) == node
    assert 100 <= len(looked_at) < 500


@pytest.mark.parametrize("seed", range(30))
def test_every_choice_agrees_with_a_scan_of_all_nodes(seed, monkeypatch):
    monkeypatch.setattr("shoal.scheduling.view._MAX_RANKINGS", 6)
    rng = random.Random(seed)
    nodes = Nodes(seed, scheduler_spread_threshold=rng.choice([0, 0.5, 1]))
    view, bookings = nodes.view, []
    demands = [
        need(
            CPU=rng.choice([0, 1, 1, 3]),
            GPU=rng.choice([0, 0, 0.6, 2]),
            spread=rng.random() < 0.3,
            selector=rng.choice([{}, {}, {"zone": "!a"}]),
        )
        for _ in range(8)
    ]

    def merit(node_id, demand):
        node = view.nodes[node_id]
        wastes_gpus = bool(node.info.total.gpus) and "GPU" not in dict(demand.amounts)
        return wastes_gpus, max(node.use(), view.settings.scheduler_spread_threshold)

    for _ in range(400):
        step, ids = rng.random(), list(view.nodes)
        if not ids or step < 0.04:
            nodes.add({"zone": rng.choice("ab")}, CPU=rng.randint(0, 4), GPU=rng.choice([0, 2]))
            continue
        if step < 0.06:
            nodes.remove(rng.choice(ids))
        elif step < 0.12:
            nodes.report(rng.choice(ids), draining=rng.random() < 0.3)
        elif step < 0.4 and bookings:
            node_id, booking = bookings.pop(rng.randrange(len(bookings)))
            if node_id in nodes.ledgers:
                nodes.ledgers[node_id].release(booking)
                nodes.report(node_id)

        demand, preferred = rng.choice(demands), rng.choice([None, *ids])
        committed, sticky = rng.random() < 0.3, rng.random() < 0.2
        avoid = {node_id for node_id in ids if rng.random() < 0.2}
        feasible = {node_id for node_id in ids if view.can_ever_fit(node_id, demand)}
        free = {node_id for node_id in feasible if view.fits_now(node_id, demand)}
        later = {n for n in feasible if fits(view.nodes[n].load.uncommitted, demand.amounts)}
        right = free or (later if committed else feasible)
        right = (right - avoid) or right or {None}

        choice = choose_node(
            view, demand, preferred, sticky=sticky, committed=committed, avoid=avoid
        )
        assert choice.node_id in right
        if not free:
            assert choice.verdict is (Verdict.BUSY if feasible else Verdict.INFEASIBLE)
            assert committed or preferred not in right or choice.node_id == preferred
            continue
        assert choice.verdict is Verdict.FREE
        assert not (sticky and preferred in right - avoid) or choice.node_id == preferred
        if right - avoid and not (sticky or demand.spread or (committed and not demand.amounts)):
            assert merit(choice.node_id, demand) == min(merit(node, demand) for node in right)
        view.debit(choice.node_id, demand, committed)
        booking = nodes.ledgers[choice.node_id].book(demand, committed)
        assert booking is not None
        assert view.nodes[choice.node_id].load == nodes.ledgers[choice.node_id].load()
        bookings.append((choice.node_id, booking))
