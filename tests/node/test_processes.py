"""Workers that cannot start, and what a worker has started when it ends."""

import os
import signal
import subprocess

import pytest

import shoal
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive

pytestmark = pytest.mark.usefixtures("local")


def start_family():
    """A child, one in a session of its own, and a daemon that has lost its parent and variables."""
    daemon = "env -i setsid sleep 600 >/dev/null 2>&1 & echo $!"
    return [
        subprocess.Popen(["sleep", "600"]).pid,
        subprocess.Popen(["sleep", "600"], start_new_session=True).pid,
        int(subprocess.check_output(daemon, shell=True)),
    ]


@shoal.remote
class Parent:
    def run(self, function, *args):
        return function(*args)


@pytest.mark.parametrize(
    "end", [os.abort, lambda: os._exit(3), lambda: signal.raise_signal(signal.SIGKILL)]
)
def test_a_worker_s_descendants_are_gone_when_its_end_is_told(end):
    parent = Parent.remote()
    family = shoal.get(parent.run.remote(start_family))
    with pytest.raises(exceptions.ActorDiedError):
        shoal.get(parent.run.remote(end), timeout=PATIENCE_S)
    assert not any(map(is_alive, family))


def test_a_daemon_lives_as_long_as_its_own_worker():
    stays, goes = Parent.remote(), Parent.remote()
    kept, lost = shoal.get([each.run.remote(start_family) for each in (stays, goes)])
    shoal.kill(goes)
    eventually(lambda: not any(map(is_alive, lost)))
    assert all(map(is_alive, kept))
    shoal.shutdown()
    assert not any(map(is_alive, kept))


def test_an_interpreter_that_cannot_start_gives_its_traceback(tmp_path):
    (tmp_path / "msgspec.py").write_text("raise ImportError('a module' + ' of my own')")
    env = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    task = shoal.remote(lambda: 1).options(runtime_env=env).remote()
    call = Parent.options(runtime_env=env).remote().run.remote(int)
    for ref in (task, call):
        with pytest.raises(exceptions.RayError, match=r"(?s)msgspec\.py.*a module of my own"):
            shoal.get(ref, timeout=PATIENCE_S)


def test_a_forked_worker_that_cannot_start_gives_its_traceback(tmp_path):
    hook = "import os; os.register_at_fork(after_in_child=lambda: delattr(os, 'eventfd'))"
    (tmp_path / "sitecustomize.py").write_text(hook)
    env = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    with pytest.raises(exceptions.RayError, match=r"(?s)Traceback.*no attribute 'eventfd'"):
        shoal.get(shoal.remote(lambda: 1).options(runtime_env=env).remote(), timeout=PATIENCE_S)
