"""Fills every history of a head quickly, and then keeps it turning over. For `soak.py`.

Actors and groups are real, but ask for what no node has. Nodes, jobs, sessions, processes, tasks
and logs are told to the head by passing agents, which are simulated. Those join as draining, so
that no work is sent to them.
"""

import time

from msgspec.msgpack import encode

import shoal
from shoal.lifecycle import connected
from shoal.model import ids
from shoal.model.events import Event
from shoal.model.resources import Capacity, NodeInfo, NodeLoad
from shoal.model.specs import JobSpec, TaskSpec
from shoal.wire.credentials import Credentials
from shoal.wire.host import HEAD_ID
from shoal.wire.loop import Loop
from shoal.wire.messages import head as api
from shoal.wire.messages import nodes as wire
from shoal.wire.messages.events import ListEvents
from shoal.wire.messages.inspection import TASKS, Batch, Findings, Question, Survey, TaskNews
from shoal.wire.messages.logs import LogNews
from shoal.wire.messages.processes import JobOutcome
from shoal.wire.messages.sessions import ListSessions, SessionRow, SessionStatus
from shoal.wire.sockets import parse_address
from shoal.wire.task_reports import TaskRecord, decode_report, kind_of, pack
from shoal.wire.task_search import TaskSelection

STEPS_TO_FILL = 220  # the longest histories take 200
NODES = ACTORS = 50  # in a step
GROUPS = 10
ROWS = 10  # of each kind, for each process
# The head adds the counts of a process's tasks to its totals a minute after that has ended.
TOTALS_DELAY_S = 60
STATES = {"FINISHED": "", "FAILED": "ValueError: it was made up", "RUNNING": ""}


@shoal.remote(resources={"absent": 1})
class Unborn:
    pass


def task_news(process_id):
    """Some that have succeeded, some that have failed, and some that its end will cut off."""
    spec, now = TaskSpec("passing", "passing", b"passing"), time.time()
    new_id, reports = ids.object_id_format(process_id).pack, []
    for index, (state, error) in enumerate(STATES.items()):
        task_ids = [new_id(index * ROWS + row, 0, process_id) for row in range(ROWS)]
        rest = spec, 0, None, None, process_id, now, now, now, error
        reports.append(pack([TaskRecord(process_id, state, each, *rest) for each in task_ids]))
    successes, failures, summary = reports
    summary.totals = [(kind_of(process_id, spec, state), ROWS) for state in STATES]
    batches = ([Batch(ROWS, now, encode(each))] for each in (successes, failures))
    return TaskNews(process_id, encode(summary), *batches)


class Histories:
    def __init__(self, head_node):
        self.steps = 0
        self._address = parse_address(head_node.address, 0)
        self._loop = Loop(b"", Credentials.with_token(head_node.started.token))
        self._ask = connected().ask
        self._cluster_id = self._ask(api.GetIdentity(), api.Identity).cluster_id
        self._passing = 0
        self._first = None

    def step(self):
        self.steps += 1
        processes = [self._pass_by() for _ in range(NODES)]
        while self._passing:
            self._loop.dispatch(self._loop.poll(self._loop.timeout_s(time.monotonic())))
        actors = [Unborn.remote() for _ in range(ACTORS)]
        groups = [shoal.util.placement_group([{"absent": 1}]) for _ in range(GROUPS)]
        for actor in actors:
            shoal.kill(actor)
        for group in groups:
            shoal.util.remove_placement_group(group)
        self._first = self._first or (processes[0], actors[0]._actor_id, groups[0].id)

    def _pass_by(self):
        """The whole life of a node with one client's session. The head then hangs up."""
        self._loop.own_id = node_id = ids.new_node_id("127.0.0.1", 1)
        process_id = ids.new_process_id(node_id, 1)
        info = NodeInfo(node_id, Capacity(), name="passing", started_at=time.time())
        load, jobs = NodeLoad(info.total, info.total, draining=True), [JobSpec(process_id, "")]
        log = f"{ids.log_stem(process_id, 1)}.out", 0, b"a line\n" * 100
        link = self._loop.connect(HEAD_ID, self, self._address)
        for message in (
            wire.RegisterNode(self._cluster_id, info, load, [process_id], jobs, [], [], {}),
            SessionStatus(SessionRow(process_id, process_id, process_id, 1, 60.0, connected=True)),
            LogNews([log], [(process_id, process_id, 1, time.time(), None)]),
            task_news(process_id),
            wire.ProcessGone(process_id, JobOutcome("")),
            wire.NodeLeaving("it was passing by"),
        ):
            link.send(message)
        self._passing += 1
        return process_id

    def on_messages(self, _link, _messages):
        pass

    def on_closed(self, _link, _reason):
        self._passing -= 1

    def still_remembered(self):
        """The histories that have not yet had to forget what the first step gave them."""
        process_id, actor_id, group_id = self._first
        ask, question = self._ask, Question(TASKS, encode(TaskSelection()), only=[process_id])
        nodes = [row.info.id for row in ask(api.GetCluster(), api.ClusterState).nodes]
        reports = ask(Survey(question), Findings).reports
        found = {
            "nodes": ids.node_of(process_id) in nodes,
            "jobs": any(row.spec.id == process_id for row in ask(api.ListJobs(), list[api.JobRow])),
            "sessions": ask(ListSessions([process_id]), list[SessionRow]),
            "actors": ask(api.ListActors(id=actor_id.binary())),
            "groups": ask(api.FindGroup(group_id.binary())),
            "events": ask(ListEvents(limit=1), list[Event])[0].number == 1,
            "tasks": any(decode_report(body).rows for _, body in reports),
        }
        return [name for name, is_there in found.items() if is_there]
