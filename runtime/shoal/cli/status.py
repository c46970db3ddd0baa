"""`shoal status`"""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from shoal.cli.arguments import address_option, json_option
from shoal.cli.tables import echo_json
from shoal.model.ids import ip_of
from shoal.model.resources import MEMORY, OBJECT_STORE_MEMORY, to_floats
from shoal.model.settings import GIB
from shoal.model.short_ids import DIGITS
from shoal.util.plain_text import printable, table
from shoal.util.state.client import StateClient
from shoal.wire.messages.head import ClusterState, GetCluster, NodeRow


@click.command("status")
@address_option
@json_option
def command(address: str | None, as_json: bool) -> None:
    """Show the nodes, what is in use, and what is waiting."""
    status = summarize(StateClient.find(address).source().ask(GetCluster(), ClusterState))
    if as_json:
        echo_json(status)
    else:
        click.echo(_as_text(status))


def summarize(cluster: ClusterState) -> dict[str, Any]:
    total: Counter[str] = Counter()
    used: Counter[str] = Counter()
    waiting: Counter[Any] = Counter()
    for row in [row for row in cluster.nodes if row.alive]:
        total.update(row.info.total.amounts)
        used.update(_used(row))
    for pending in [
        *cluster.pending_actors,
        *(p for n in cluster.nodes for p in n.activity.pending),
    ]:
        waiting[pending.demand.amounts, pending.demand.selector] += pending.count
    groups = Counter(
        (row.spec.strategy, tuple(bundle.amounts for bundle in row.spec.bundles))
        for row in cluster.pending_groups
    )
    return {
        "nodes": [_node(row) for row in cluster.nodes],
        "total": to_floats(sorted(total.items())),
        "used": to_floats((name, used[name]) for name in sorted(total)),
        "pending": [
            {"resources": to_floats(amounts), "label_selector": dict(selector), "count": count}
            for (amounts, selector), count in waiting.items()
        ],
        "pending_groups": [
            {"bundles": [to_floats(each) for each in bundles], "strategy": strategy, "count": count}
            for (strategy, bundles), count in groups.items()
        ],
        "requested": [to_floats(bundle.amounts) for bundle in cluster.requested],
    }


def _used(row: NodeRow) -> dict[str, int]:
    free = row.load.free.amounts
    return {name: amount - free.get(name, 0) for name, amount in row.info.total.amounts.items()}


def _node(row: NodeRow) -> dict[str, Any]:
    return {
        "node_id": row.info.id.hex(),
        "name": row.info.name,
        "ip": ip_of(row.info.id),
        "is_head": row.info.is_head,
        "state": ("draining" if row.load.draining else "alive") if row.alive else "dead",
        "death_reason": row.death_reason,
        "total": to_floats(row.info.total.amounts.items()),
        "used": to_floats(_used(row).items()),
    }


def _share(name: str, used: dict[str, float], total: dict[str, float]) -> str:
    if name in (MEMORY, OBJECT_STORE_MEMORY):
        return f"{used[name] / GIB:.2f}/{total[name] / GIB:.2f} GiB {name}"
    return f"{used[name]}/{total[name]} {name}"


def _node_cells(node: dict[str, Any]) -> list[str]:
    shares = [_share(n, node["used"], node["total"]) for n in ("CPU", "GPU") if n in node["total"]]
    name = (node["name"] or node["ip"]) + " (head)" * node["is_head"]
    return [
        node["node_id"][:DIGITS],
        name,
        node["state"],
        node["death_reason"] or ", ".join(shares),
    ]


def _as_text(status: dict[str, Any]) -> str:
    lines = ["Nodes", *(f" {line}" for line in table(list(map(_node_cells, status["nodes"]))))]
    lines += ["", "Booked"]
    names = [name for name in status["total"] if not name.startswith("node:")]
    lines += [f" {_share(name, status['used'], status['total'])}" for name in names]
    lines += ["", "Pending demand"]
    for each in status["pending"]:
        labels = f" on nodes with {each['label_selector']}" if each["label_selector"] else ""
        lines.append(f" {each['resources']}: {each['count']} tasks or actors{labels}")
    for each in status["pending_groups"]:
        lines.append(f" {each['bundles']} ({each['strategy']}): {each['count']} placement groups")
    for text, count in Counter(map(str, status["requested"])).items():
        lines.append(f" {text}: {count} from request_resources")
    if lines[-1] == "Pending demand":
        lines.append(" none")
    return "\n".join(printable(line.rstrip()) for line in lines)
