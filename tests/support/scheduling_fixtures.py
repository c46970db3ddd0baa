"""Nodes, demands and views for the tests of the scheduling package."""

import random

from shoal.model.resources import NODE_ID_LABEL, UNIT, Capacity, Demand, NodeInfo, to_amounts
from shoal.model.settings import Settings
from shoal.scheduling.ledger import NodeLedger
from shoal.scheduling.policy import Verdict, choose_node
from shoal.scheduling.view import ClusterView


def need(**options):
    """A demand. Options that are not fields of `Demand` are resources."""
    fields = {name: options.pop(name) for name in Demand.__struct_fields__ if name in options}
    for name in ("selector", "preferred"):
        fields[name] = tuple(sorted(fields.get(name, {}).items()))
    return Demand(to_amounts(options), **fields)


def capacity(**resources):
    return Capacity(dict(to_amounts(resources)), [UNIT] * resources.get("GPU", 0))


class Nodes:
    """Real ledgers, and a view that they report to."""

    def __init__(self, seed=0, **settings):
        self.view = ClusterView(Settings(**settings), random.Random(seed))
        self.ledgers = {}
        self._added = 0

    def add(self, labels=None, **resources):
        self._added += 1
        name = f"n{self._added}"
        node_id = name.encode()
        labels = {NODE_ID_LABEL: node_id.hex(), **(labels or {})}
        info = NodeInfo(node_id, capacity(**resources), labels, name, started_at=self._added)
        self.ledgers[node_id] = NodeLedger(info.total)
        self.view.add_node(info, self.ledgers[node_id].load())
        return node_id

    def remove(self, node_id):
        del self.ledgers[node_id]
        self.view.remove_node(node_id)

    def report(self, node_id, draining=False):
        load = self.ledgers[node_id].load()
        load.draining = draining
        self.view.update(node_id, load)

    def book(self, node_id, demand, committed=False):
        booking = self.ledgers[node_id].book(demand, committed)
        assert booking is not None, f"{node_id} has no room for {demand}"
        self.report(node_id)
        return booking

    def run(self, demand, preferred=None, **options):
        """Chooses a node, which must have room, and books the demand there."""
        choice = choose_node(self.view, demand, preferred, **options)
        assert choice.verdict is Verdict.FREE
        self.book(choice.node_id, demand, options.get("committed", False))
        return choice.node_id
