"""Says why work is not running. Each text follows the work's name: "Task train needs ..."."""

from __future__ import annotations

import json
from collections.abc import Iterable

from shoal.model.ids import NodeId
from shoal.model.resources import (
    GPU,
    UNIT,
    WORK_OPTION_FOR,
    Amounts,
    Capacity,
    Demand,
    Selector,
)
from shoal.scheduling.bundles import can_ever_place, place_bundles
from shoal.scheduling.capacity import add_up, fits, held_by
from shoal.scheduling.labels import matches
from shoal.scheduling.node_view import NodeView
from shoal.scheduling.view import ClusterView

_MAX_LISTED = 3
_OR_ELSE = " As a fallback it "


def short_resources(view: ClusterView, node_id: NodeId, demand: Demand) -> list[str]:
    """The resources of which the node has too little free."""
    node = view.nodes.get(node_id)
    return _short(Capacity() if node is None else node.load.free, demand.amounts)


def describe_shortage(view: ClusterView, demand: Demand) -> str:
    return _OR_ELSE.join(_describe_one(view, each) for each in demand.alternatives())


def _describe_one(view: ClusterView, demand: Demand) -> str:
    needs = f"needs {_show_demand(demand)}"
    if demand.node_id is not None:
        target = view.nodes.get(demand.node_id)
        usable = target is not None and target.can_ever_fit(demand)
        if not demand.soft or (usable and not demand.spill):
            return f"{needs} on one node only: {_state_of(view, demand.node_id, demand)}."
    suited = [node for node in view.nodes.values() if node.can_ever_fit(demand)]
    if not suited:
        fault, remedy = _why_infeasible(view, demand)
        return f"{needs}, but {fault}. {remedy}."
    for node in suited:
        if fits(node.load.free, demand.amounts):
            return f"{needs}, and {_name(node)} has room for it."
    states = [_state_of(view, node.id, demand) for node in suited[:_MAX_LISTED]]
    if len(suited) > _MAX_LISTED:
        states.append(f"{_count(len(suited) - _MAX_LISTED, 'more node')} without room")
    return f"{needs}, but no node has that free: {'; '.join(states)}."


def describe_affinity_fault(view: ClusterView, demand: Demand) -> str:
    """Why work that is tied to a node fails. Unlike the others, this is a whole sentence."""
    assert demand.node_id is not None
    return (
        f"It needs {_show_demand(demand)} and is tied to one node by its scheduling strategy, "
        f"but {_state_of(view, demand.node_id, demand)}."
    )


def why_bundles_do_not_suit(view: ClusterView, demand: Demand, homes: list[NodeId]) -> str:
    """For work in a group whose bundles are on these nodes. Empty if one has the labels."""
    faults = [_why_no_bundle_suits(view, each, homes) for each in demand.alternatives()]
    return _OR_ELSE.join(faults) if all(faults) else ""


def _why_no_bundle_suits(view: ClusterView, demand: Demand, homes: list[NodeId]) -> str:
    nodes = [view.nodes[node_id] for node_id in homes if node_id in view.nodes]
    if len(nodes) < len(homes) or any(matches(demand.selector, n.info.labels) for n in nodes):
        return ""
    needs = f"needs {_show_demand(demand)} in a placement group"
    if not any(matches(demand.selector, node.info.labels) for node in view.nodes.values()):
        fault = _why_no_labels_match(view.nodes.values(), demand.selector)
        return f"{needs}, but {fault}. Change the labels."
    return (
        f"{needs}, but where its bundles are ({_listing([_name(node) for node in nodes])}), "
        f"{_why_no_labels_match(nodes, demand.selector)}. Change the labels, or give them to the "
        "group as bundle_label_selector."
    )


def describe_group_shortage(
    view: ClusterView, bundles: dict[int, Demand], strategy: str, placed: dict[int, NodeId]
) -> str:
    indices_of: dict[Demand, list[int]] = {}
    for index, demand in bundles.items():
        if index not in placed:
            indices_of.setdefault(demand, []).append(index)
    shown = [f"{_show_demand(demand)} x {len(each)}" for demand, each in indices_of.items()]
    needs = f"needs {_listing(shown) or '{}'} ({strategy})"

    for demand, indices in indices_of.items():
        if not view.ranking(demand).ranks:
            fault, _ = _why_infeasible(view, demand)
            return (
                f"{needs}, but no node can ever fit bundle {indices[0]}: {fault}. "
                "Change that bundle, or add a node that fits it."
            )
    kinds = {demand: len(indices) for demand, indices in indices_of.items()}
    if not can_ever_place(view, bundles, strategy, placed):
        fault = _why_group_waits(view, kinds, strategy, placed, ever=True)
        loose = strategy.removeprefix("STRICT_")
        looser = "" if loose == strategy else f", use {loose}"
        return (
            f"{needs}, but these nodes can never fit it: {fault}. Ask for less{looser}, "
            f"or add {'a larger node' if strategy == 'STRICT_PACK' else 'nodes'}."
        )
    if place_bundles(view, bundles, strategy, placed) is not None:
        return f"{needs}, and is being reserved: tasks that hold those resources must end first."
    fault = _why_group_waits(view, kinds, strategy, placed, ever=False)
    return f"{needs}, but {fault}. Actors or other placement groups hold the rest."


