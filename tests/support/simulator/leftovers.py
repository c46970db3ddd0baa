"""What is still held, queued or running. Once user code has let go of all, nothing may be."""

from shoal.wire.messages.head import DEAD
from simulator.network import Link


def leftovers(world, drivers_have_ended):
    """Each is a line of text."""
    for name, table in _tables(world, drivers_have_ended):
        if table:
            yield f"{name}: {world.describe(table)[:600]}"


def _tables(world, drivers_have_ended):
    for client in world.live_clients():
        for name, table in _of_client(client):
            yield f"{client.process.name} {name}", table
    for node in world.live_nodes():
        for name, table in _of_agent(node, drivers_have_ended):
            yield f"{node.info.name} {name}", table
    for name, table in _of_head(world, drivers_have_ended):
        yield f"head {name}", table


def _of_client(client):
    owner, references = client.owner, client.references
    yield "tasks", {task.id: task.state for task in owner.tasks.pending.values()}
    yield "entries", {e.id: (e.count, e.lineage_count) for e in references.entries.values()}
    yield "lent", references.lent
    yield "borrowed", [list(each) for each in references.borrowed.values() if each]
    yield "unanswered borrows", references.unanswered_borrows
    yield "stored", list(owner.copies.stored)
    yield "kept on several nodes", list(owner.redundancy.wishes)
    yield "lineage", list(owner.lineage.tasks) or owner.lineage.size_bytes
    yield "lease requests", list(owner.leasing.requests)
    yield "leases", list(owner.leasing.leases)
    yield "actor channels", list(owner.actors.channels)
    yield "constructor arguments", list(owner.creation.holds)
    yield "revivable actors", list(owner.lineage.revivable)
    yield "unread errors", list(owner.unread.held)
    yield "requests to the head", [request for request, _ in owner.head.unanswered.values()]
    yield from _closed_links(owner)
    yield "roaming links", [link for link in owner.peers.roaming.links if link.closed]
    depended_on, by_agent = owner.peers.roaming.depended_on, client.node.agent.peers.roaming
    yield "will not hear of", [each for each in depended_on if each not in by_agent.depended_on]
    if client.is_worker:
        yield "estates", list(client.heir.estates)
        yield "calls", list(client.inbox.active)
        yield "results held", [list(each) for each in client.answers.held.values() if each]


def _of_agent(node, drivers_have_ended):
    agent, store = node.agent, node.agent.store
    yield "objects", list(store.objects)
    yield "unsealed objects", [each.key for each in store.creations.values()]
    yield "pins", [pull.keys for pull in store.pulls]
    yield "leases", [(lease.id, lease.holder, lease.started) for lease in agent.leases.all]
    yield "lease counts", len(agent.leases.by_class) + len(agent.leases.by_line)
    yield "lease requests", [ask.request for ask in agent.waiting.asks.values()]
    yield "lines", list(agent.waiting.shapes)
    yield "actors", list(agent.hosting.actors)
    yield "bundles", agent.ledger.bundles()
    yield "directory", [list(keys) for keys in agent.directory._owners.values() if keys]
    yield from _closed_links(agent)
    load, total = agent.ledger.load(), node.info.total
    yield "ledger", not (agent.ledger.is_idle() and load.free == load.uncommitted == total) and load
    if drivers_have_ended:
        yield "workers", list(agent.pool.by_id) or len(agent.pool.by_link)
        yield "is still draining", node in node.world.draining
    cluster, nodes = agent.cluster, node.world.head.nodes
    in_view = set(nodes.alive) if cluster.others.is_whole else {node.id}
    yield "is wrong about", sorted(set(cluster.view.nodes) ^ in_view)
    depended_on = {*agent.peers.roaming.depended_on, *cluster.neighbours.takers}
    unheard = [each for each in depended_on if node.id not in nodes.news.dependents.get(each, ())]
    yield "will not hear of", sorted(unheard)


def _of_head(world, drivers_have_ended):
    head = world.head
    yield "actors", {key: row.state for key, row in head.actors.rows.items() if row.state != DEAD}
    yield "recipes", list(head.actors.recipes) + head.journal.keys("class")
    yield "saved states", head.journal.keys("state")
    yield "heirs", list(head.actors.heirs.rows) + head.journal.keys("heir")
    yield "actors to place", [row.spec.id for row in head.actors.queue.waiting()]
    yield "groups", {key: row.state for key, row in head.groups.living.items()}
    live = {node.id for node in world.live_nodes()}
    yield "is wrong about", sorted(live.symmetric_difference(head.nodes.alive))
    yield "has dependents of", [each for each in head.nodes.news.dependents if each not in live]
    loads = {node.id: node.agent.ledger.load().free for node in world.live_nodes()}
    stale = [n for n, view in head.nodes.view.nodes.items() if view.load.free != loads.get(n)]
    yield "has a stale load for", stale
    if drivers_have_ended:
        yield "jobs", head.jobs.running()
    yield from _closed_links(head.actors)
    yield from _closed_links(head.groups)


def _closed_links(whole):
    """Whatever table is still keyed by one, in any of its parts."""
    for part in vars(whole).values():
        if type(part).__module__.startswith("shoal."):
            for name, table in getattr(part, "__dict__", {}).items():
                if isinstance(table, (dict, set)) and type(next(iter(table), None)) is Link:
                    closed = sorted(repr(link) for link in table if link.closed)
                    yield f"{type(part).__name__}.{name}", closed
