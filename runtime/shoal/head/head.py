"""Wires the parts of the head together, and hands them their events."""

from __future__ import annotations

from random import Random
from typing import Any

from shoal.head.actor_placement import ActorPlacement
from shoal.head.actors import Actors
from shoal.head.answers import answers
from shoal.head.demand import as_demand, moving_actors
from shoal.head.events import EventLog
from shoal.head.explanations import Explanations
from shoal.head.group_sizes import GroupSizes
from shoal.head.groups import Groups
from shoal.head.held_by_absent import HeldByAbsent
from shoal.head.infeasible import InfeasibleWork
from shoal.head.job_ends import JobEnds
from shoal.head.jobs import Jobs
from shoal.head.journal import Journal, Storage
from shoal.head.key_values import KeyValues
from shoal.head.last_logs import LastLogs
from shoal.head.nodes import Nodes
from shoal.head.off_head import OffHead
from shoal.head.package_storage import PackageStorage
from shoal.head.packages import Packages, Users
from shoal.head.sessions import Sessions
from shoal.head.stalls import Stalls
from shoal.head.surveys import Surveys
from shoal.model.ids import NodeId, ObjectId, ProcessId, node_of, owner_of
from shoal.model.resources import Demand, NodeLoad
from shoal.model.settings import Settings
from shoal.model.specs import ActorSpec, JobSpec
from shoal.wire.host import Host, Link
from shoal.wire.messages import head as api
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.leases import Cause
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.routing import deliver, handles, routes

_UNHEARD = JobOutcome("The driver ended while the head was away, and how is not known.")
_LOST_ON_THE_WAY = JobOutcome("The client's session was lost as it moved to another node.")


