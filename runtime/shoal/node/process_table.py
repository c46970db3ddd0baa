"""The processes that run users' code on a node, as /proc shows them.

An agent's children are Shoal's own: the head, the gateway, templates, the guard. Each of their
children (a worker, a client's session, an installer) heads a *family* of all that it has started.
"""

from __future__ import annotations

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from shoal.node.cgroups import read_text


class Process(NamedTuple):
    pid: int
    name: str
    state: str  # of its first thread: R is running, and T stopped
    parent: int
    resident_pages: int


Families = dict[int, list[Process]]  # by the pid of the first member, which heads it


def read_process(pid: int) -> Process | None:
    """None once it has ended and given its memory back."""
    front, _, rest = read_text(f"/proc/{pid}/stat").rpartition(") ")
    fields = rest.split(maxsplit=22)
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):  # with no thread left
        return None
    return Process(pid, front.partition("(")[2], fields[0], int(fields[1]), int(fields[21]))


def find_families(agent_pid: int, worker_of: Callable[[int], int]) -> Families:
    """`worker_of` tells whose an orphan was."""
    children: dict[int, list[Process]] = defaultdict(list)
    for name in os.listdir("/proc"):
        if name.isdecimal() and (process := read_process(int(name))):
            children[process.parent].append(process)
    families: Families = {}
    for helper in children.pop(agent_pid, []):
        heads = {each.pid: [each] for each in children.pop(helper.pid, [])}
        for family in heads.values():
            for member in family:  # it grows as it is walked
                family.extend(children.pop(member.pid, []))
        for pid in list(heads):
            if (worker := worker_of(pid)) != pid and worker in heads:
                heads[worker] += heads.pop(pid)
        families.update(heads)
    return families


def find_outsiders(pids: Iterable[int], agent_pid: int, families: Families) -> Families:
    """Those of `pids` that the node did not start and can live without, such as a user's script."""
    known = {member.pid for family in families.values() for member in family}
    ancestor = read_process(agent_pid)
    while ancestor is not None:
        known.add(ancestor.pid)
        ancestor = read_process(ancestor.parent)
    found = filter(None, map(read_process, set(pids) - known))
    return {each.pid: [each] for each in found if each.parent != agent_pid}


def send_signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def thaw(families: Families) -> None:
    """For when a guard has ended, and may have left some stopped."""
    members = (member for family in families.values() for member in family)
    send_signal((each.pid for each in members if each.state == "T"), signal.SIGCONT)