def _why_infeasible(view: ClusterView, demand: Demand) -> tuple[str, str]:
    """The fault, and what to do about it."""
    nodes = list(view.nodes.values())
    if not nodes:
        return "the cluster has no nodes", "Add a node"
    if any(node.suits(demand) for node in nodes):
        return "every node that could fit it is draining", "Add a node"
    nodes = [node for node in nodes if matches(demand.selector, node.info.labels)]
    if not nodes:
        fault = _why_no_labels_match(view.nodes.values(), demand.selector)
        return fault, "Change the labels, or add such a node"
    such = "such node" if demand.selector else "node"
    for name, amount in demand.amounts:
        largest = max(held_by(node.info.total, name) for node in nodes)
        if not largest:
            guess = _similar_resource(view, name)
            hint = f" (did you mean {_quote(guess)}?)" if guess else ""
            return (
                f"no {such} has any {_quote(name)}{hint}",
                "Add a node that has it, or do without",
            )
        if largest < amount:
            option = WORK_OPTION_FOR.get(name, f"resources[{_quote(name)}]")
            return (
                f"the largest {such} has {_show_amounts([(name, largest)])}",
                f"Lower {option}, or add a larger node",
            )
    if any(fits(node.info.total, demand.amounts) for node in nodes):
        return "it needs a node with CPUs as well", "Set num_cpus=0, or add a node with CPUs"
    return f"no one {such} has all of that", "Ask for less, or add a node that has it all"


def _why_no_labels_match(nodes: Iterable[NodeView], selector: Selector) -> str:
    all_labels = [node.info.labels for node in nodes]
    for key, condition in selector:
        if not any(matches(((key, condition),), labels) for labels in all_labels):
            values = sorted({_quote(labels[key]) for labels in all_labels if key in labels})
            if not values:
                return f"no node has the label {_quote(key)}"
            return f"no node matches on {_quote(key)} (the nodes have {_listing(values)})"
    return "no one node matches all of those labels"


def _similar_resource(view: ClusterView, name: str) -> str | None:
    from difflib import get_close_matches

    known = {other for node in view.nodes.values() for other in node.info.total.amounts}
    if name in known or name in WORK_OPTION_FOR:
        return None
    by_lower = {other.lower(): other for other in sorted(known)}
    close = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.75)
    return by_lower[close[0]] if close else None


def _why_group_waits(
    view: ClusterView,
    kinds: dict[Demand, int],
    strategy: str,
    placed: dict[int, NodeId],
    ever: bool,
) -> str:
    offers = {
        node: node.info.total if ever else node.load.uncommitted
        for node in view.nodes.values()
        if any(node.can_ever_fit(demand) for demand in kinds)
    }
    left = "" if ever else " left"
    total = add_up(demand.amounts for demand, count in kinds.items() for _ in range(count))
    if strategy == "STRICT_PACK":
        return f"no one node has {_show_amounts(total)}{left}"
    if strategy == "STRICT_SPREAD":
        homes = set(placed.values())
        usable = sum(
            node.id not in homes and any(fits(offer, demand.amounts) for demand in kinds)
            for node, offer in offers.items()
        )
        if usable < sum(kinds.values()):
            return f"each bundle needs its own node, and there is room on {_count(usable, 'node')}"
    for name, amount in total:
        offered = sum(held_by(offer, name) for offer in offers.values())
        if offered < amount:
            return (
                f"that is {_show_amounts([(name, amount)])} in all, and the nodes that "
                f"suit it have {_number(offered)}{left}"
            )
    states = [
        f"{_name(node)} has {_show_offer(offers[node], [name for name, _ in total])}{left}"
        for node in list(offers)[:_MAX_LISTED]
    ]
    if len(offers) > _MAX_LISTED:
        states.append(_count(len(offers) - _MAX_LISTED, "more node"))
    return f"the bundles cannot be divided among the nodes ({'; '.join(states)})"


def _state_of(view: ClusterView, node_id: NodeId, demand: Demand) -> str:
    node = view.nodes.get(node_id)
    if node is None:
        return f"node {node_id.hex()} is dead or was never in this cluster"
    if node.load.draining:
        return f"{_name(node)} is draining"
    labels = node.info.labels
    for key, condition in demand.selector:
        if not matches(((key, condition),), labels):
            if key not in labels:
                return f"{_name(node)} has no label {_quote(key)}"
            return f"{_name(node)} has {_quote(labels[key])} for the label {_quote(key)}"
    total, free = node.info.total, node.load.free
    if short := _short(total, demand.amounts):
        return f"{_name(node)} has only {_show_offer(total, short)} in all"
    if not node.suits(demand):
        return f"{_name(node)} has no CPUs"
    if short := _short(free, demand.amounts):
        return f"{_name(node)} has {_show_offer(free, short)} free of {_show_offer(total, short)}"
    return f"{_name(node)} has room for it"


def _short(capacity: Capacity, amounts: Amounts) -> list[str]:
    return [name for name, amount in amounts if not fits(capacity, ((name, amount),))]


def _name(node: NodeView) -> str:
    return f"node {node.info.name or node.id.hex()}"


def _show_demand(demand: Demand) -> str:
    text = _show_amounts(demand.amounts)
    if demand.selector:
        text += f" with the labels {json.dumps(dict(demand.selector))}"
    return text


def _show_offer(capacity: Capacity, names: list[str]) -> str:
    text = _show_amounts((name, held_by(capacity, name)) for name in names)
    # The sum misleads once several devices are partly used.
    parts = [left for left in capacity.gpus if left]
    if GPU in names and len(parts) > 1 and any(left < UNIT for left in parts):
        text += f" (by device: {', '.join(map(_number, capacity.gpus))})"
    return text


def _show_amounts(amounts: Iterable[tuple[str, int]]) -> str:
    return "{" + ", ".join(f"{_quote(name)}: {_number(amount)}" for name, amount in amounts) + "}"


def _number(amount: int) -> str:
    return str(amount / UNIT if amount % UNIT else amount // UNIT)


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _listing(items: list[str]) -> str:
    more = len(items) - _MAX_LISTED
    return ", ".join(items[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")
