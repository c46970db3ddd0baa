import random
from collections import Counter

import pytest

from scheduling_fixtures import capacity, need
from shoal.model.resources import IMPLICIT_PREFIX, UNIT, NodeLoad
from shoal.scheduling.ledger import NodeLedger

GROUP = b"group"


def cpus(ledger):
    """Free and uncommitted."""
    load = ledger.load()
    return load.free.amounts["CPU"] / UNIT, load.uncommitted.amounts["CPU"] / UNIT


def test_a_lease_leaves_the_uncommitted_part_alone_and_an_actor_does_not():
    ledger = NodeLedger(capacity(CPU=4))
    ledger.book(need(CPU=1), False)
    ledger.book(need(CPU=2), True)
    assert cpus(ledger) == (1, 2)
    assert ledger.book(need(CPU=1.0001), False) is None


def test_a_refused_booking_takes_nothing():
    ledger = NodeLedger(capacity(CPU=1))
    assert ledger.book(need(CPU=1, disk=1), False) is None
    assert cpus(ledger) == (1, 1)
    assert ledger.is_idle()


def test_a_fraction_goes_to_the_fullest_gpu_that_fits_it():
    ledger = NodeLedger(capacity(GPU=3))
    devices = [ledger.book(need(GPU=share), True).gpus for share in (0.5, 0.7, 0.3, 0.4)]
    assert devices == [(0,), (1,), (1,), (0,)]
    assert ledger.book(need(GPU=1), True).gpus == (2,)


def test_leftovers_of_two_gpus_do_not_add_up():
    ledger = NodeLedger(capacity(GPU=2))
    assert ledger.book(need(GPU=0.6), True) and ledger.book(need(GPU=0.6), True)
    assert ledger.book(need(GPU=0.6), True) is None


def test_a_reclaimed_cpu_overdraws_and_the_load_stays_at_zero():
    ledger = NodeLedger(capacity(CPU=1, disk=1))
    parent = ledger.book(need(CPU=1), False)
    ledger.lend_cpu(parent)
    ledger.lend_cpu(parent)
    assert cpus(ledger) == (1, 1)
    child = ledger.book(need(CPU=1), False)
    ledger.reclaim_cpu(parent)
    ledger.reclaim_cpu(parent)
    assert cpus(ledger) == (0, 1)
    assert ledger.book(need(disk=1), False)
    ledger.release(child)
    assert ledger.book(need(CPU=1), False) is None
    ledger.release(parent)
    assert cpus(ledger) == (1, 1)


def test_a_released_booking_has_no_further_effect():
    ledger = NodeLedger(capacity(CPU=1))
    booking = ledger.book(need(CPU=1), True)
    ledger.lend_cpu(booking)
    for step in (ledger.release, ledger.release, ledger.reclaim_cpu, ledger.lend_cpu):
        step(booking)
        assert cpus(ledger) == (1, 1)
    assert ledger.is_idle()


def test_a_booking_of_nothing_keeps_the_node_from_being_idle():
    ledger = NodeLedger(capacity(CPU=1))
    ledger.book(need(), True)
    assert not ledger.is_idle()


def test_bundles_are_reserved_all_or_nothing_and_only_once():
    ledger = NodeLedger(capacity(CPU=3))
    assert not ledger.reserve_bundles(GROUP, {0: need(CPU=2), 1: need(CPU=2)})
    assert ledger.bundles() == {}
    assert ledger.reserve_bundles(GROUP, {2: need(CPU=2)})
    assert ledger.reserve_bundles(GROUP, {0: need(CPU=1), 2: need(CPU=2)})
    assert ledger.bundles() == {GROUP: [0, 2]}
    assert cpus(ledger) == (0, 0)


def test_bundles_that_best_fit_alone_cannot_pack_are_reserved():
    shares = [0.5, 0.4, 0.4, 0.3, 0.2, 0.2]
    ledger = NodeLedger(capacity(GPU=2))
    assert ledger.reserve_bundles(GROUP, {i: need(GPU=share) for i, share in enumerate(shares)})
    assert ledger.load().free.gpus == [0, 0]


def test_work_in_a_group_gets_only_its_bundle_s_devices():
    ledger = NodeLedger(capacity(CPU=4, GPU=4))
    ledger.reserve_bundles(GROUP, {0: need(GPU=1), 1: need(GPU=2)})
    second = need(GPU=0.6, group_id=GROUP, bundle_index=1)
    assert [ledger.book(second, False).gpus for _ in range(2)] == [(1,), (2,)]
    assert ledger.book(second, False) is None
    assert ledger.fits_bundles(second)
    anywhere = ledger.book(need(GPU=0.6, group_id=GROUP), False)
    assert (anywhere.bundle_index, anywhere.gpus) == (0, (0,))


@pytest.mark.parametrize(
    "demand",
    [
        need(CPU=2, group_id=GROUP),
        need(CPU=1, group_id=GROUP, bundle_index=2),
        need(group_id=b"other"),
    ],
)
def test_work_that_no_bundle_here_fits_is_refused(demand):
    ledger = NodeLedger(capacity(CPU=8))
    ledger.reserve_bundles(GROUP, {0: need(CPU=1), 1: need(CPU=1)})
    assert not ledger.fits_bundles(demand)
    assert ledger.book(demand, False) is None


