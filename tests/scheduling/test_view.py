from scheduling_fixtures import Nodes, need
from shoal.model.resources import UNIT


def test_debits_last_until_a_report_or_a_restore_and_leave_the_report_alone():
    nodes = Nodes()
    node, view = nodes.add(CPU=1), nodes.view
    report = view.nodes[node].load
    for forget in (view.restore, nodes.report):
        view.debit(node, need(CPU=1))
        assert not view.fits_now(node, need(CPU=1))
        assert view.can_ever_fit(node, need(CPU=1))
        assert report.free.amounts == {"CPU": UNIT}
        forget(node)
        assert view.fits_now(node, need(CPU=1))


def test_debits_are_per_device():
    nodes = Nodes()
    node = nodes.add(GPU=2)
    nodes.view.debit(node, need(GPU=0.6))
    nodes.view.debit(node, need(GPU=0.6))
    assert not nodes.view.fits_now(node, need(GPU=0.6))
    assert nodes.view.fits_now(node, need(GPU=0.4))


def test_an_actor_sent_to_a_busy_node_is_debited_on_a_device_that_a_lease_holds():
    nodes = Nodes()
    node = nodes.add(CPU=1, GPU=2)
    nodes.book(node, need(GPU=1), committed=True)
    nodes.book(node, need(CPU=1, GPU=0.7))
    nodes.view.debit(node, need(CPU=1, GPU=0.5), committed=True)
    load = nodes.view.nodes[node].load
    assert (load.free.amounts, load.free.gpus) == ({"CPU": 0, "GPU": 0}, [0, 0])
    assert (load.uncommitted.amounts["CPU"], load.uncommitted.gpus) == (0, [0, UNIT // 2])


def test_debited_bundles_leave_what_the_ledger_leaves():
    nodes = Nodes()
    node = nodes.add(CPU=8, GPU=3)
    bundles = {i: need(CPU=1, GPU=share) for i, share in enumerate([0.3, 0.3, 0.6, 0.6, 1])}
    nodes.view.debit_bundles(node, bundles.values())
    assert nodes.ledgers[node].reserve_bundles(b"group", bundles)
    assert nodes.view.nodes[node].load == nodes.ledgers[node].load()


def test_a_draining_node_offers_nothing():
    nodes = Nodes()
    draining = nodes.add(CPU=2)
    nodes.report(draining, draining=True)
    assert not nodes.view.can_ever_fit(draining, need())
    assert not nodes.view.fits_now(draining, need())


def test_late_news_of_a_removed_node_is_ignored():
    nodes = Nodes()
    node, view = nodes.add(CPU=1), nodes.view
    load = view.nodes[node].load
    view.remove_node(node)
    view.remove_node(node)
    view.update(node, load)
    view.debit(node, need(CPU=1))
    view.restore(node)
    assert view.nodes == {}
    assert not view.fits_now(node, need())
