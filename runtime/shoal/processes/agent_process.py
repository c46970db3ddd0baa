"""The agent with real sockets, processes and signals round it."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random
from typing import TYPE_CHECKING, NoReturn

from msgspec import msgpack

from shoal.launch import linux, registry
from shoal.launch.options import NodeOptions, Started, template_orders
from shoal.launch.spawn import python_command, spawn
from shoal.model import ids
from shoal.model.os_text import escape
from shoal.model.resources import HEAD_RESOURCE, NODE_ID_LABEL, UNIT, NodeInfo
from shoal.model.settings import unknown_settings
from shoal.node.agent import Agent
from shoal.node.console import Console
from shoal.node.environments import Environments
from shoal.node.hardware import describe_hardware
from shoal.node.log_ends import LogEndSender
from shoal.node.log_writer import LogWriter
from shoal.node.memory_monitor import MemoryMonitor
from shoal.node.memory_usage import Gauge, memory_usage
from shoal.node.processes import DEFAULT_TEMPLATE, Processes
from shoal.node.sessions import HostedSessions
from shoal.node.spill_events import SpillEvents
from shoal.node.templates import Template
from shoal.processes import head_process
from shoal.processes.folders import Folders, forget_dead_nodes
from shoal.processes.gateway_process import start_gateway
from shoal.processes.guard_process import spawn_guard
from shoal.processes.observing import observe
from shoal.processes.ports import listen_for_metrics
from shoal.processes.supervised import Supervised, start_child
from shoal.store.disk import Disk
from shoal.store.disk_room import DiskRoom
from shoal.store.service import StoreService
from shoal.wire import sockets
from shoal.wire.credentials import Credentials
from shoal.wire.host import Address
from shoal.wire.loop import Loop
from shoal.wire.messages.guard import GuardOrders
from shoal.wire.messages.head import Identity
from shoal.wire.messages.processes import Membership

if TYPE_CHECKING:
    from shoal.processes.early_start import EarlyStart

Child = tuple[socket.socket, int]


class AgentProcess:
    def __init__(
        self,
        options: NodeOptions,
        folders: Folders,
        credentials: Credentials,
        identity: Identity,
        ip: str,
        head_address: Address,
        template: Child,
        guard: Child,
        head: tuple[socket.socket, bytes, Child] | None,
        early: EarlyStart | None,
    ) -> None:
        self.options = options
        self.folders = folders
        self._template_orders = template_orders(credentials, ip)
        hardware = describe_hardware(
            options.num_cpus,
            options.num_gpus,  # type: ignore[arg-type]  # it refuses a fraction by name
            _whole(options.memory),
            _whole(options.object_store_memory),
            options.resources,
            options.labels,
        )
        listener, transfers = sockets.listen_tcp(ip), sockets.listen_tcp(ip)
        metrics_listeners = listen_for_metrics(ip, options.metrics_export_port)
        node_id = ids.new_node_id(ip, listener.getsockname()[1], transfers.getsockname()[1])
        hardware.total.amounts[f"node:{ip}"] = UNIT
        if head is not None:
            hardware.total.amounts[HEAD_RESOURCE] = UNIT
        node = NodeInfo(
            node_id,
            hardware.total,
            {**hardware.labels, NODE_ID_LABEL: node_id.hex()},
            options.node_name,
            socket.gethostname(),
            head is not None,
            hardware.gpu_ids,
            hardware.gpu_models,
            hardware.gpu_memory_bytes,
            transfers.getsockname()[1],
            metrics_listeners[0].getsockname()[1],
            os.getpid(),
            escape(folders.session),
            time.time(),
            options.drain_timeout_s,
        )
        settings = identity.settings
        self.loop = loop = Loop(node_id, credentials)
        spill_dirs = folders.spill(settings)
        room = DiskRoom(
            settings.local_fs_capacity_threshold, [folders.root, *spill_dirs], memory_usage
        )
        logs = LogWriter(folders.logs, room)
        environments = Environments(loop, folders.root, room, head_address)
        # Any other node's standard output is a program's terminal, or a file beside its logs.
        in_foreground = options.started_by == "cli" and not options.log_to_file
        console = Console(1) if in_foreground else None
        self._processes = processes = Processes(loop, logs, environments, self._template, console)
        processes.templates[DEFAULT_TEMPLATE] = first = Template(loop, *template)
        if early is not None:
            processes.preloaders.take_over(first, early.setup, early.ends)
        guarded = settings.memory_monitor_refresh_ms > 0
        spare_bytes = Gauge(settings.memory_usage_threshold).spare_bytes if guarded else _plenty
        make_store = partial(
            StoreService, loop, settings, hardware.object_store_bytes, spare_bytes,
            Disk(spill_dirs, node_id, room), transfers,
        )  # fmt: skip
        membership = Membership(identity.cluster_id, settings, node, head_address)
        self.agent = agent = Agent(loop, membership, processes, make_store, self._exit, Random())
        environments.in_use = lambda: Counter(
            (w.kind.job_id, w.kind.runtime_env) for w in agent.pool.by_link.values()
        )
        processes.arena_fds, processes.link_to_driver = agent.store.files, agent.peers.owner_link
        spills = SpillEvents(loop, node, agent.cluster.event_log.add)
        agent.store.watch_spills(spills.on_spilled, spills.on_failed)
        log_ends = LogEndSender(loop, agent.cluster.head, agent.worker_history.authors)
        logs.on_written, agent.cluster.before_leaving = log_ends.on_written, log_ends.flush
        if options.log_to_file:
            log_ends.follow_own_log(f"{folders.logs}/node.log")
        self._sessions = HostedSessions(
            loop, agent.cluster, agent.driver_ends, processes.default_template, agent.on_session
        )
        agent.add_parts(self._sessions)
        loop.file_shortage.listeners.append(self._tell_jobs)
        loop.serve(listener, agent)
        loop.serve(sockets.listen_local(sockets.local_name(node_id)), agent)
        self.helpers: list[Supervised] = []
        if guarded:
            self._start_guard(guard)
        else:
            guard[0].close()
            os.waitpid(guard[1], 0)
        if head is not None:
            head_listener, orders, child = head
            restart = partial(_spawn_head, head_listener)
            self.helpers.append(Supervised(loop, "head", restart, orders, child))
        self.started = Started(
            node_id.hex(),
            node.pid,
            sockets.format_address(*head_address),
            credentials.token,
            node.is_head,
            options.started_by,
            node.started_at,
            escape(folders.session),
            ip,
            node.metrics_port,
            warnings=unknown_settings(options.system_config),
            security=credentials.variables,
        )
        self._status, self._stopped = 1, False
        observe(loop, agent, metrics_listeners, folders.logs, environments)
        if head is not None:
            start_gateway(loop, options, membership, self.started, self.helpers.append)

    def _tell_jobs(self, trouble: str) -> None:
        agent, node = self.agent, self.agent.membership.node
        jobs = {job.id for job in agent.drivers.values()}
        for job_id in jobs | {worker.kind.job_id for worker in agent.pool.by_id.values()}:
            agent.notify(job_id, f"Node {node.name or node.id.hex()} is in trouble. {trouble}")

    def _start_guard(self, guard: Child) -> None:
        agent, settings = self.agent, self.agent.membership.settings
        threshold, pause_ms = settings.memory_usage_threshold, settings.memory_monitor_refresh_ms
        orders = msgpack.encode(
            GuardOrders(os.getpid(), agent.store.files.memory, threshold, pause_ms / 1000)
        )
        guard[0].send(orders)
        node, preloader_pids = agent.membership.node, self._processes.preloaders.pids
        monitor = MemoryMonitor(
            node,
            agent.pool,
            agent.store,
            preloader_pids,
            self._sessions,
            agent.cluster.event_log.add,
        )
        self.helpers.append(
            Supervised(self.loop, "memory guard", spawn_guard, orders, guard, monitor.on_packet)
        )

    def _template(self, python: str, env_vars: dict[str, str], stderr: int) -> Child:
        command = python_command("shoal.processes.template", "shoal-template", python=python)
        env = {**os.environ, **env_vars}
        return start_child(
            lambda sock: spawn(command, {2: stderr, 3: sock.fileno()}, env), self._template_orders
        )

    def run(self, on_started: Callable[[Started], object], lifeline: int | None) -> NoReturn:
        loop, agent = self.loop, self.agent

        def on_joined() -> None:
            registry.register(self.started)
            on_started(self.started)
            loop.call_later(1.0, forget_dead_nodes)

        try:
            linux.set_name("shoal-agent")  # a pod's first shell waits for this name
            agent.on_joined = on_joined
            drain = partial(agent.draining.begin, self.options.drain_timeout_s, "it got SIGTERM")
            self._on_signals({signal.SIGTERM: drain, signal.SIGINT: self._stop})
            if lifeline is not None:
                loop.watch(lifeline, lambda _: self._on_lifeline_cut(lifeline))
            agent.cluster.start()
            gc.freeze()
            gc.enable()
            loop.run()
        except BaseException:
            traceback.print_exc()
        try:
            self._clean_up()
        finally:
            sys.stderr.flush()
            os._exit(self._status)

    def _on_signals(self, actions: dict[int, Callable[[], object]]) -> None:
        """Through a pipe, since a signal may be delivered to one of the store's threads."""
        signals, signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        for number in actions:
            signal.signal(number, lambda *_: None)
        self.loop.watch(signals, lambda _: [actions[each]() for each in os.read(signals, 64)])

    def _on_lifeline_cut(self, lifeline: int) -> None:
        self.loop.unwatch(lifeline)
        if not self._stopped:
            self._stop()

    def _stop(self) -> None:
        """A second SIGINT does not wait for the workers to tidy up."""
        if self._stopped:
            self._leave([])
        else:
            self._stopped = True
            self.agent.stopping.begin(self._leave)

    def _leave(self, overdue: list[str]) -> None:
        if overdue:
            names = ", ".join(sorted(set(overdue)))
            print(f"shoal: the node stops before these have tidied up: {names}.", file=sys.stderr)
        self.agent.cluster.leave("it was stopped")
        self._exit(0, "")

    def _exit(self, status: int, reason: str) -> None:
        if reason and (status or self.options.started_by == "cli"):
            print(f"shoal: this node is leaving: {reason}.", file=sys.stderr)
        self._status = status
        self.loop.stop()

    def _clean_up(self) -> None:
        self._processes.close()
        for helper in self.helpers:
            helper.stop()
        self.agent.store.close()
        self.folders.remove(self._stopped)
        registry.unregister(self.started)


def _plenty() -> int:
    return sys.maxsize


def _whole(size: float | None) -> int | None:
    finite = size is not None and abs(size) < float("inf")
    return int(size) if finite else size  # type: ignore[arg-type,return-value]


def _spawn_head(listener: socket.socket, lifeline: socket.socket) -> int:
    fds = {head_process.LIFELINE_FD: lifeline.fileno(), head_process.LISTENER_FD: listener.fileno()}
    return spawn(python_command("shoal.processes.head_process", "shoal-head"), fds)
