"""Real worker processes, for the worker pool."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from shoal.model import ids
from shoal.model.claims import RECALLED
from shoal.model.settings import MIB
from shoal.model.specs import JobSpec
from shoal.node.console import Console, JobEcho
from shoal.node.environments import Environments
from shoal.node.log_writer import LogWriter
from shoal.node.output import OutputPipe
from shoal.node.preloaders import Preloaders
from shoal.node.spawning import Environment
from shoal.node.templates import Template, setup_file
from shoal.wire.host import Link, Receiver
from shoal.wire.job_records import SUPERVISORS_NAMESPACE
from shoal.wire.loop import Loop
from shoal.wire.messages.processes import Output, WorkerSetup

# The loader and the interpreter read these as a process starts, so a fork cannot change them.
_START_UP_PREFIXES = ("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LC_", "LANG", "TZ")
_SPARE_TEMPLATE_S = 10.0  # short, since each job with files of its own has a template of its own
# Output is dropped, and kept only in the log, while a driver is this far behind.
_DRIVER_BACKLOG_BYTES = 16 * MIB

TemplateKey = tuple[str, tuple[tuple[str, str], ...]]
DEFAULT_TEMPLATE: TemplateKey = ("", ())
# Takes an interpreter, or "", variables and its stderr. Returns its socket and its pid.
StartTemplate = Callable[[str, dict[str, str], int], tuple[socket.socket, int]]


class WorkerProcess:
    link: Link

    def __init__(self, template: Template, claim_fd: int, on_exit: Callable[[str], object]) -> None:
        self.pid = 0
        self.label = "worker"
        self.serial = 0
        self.pipes: list[OutputPipe] = []
        self.echo: JobEcho | None = None
        self._template = template
        self._claim_fd = claim_fd
        self._claims_at_exit = 0
        self._on_exit = on_exit

    def kill(self) -> None:
        self._template.kill(self.serial)

    def _seek(self, offset: int, whence: int) -> int:
        if self._claim_fd < 0:
            self._claims_at_exit *= whence != os.SEEK_SET
            return self._claims_at_exit + offset
        return os.lseek(self._claim_fd, offset, whence)

    def reset_claims(self) -> None:
        self._seek(0, os.SEEK_SET)

    def count_claims(self) -> int:
        return self._seek(0, os.SEEK_CUR)

    def recall_claims(self) -> int:
        return self._seek(RECALLED, os.SEEK_CUR) - RECALLED

    def on_exit(self, how: str) -> None:
        self._claims_at_exit = self.count_claims()
        os.close(self._claim_fd)
        self._claim_fd = -1
        for pipe in self.pipes:
            pipe.close()
        if self.echo is not None:
            self.echo.close()
        if not self.link.peer:  # it was never ready, and only its stderr can say why
            how = f"{how.rstrip()}\n{self.pipes[1].tail()}"
        self.pipes.clear()
        self._on_exit(how)


class Processes:
    def __init__(
        self,
        loop: Loop,
        logs: LogWriter,
        environments: Environments,
        start_template: StartTemplate,
        console: Console | None,
    ) -> None:
        self.arena_fds: tuple[int, ...] = ()
        self.link_to_driver: Callable[[bytes], Link]
        self.templates: dict[TemplateKey, Template] = {}
        self._loop = loop
        self._logs = logs
        self._environments = environments
        self._start_template = start_template
        self._console = console
        self.preloaders = Preloaders(loop, partial(logs.write, "templates.err"))

    def prepare(
        self, runtime_env: str, job: JobSpec, done: Callable[[Environment | str], object]
    ) -> None:
        self._environments.prepare(runtime_env, job, done)

    def spawn(
        self, setup: WorkerSetup, python: str, receiver: Receiver, on_exit: Callable[[str], object]
    ) -> WorkerProcess:
        template = self._template_for(python, setup.env_vars)
        with ExitStack() as undo:  # descriptors can run out at any step

            def own(*fds: int) -> tuple[int, ...]:
                for fd in fds:
                    undo.callback(os.close, fd)
                return fds

            ours, theirs = own(*(sock.detach() for sock in socket.socketpair()))
            out, err = own(*os.pipe()), own(*os.pipe())
            # Only this file's position counts claims, so its content can carry the set-up.
            (claim_fd,) = own(setup_file(setup))
            passed = [theirs, *own(os.dup(claim_fd)), out[1], err[1]]
            for fd in self.arena_fds:
                passed += own(os.dup(fd))
            undo.pop_all()
        process = WorkerProcess(template, claim_fd, on_exit)
        process.link = self._loop.adopt(socket.socket(fileno=ours), b"", receiver)
        process.serial = template.hold(process, passed)
        if setup.preload:
            self.preloaders.start_worker(template, process.serial, setup)
        else:
            template.release(process.serial)
        if self._console is not None and setup.job.namespace == SUPERVISORS_NAMESPACE:
            tokens = self._loop.credentials.tokens
            process.echo = JobEcho(self._console, setup.job.submission_id, tokens.accepted)
        for fd, suffix in ((out[0], "out"), (err[0], "err")):
            log = partial(self._log, process, setup.job, suffix)
            forward = partial(self._forward, process, setup.job, suffix == "err")
            process.pipes.append(OutputPipe(self._loop, fd, log, forward))
        return process

    def end_job(self, job_id: bytes) -> None:
        self.preloaders.end_job(job_id)

    def default_template(self) -> Template:
        return self._template_for("", {})

    def _template_for(self, python: str, env_vars: dict[bytes, bytes]) -> Template:
        named = ((os.fsdecode(name), os.fsdecode(value)) for name, value in env_vars.items())
        early = {k: v for k, v in named if k.startswith(_START_UP_PREFIXES)}
        key = python, tuple(sorted(early.items()))
        template = self.templates.get(key)
        if template is None or template.closed:
            template = self._new_template(python, early)
            self.templates[key] = template
            if key != DEFAULT_TEMPLATE:
                retire = partial(self._retire, key, template)
                template.on_empty = partial(self._loop.call_later, _SPARE_TEMPLATE_S, retire)
        return template

    def _new_template(self, python: str, env_vars: dict[str, str]) -> Template:
        ours, theirs = os.pipe()
        try:
            sock, pid = self._start_template(python, env_vars, theirs)
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        log = partial(self._logs.write, "templates.err")
        stderr = OutputPipe(self._loop, ours, log, lambda _: None)
        return Template(self._loop, sock, pid, stderr)

    def _retire(self, key: TemplateKey, template: Template) -> None:
        if self.templates.get(key) is template and not template.children:
            self.templates.pop(key).close()

    def _log(self, process: WorkerProcess, job: JobSpec, suffix: str, data: bytes) -> None:
        self._logs.write(f"{ids.log_stem(job.id, process.pid)}.{suffix}", data)

    def _forward(self, process: WorkerProcess, job: JobSpec, is_stderr: bool, text: bytes) -> None:
        if process.echo is not None and not is_stderr:
            process.echo.write(text)
        if job.log_to_driver:
            link, node_id = self.link_to_driver(job.id), self._loop.own_id
            label = f"{process.label} pid={process.pid}"
            if ids.node_of(job.id) != node_id:
                label += f", ip={ids.ip_of(node_id)}"
            if link.backlog_bytes < _DRIVER_BACKLOG_BYTES:
                link.send(Output(label if job.labels_output else "", text, is_stderr))

    def flush_output(self) -> None:
        for process in self._children():
            for pipe in process.pipes:
                pipe.drain()

    def _children(self) -> Iterator[WorkerProcess]:
        for template in self.templates.values():
            for process in template.children.values():
                if isinstance(process, WorkerProcess):
                    yield process

    def close(self) -> None:
        for process in self._children():
            if process.echo is not None:
                process.pipes[0].drain()
                process.echo.close()
        for template in self.templates.values():
            template.close()
        self._environments.close()
        if self._console is not None:
            self._console.close()