def test_a_released_bundle_s_booked_part_returns_only_with_its_booking():
    ledger = NodeLedger(capacity(CPU=4))
    ledger.reserve_bundles(GROUP, {0: need(CPU=3), 1: need(CPU=1)})
    actor = ledger.book(need(CPU=1, group_id=GROUP, bundle_index=0), True)
    ledger.release_bundles(GROUP, [0])
    assert ledger.bundles() == {GROUP: [1]}
    assert cpus(ledger) == (2, 2)
    ledger.release(actor)
    assert cpus(ledger) == (3, 3)


def test_a_load_is_a_copy():
    ledger = NodeLedger(capacity(CPU=1, GPU=1))
    load = ledger.load()
    ledger.book(need(CPU=1, GPU=1), True)
    assert load == NodeLoad(capacity(CPU=1, GPU=1), capacity(CPU=1, GPU=1))


@pytest.mark.parametrize("lending", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_overbooked_and_everything_comes_back(seed, lending):
    rng = random.Random(seed)
    total = capacity(CPU=8, GPU=4, disk=3)
    ledger = NodeLedger(total)
    groups = [b"a", b"b", b"c"]
    bookings = []
    reserved = {}  # (group, index): the bundle's demand, and the bookings inside it

    def some_demand(**fields):
        gpu = rng.choice([0, 0, 0.1, 0.25, 0.5, 0.6, 1, 2])
        return need(CPU=rng.choice([0, 0.5, 1, 2]), GPU=gpu, disk=rng.choice([0, 0, 1]), **fields)

    def sum_of(demands):
        return sum((Counter(dict(demand.amounts)) for demand in demands), Counter())

    def release(booking):
        bookings.remove(booking)
        ledger.release(booking)

    for _ in range(300):
        step, group = rng.random(), rng.choice(groups)
        if step < 0.45:
            inside = {"group_id": group, "bundle_index": rng.randint(-1, 2)}
            booking = ledger.book(some_demand(**rng.choice([{}, inside])), rng.random() < 0.5)
            if booking:
                bookings.append(booking)
                if booking.demand.group_id:
                    reserved[group, booking.bundle_index][1].append(booking)
        elif step < 0.55:
            bundles = {index: some_demand() for index in rng.sample(range(3), rng.randint(1, 2))}
            if ledger.reserve_bundles(group, bundles):
                for index, demand in bundles.items():
                    reserved.setdefault((group, index), (demand, []))
        elif step < 0.6:
            indices = rng.choice([None, [0], [1, 2]])
            ledger.release_bundles(group, indices)
            for index in indices or range(3):
                reserved.pop((group, index), None)
        elif bookings and step < 0.85:
            release(rng.choice(bookings))
        elif bookings and lending:
            rng.choice([ledger.lend_cpu, ledger.reclaim_cpu])(rng.choice(bookings))

        on_device = Counter()
        for booking in bookings:
            gpu = dict(booking.demand.amounts).get("GPU", 0)
            assert len(set(booking.gpus)) == -(-gpu // UNIT)
            on_device.update(dict.fromkeys(booking.gpus, min(gpu, UNIT)))
        assert all(used <= UNIT for used in on_device.values())

        names = ["GPU", "disk"] if lending else ["CPU", "GPU", "disk"]
        outside = list(bookings)
        for bundle, members in reserved.values():
            members[:] = [booking for booking in members if booking in bookings]
            used = sum_of(booking.demand for booking in members)
            assert all(used[name] <= sum_of([bundle])[name] for name in names)
            outside = [booking for booking in outside if booking not in members]
        in_bundles = sum_of(bundle for bundle, _ in reserved.values())
        taken = in_bundles + sum_of(booking.demand for booking in outside)
        committed = in_bundles + sum_of(booking.demand for booking in outside if booking.committed)
        load = ledger.load()
        for name in names:
            assert load.free.amounts[name] == total.amounts[name] - taken[name] >= 0
            assert load.uncommitted.amounts[name] == total.amounts[name] - committed[name]
        assert 0 <= load.free.amounts["CPU"] <= load.uncommitted.amounts["CPU"] <= 8 * UNIT
        assert min(load.free.gpus) >= 0 and sum(load.free.gpus) == load.free.amounts["GPU"]

    for group in groups:
        ledger.release_bundles(group)
    while bookings:
        release(rng.choice(bookings))
    assert ledger.load() == NodeLoad(total, total)
    assert ledger.is_idle()


@pytest.mark.parametrize("shares", [1, 3, 6, 7])
def test_every_node_has_one_of_an_implicit_resource_and_lists_it_only_in_use(shares):
    ledger, share = NodeLedger(capacity(CPU=1)), need(**{f"{IMPLICIT_PREFIX}app": 1 / shares})
    bookings = [ledger.book(share, True) for _ in range(shares)]
    assert all(bookings)
    assert ledger.book(share, True) is None
    assert ledger.book(need(**{f"{IMPLICIT_PREFIX}other": 1.5}), True) is None
    for booking in bookings:
        ledger.release(booking)
    assert ledger.load() == NodeLoad(capacity(CPU=1), capacity(CPU=1))
