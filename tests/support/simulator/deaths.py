"""An end that is not by plan excuses errors, so it needs a cause itself, and must be noticed."""

from functools import partial

from shoal.model import ids
from shoal.wire.messages.head import DEAD
from simulator.process import EPOCH_S

_CAUSES = (
    "killed", "lost node", "deadline", "reset", "forced cancel", "actor killed", "group removed"
)  # fmt: skip
_PROMPT_S = 5.0


def check_cause(world, worker):
    """Of one that has not ended by plan."""
    job_lives = world.clients[worker.job.id].process.alive
    if job_lives and worker.has_worked and not worker.is_hurried:
        world.oracle.require(
            any(world.oracle.happened[cause] for cause in _CAUSES),
            f"{worker.process.name} did not end by plan, though nothing had failed",
        )


def expect_notice(world, client):
    """Of each owner that has died with this process, unless something holds the news up."""
    since = world.clock.now
    for owner_id in [owner.id for owner in client.owners()]:
        links = [
            (each, link)
            for each in world.live_clients()
            for owner in each.owners()
            if (link := owner.peers.to_owners.get(owner_id))
        ]
        world.clock.after(_PROMPT_S, partial(_check_notice, world, owner_id, links, since))


def _check_notice(world, owner_id, links, since):
    if world.delayed_until >= since or any(
        owner.id == owner_id for client in world.live_clients() for owner in client.owners()
    ):
        return
    require, name = world.oracle.require, world.name_of(owner_id)
    world.oracle.seen["noticed death"] += bool(links)
    for client, link in links:
        is_late = client.process.alive and not link.closed
        require(not is_late, f"{client.process.name} has not noticed that {name} died")
    for row in world.head.actors.living():
        is_orphan = ids.owner_of(row.spec.id) == owner_id and not row.spec.detached
        is_late = is_orphan and row.state != DEAD and row.created_at - EPOCH_S < since
        require(not is_late, f"{world.name_of(row.spec.id)} has outlived {name}, which died")
