"""Starting a node as a child process. It imports next to nothing, so the child starts early."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from shoal.launch.options import Started

ORDERS_FD = 0  # the options come in here; when it closes, a tied node ends
REPORT_FD = 3

_START_TIMEOUT_S = 120.0
_STOP_TIMEOUT_S = 15.0
_lifelines: set[int] = set()


def python_command(module: str, *args: str, python: str = "") -> list[str]:
    """Calls the module's `main`, with this Shoal and without the current folder on the path."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = f"sys.path[:] = [*filter(None, sys.path), {root!r}]"
    # Imports make no garbage, so the collector is off until each `main` turns it on.
    code = f"import gc, sys; gc.disable(); {path}; from {module} import main; main()"
    return [python or sys.executable, "-c", code, *args]


def spawn(command: list[str], fds: Mapping[int, int], env: Mapping[str, str] | None = None) -> int:
    """In a session of its own, which a terminal's Ctrl-C does not reach. `fds` is theirs: ours."""
    import fcntl

    # Copies above every target, so that no move overwrites the source of another.
    copies = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(fds) + 1) for to, fd in fds.items()}

    def start(**apart: Any) -> int:
        return os.posix_spawn(
            command[0],
            command,
            os.environ if env is None else env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in copies.items()],
            setsigmask=(),
            setsigdef=(_signal.SIGINT, _signal.SIGTERM, _signal.SIGCHLD),
            **apart,
        )

    try:
        return start(setsid=True)
    except NotImplementedError:  # a Python built for an old libc, as conda's is
        return start(setpgroup=0)
    finally:
        for fd in copies.values():
            os.close(fd)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if hasattr(value, "item"):  # a numpy scalar
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else [repr(value)]


def _orders(*parts: Any) -> bytes:
    data = marshal.dumps(parts)
    return len(data).to_bytes(8, "big") + data


class NodeProcess:
    """A `tied` node ends when this process does, however that comes about."""

    def __init__(self, options: dict[str, Any] | None, tied: bool = True) -> None:
        """Without `options` it waits for `start`."""
        orders = None if options is None else _orders("start", tied, _plain(options))
        orders_in, self._lifeline = os.pipe()
        self._report, report_out = os.pipe()
        self._exited = False
        try:
            command = python_command("shoal.processes.node", "shoal-node")
            self.pid = spawn(command, {ORDERS_FD: orders_in, REPORT_FD: report_out})
        finally:
            os.close(orders_in)
            os.close(report_out)
        _lifelines.add(self._lifeline)
        if orders is not None:
            self._send(orders)

    def preload(self, job: bytes, modules: list[str]) -> None:
        self._send(_orders("preload", job, modules))

    def start(self, options: dict[str, Any]) -> None:
        self._send(_orders("start", True, _plain(options)))

    def abandon(self) -> None:
        """In place of `start`."""
        os.close(self._report)
        self.stop(_signal.SIGKILL)

    def _send(self, orders: bytes) -> None:
        with open(self._lifeline, "wb", closefd=False) as pipe:
            pipe.write(orders)

    def wait_until_started(self) -> Started:
        import msgspec

        from shoal.launch.options import Started

        try:
            with open(self._report, "rb") as report:
                if not _readable(self._report, _START_TIMEOUT_S):
                    raise TimeoutError(f"The node did not start in {_START_TIMEOUT_S:.0f} s.")
                answer = msgspec.json.decode(report.readline() or b"{}")
            if "node_id" not in answer:
                raise _error_of(answer)
        except BaseException:
            self.stop()
            raise
        return msgspec.convert(answer, Started)

    def is_running(self) -> bool:
        if not self._exited:
            try:
                self._exited = os.waitpid(self.pid, os.WNOHANG)[0] != 0
            except ChildProcessError:  # the program reaps children itself
                self._exited = True
        return not self._exited

    def stop(self, number: int = _signal.SIGINT, timeout_s: float = _STOP_TIMEOUT_S) -> None:
        """SIGINT stops a node at once and tidily, and SIGTERM drains it first."""
        deadline, pause_s = time.monotonic() + timeout_s, 0.0005
        if self.is_running():
            os.kill(self.pid, number)
            os.kill(self.pid, _signal.SIGCONT)
        while self.is_running():
            if time.monotonic() > deadline:
                os.kill(self.pid, _signal.SIGKILL)
            time.sleep(pause_s)
            pause_s = min(1.2 * pause_s, 0.02)
        self.let_go()

    def let_go(self) -> None:
        if self._lifeline in _lifelines:
            _lifelines.remove(self._lifeline)
            os.close(self._lifeline)
        self._lifeline = -1


def _readable(fd: int, timeout_s: float) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))


def _error_of(answer: dict[str, str]) -> Exception:
    from shoal.model.errors import AuthenticationError

    kinds = (AuthenticationError, ConnectionError, OSError, ValueError, TypeError)
    kind = next((kind for kind in kinds if kind.__name__ == answer.get("kind")), RuntimeError)
    return kind(answer.get("error", "The node ended as it started. Its output says why."))


def _cut_lifelines() -> None:
    """A forked child must not keep its parent's nodes alive."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_cut_lifelines)