class Head:
    def __init__(self, host: Host, storage: Storage, settings: Settings, rng: Random) -> None:
        self.host = host
        self.journal = journal = Journal(storage, host.call_soon)
        if (cluster_id := journal.load("cluster", str).get(b"id")) is None:
            journal.put("cluster", b"id", cluster_id := f"{rng.getrandbits(64):016x}")
        self.identity = api.Identity(cluster_id, settings)
        self.event_log = event_log = EventLog(host, journal)
        self.nodes = nodes = Nodes(host, journal, event_log, self.identity, self, rng)
        self.jobs = jobs = Jobs(host, journal)
        self.groups = groups = Groups(host, journal, nodes)
        self.actors = actors = Actors(host, journal, event_log, nodes, self._on_actor_queued)
        self._off_head = off_head = OffHead(host, journal, nodes, self._on_actor_queued)
        self.placement = ActorPlacement(host, nodes, actors, groups, off_head, self._outlives_head)
        self._last_logs = last_logs = LastLogs(journal, nodes)
        self.surveys = surveys = Surveys(
            host, nodes, jobs, actors, groups, last_logs, settings.task_history_size
        )
        explanations = Explanations(nodes, actors, groups, off_head)
        timeout_s = settings.infeasible_timeout_ms / 1000
        infeasible = InfeasibleWork(host, nodes, actors, groups, explanations, timeout_s)
        Stalls(host, nodes, actors.queue, groups, explanations, event_log)
        self.sessions = sessions = Sessions(host, journal, nodes, jobs, actors.heirs, rng)
        sessions.absent.on_tick = HeldByAbsent(
            sessions.absent.absences, nodes, jobs, actors, groups, explanations
        ).on_tick
        self._job_ends = JobEnds(actors)
        values = KeyValues(journal)
        self.packages = Packages(host, journal, PackageStorage(values), self._package_users)
        journal.make_room = self.packages.make_room
        self.routes = routes(
            self, nodes, jobs, groups, actors, self.placement, off_head, self._job_ends, sessions,
            values, self.packages, explanations, infeasible, surveys, surveys.gatherer, event_log,
            actors.heirs, sessions.places, GroupSizes(journal, event_log), last_logs, nodes.news,
        )  # fmt: skip
        self._requested: list[Demand] = journal.load("requested", list[Demand]).get(b"", [])
        actors.on_dead, actors.on_forgotten = self._on_actor_dead, surveys.on_actor_forgotten
        actors.job_goes_on = self._job_goes_on
        actors.heirs.on_let_go = self._on_owner_let_go
        groups.on_change, groups.is_orphan = self._on_group_changed, self._is_orphan
        groups.outlives_head = self._group_outlives_head
        for row in actors.living():
            if row.state != api.DEPENDENCIES_UNREADY and row.node_id is None:
                actors.queue.add(row)

    # Receiver

    def on_messages(self, link: Link, messages: list[Any]) -> None:
        deliver(self.routes, link, messages)

    def on_closed(self, link: Link, _reason: str) -> None:
        self.actors.watchers.on_closed(link)
        self.actors.check_owner(link.peer)
        self.groups.watchers.on_closed(link)
        self.nodes.on_link_closed(link)

    # Requests

    @answers(api.GetIdentity)
    def on_get_identity(self, _link: Link, _request: api.GetIdentity) -> api.Identity:
        return self.identity

    @answers(api.GetCluster)
    def on_get_cluster(self, _link: Link, _request: api.GetCluster) -> api.ClusterState:
        return api.ClusterState(
            self.nodes.rows(),
            as_demand(self.actors.queue.waiting(), self._off_head.narrowed),
            list(self.groups.pending.values()),
            self._requested,
            as_demand(moving_actors(self.actors, self.nodes), self._off_head.narrowed),
        )

    @answers(api.ListLiveFamilies)
    def on_list_live_families(self, _link: Link, _request: api.ListLiveFamilies) -> list[ProcessId]:
        jobs = [self.jobs.rows[job_id].spec for job_id in self.jobs.running()]
        jobs += [recipe.job for recipe in self.actors.recipes.values()]
        return list({job.family_id for job in jobs})

    @answers(api.RequestResources)
    def on_request_resources(self, _link: Link, request: api.RequestResources) -> None:
        self._requested = request.bundles
        self.journal.put("requested", b"", request.bundles)

    def _package_users(self) -> Users:
        actors = [row.spec for row in self.actors.living()]
        jobs = [*self.jobs.running(), *(spec.job_id for spec in actors)]
        return Users({job.hex() for job in jobs}, {spec.scope.runtime_env for spec in actors})

    # Nodes

    def ended_jobs(self) -> list[ProcessId]:
        return list(self.jobs.just_ended)

    def on_node_registered(self, node: wire.RegisterNode) -> None:
        for job in node.jobs:
            self.jobs.start(job)
        self.groups.reconcile(node)
        self.actors.reconcile(node)
        self._job_ends.answer()
        self.surveys.keep_only(node.info.id, node.processes)
        for job_id in self._jobs_on(node.info.id):
            # For one that has moved here, `heirs` asks the node.
            if job_id not in node.processes and job_id not in self.actors.heirs.rows:
                self._end_job(job_id, node.outcomes.get(job_id, _UNHEARD))
        if node.load.draining:
            self._on_node_draining(node.info.id)
        self.sessions.on_node_registered(node.info.id)
        self.placement.place_soon()

    def on_node_unlinked(self, node_id: NodeId) -> None:
        self.actors.queue.asked.pop(node_id, None)
        self.groups.abort_rounds_on(node_id)

    def on_node_died(self, node_id: NodeId, reason: str) -> None:
        lost_jobs = self._jobs_on(node_id)
        self.groups.on_node_leaving(node_id, dead=True)
        self.actors.on_node_died(node_id, reason)
        self._job_ends.answer()
        self.surveys.keep_only(node_id, [])
        self._last_logs.on_node_died(node_id)
        for job_id in lost_jobs:
            if job_id not in self.actors.heirs.rows:  # else it is back with its giver
                self._end_job(job_id, JobOutcome(f"The driver was lost with its node: {reason}."))
        self._remove_orphans()
        self.placement.place_soon()

    def _jobs_on(self, node_id: NodeId) -> list[ProcessId]:
        process_of = self.actors.heirs.process_of
        return [each for each in self.jobs.running() if node_of(process_of(each)) == node_id]

    def on_load(self, node_id: NodeId, before: NodeLoad, load: NodeLoad) -> None:
        if load.draining and not before.draining:
            self._on_node_draining(node_id)
        self.placement.on_load(node_id)
        self.groups.on_load(node_id, room_changed=before.uncommitted != load.uncommitted)

    def _on_node_draining(self, node_id: NodeId) -> None:
        self.groups.on_node_leaving(node_id, dead=False)
        self.actors.on_node_draining(node_id)
        self.sessions.places.review()

    # What ends with what

    @handles(wire.ProcessGone)
    def on_process_gone(self, _link: Link, message: wire.ProcessGone) -> None:
        owners = self.actors.heirs.owners_in(message.process_id)
        self.actors.on_process_gone(message.process_id)
        self._job_ends.answer()
        if message.outcome is not None:
            self.jobs.record_late(message.process_id, message.outcome)
        for job_id in filter(self.jobs.is_running, owners):
            if job_id not in self.actors.heirs.rows:
                self._end_job(job_id, message.outcome or _UNHEARD)

    def _on_owner_let_go(self, owner: ProcessId) -> None:
        if self.jobs.is_running(owner):
            self._end_job(owner, _LOST_ON_THE_WAY)

    def _end_job(self, job_id: ProcessId, outcome: JobOutcome) -> None:
        self.jobs.end(job_id, outcome)
        self.sessions.on_job_ended(job_id, outcome.failure)
        self._job_ends.end_actors(job_id)
        self._remove_orphans()
        self.nodes.broadcast(wire.JobEnded(job_id))

    def _job_goes_on(self, actor: ActorSpec) -> bool:
        """For an orphan. A detached actor's helpers are needed after their job, as that one is."""
        job_id = actor.job_id
        is_running = self.jobs.is_running(job_id) and not self._job_ends.is_ending(job_id)
        return actor.scope.detached or (is_running and owner_of(actor.id) != job_id)

    def _outlives_head(self, job: JobSpec) -> bool:
        """A client's does, whose session leaves the head's node. So does one run on a worker."""
        home = self.nodes.alive.get(node_of(job.id)) if job.submission_id else None
        return job.id in self.sessions.by_job or (home is not None and not home.row.info.is_head)

    def _group_outlives_head(self, group: api.GroupRow) -> bool:
        job = self.jobs.rows.get(group.spec.job_id)
        return job is not None and self._outlives_head(job.spec)

    def _on_actor_queued(self) -> None:
        self.placement.place_soon()

    def _on_actor_dead(self, actor_id: ObjectId) -> None:
        if self.actors.rows[actor_id].spec.detached:
            self.host.call_soon(self._remove_orphans)

    def _remove_orphans(self) -> None:
        for row in [row for row in self.groups.living.values() if self._is_orphan(row)]:
            self.groups.remove(row)

    def _is_orphan(self, row: api.GroupRow) -> bool:
        spec = row.spec
        if (job := self.jobs.rows.get(spec.job_id)) is not None:
            job_ended = job.ended_at > 0
        else:  # it ended long ago, or its node has not told of it, and a dead one never will
            job_ended = spec.creator_actor is not None or node_of(spec.job_id) in self.nodes.dead
        return not spec.detached and job_ended and spec.creator_actor not in self.actors.recipes

    def _on_group_changed(self, group: api.GroupRow) -> None:
        if group.state == api.REMOVED and self.actors.recipes:
            for row in self.actors.living():
                if row.spec.demand.group_id == group.spec.id:
                    detail, orphaned = "its placement group was removed.", self._is_orphan(group)
                    self.actors.end(row, Cause.GROUP_REMOVED, detail, orphaned)
        self.placement.place_soon()
