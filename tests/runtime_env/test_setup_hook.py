import os
import signal
import threading

import pytest

import shoal
from archives import write_files
from shoal.exceptions import ActorDiedError, WorkerCrashedError
from shoal.job_submission import JobSubmissionClient
from shoal.runtime_env import RuntimeEnv
from steering import PATIENCE_S, eventually, is_alive

HOOK = "worker_process_setup_hook"


@shoal.remote
def variable(name):
    return os.getpid(), os.environ.get(name)


@shoal.remote
class Reader:
    def variable(self, name):
        return os.getpid(), os.environ.get(name)


def test_a_hook_runs_once_in_each_worker_before_its_work(local, log):
    def hook():
        log.add(os.getpid())
        os.environ["HOOKED"] = shoal.get(shoal.put(os.environ["GIVEN"]))

    env = {HOOK: hook, "env_vars": {"GIVEN": "yes"}}

    @shoal.remote(runtime_env=env)
    def nested():
        copied = shoal.get_runtime_context().runtime_env
        inner = variable.remote("HOOKED"), variable.options(runtime_env=copied).remote("HOOKED")
        return shoal.get(list(inner))

    hooked = variable.options(runtime_env=env)
    found = shoal.get([hooked.remote("HOOKED") for _ in range(20)]) + shoal.get(nested.remote())
    found.append(shoal.get(Reader.options(runtime_env=env).remote().variable.remote("HOOKED")))
    assert {value for _, value in found} == {"yes"}
    assert [log.lines().count(str(pid)) for pid, _ in found] == [1] * len(found)
    assert shoal.get(variable.remote("HOOKED"))[1] is None
    assert "HOOKED" not in os.environ


def test_a_hook_is_found_by_its_path_in_the_working_dir(local, tmp_path):
    write_files(tmp_path, {"hooks/start.py": "import os\ndef run(): os.environ['BY'] = 'path'"})
    env = RuntimeEnv(working_dir=tmp_path, worker_process_setup_hook="hooks.start.run")
    assert shoal.get(variable.options(runtime_env=env).remote("BY"))[1] == "path"


def test_a_hook_can_wait_for_a_task_which_does_not_run_it(local):
    def hook():
        os.environ["INNER"] = str(shoal.get(variable.remote("INNER"))[1])

    assert shoal.get(variable.options(runtime_env={HOOK: hook}).remote("INNER"))[1] == "None"


def raises():
    raise KeyError("no licence")


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (raises, "(?s)hook raises failed.*KeyError: 'no licence'"),
        ("absent.run", "(?s)hook absent.run failed.*No module named 'absent'"),
        ("sys.exit", "SystemExit"),
    ],
)
def test_a_hook_that_fails_fails_the_work_with_its_traceback(local, hook, words):
    failing = variable.options(runtime_env={HOOK: hook})
    for ref in [failing.remote("A") for _ in range(10)]:
        with pytest.raises(WorkerCrashedError, match=words):
            shoal.get(ref, timeout=60)
    actor = Reader.options(runtime_env={HOOK: hook}, max_restarts=-1).remote()
    with pytest.raises(ActorDiedError, match=words):
        shoal.get(actor.variable.remote("A"), timeout=60)


def test_a_hook_that_hangs_is_ended_by_the_set_up_s_timeout(local):
    env = {HOOK: "signal.pause", "config": {"setup_timeout_seconds": 1}}
    with pytest.raises(WorkerCrashedError, match=r"hook took longer than setup_timeout_seconds"):
        shoal.get(variable.options(runtime_env=env).remote("A"), timeout=60)


def test_a_hook_that_kills_its_worker_fails_the_work(local):
    with pytest.raises(shoal.exceptions.RayError, match="exited with status 7"):
        env = {HOOK: lambda: os._exit(7)}
        shoal.get(variable.options(runtime_env=env).remote("A"), timeout=60)


def test_a_hook_that_cannot_travel_is_refused_at_once(local):
    lock, data = threading.Lock(), bytes(2**21)
    with pytest.raises(TypeError, match="cannot be serialized"):
        variable.options(runtime_env={HOOK: lambda: lock}).remote("A")
    with pytest.raises(ValueError, match="Let it load its data itself"):
        variable.options(runtime_env={HOOK: lambda: data}).remote("A")


def test_a_submitted_job_s_workers_run_its_hook_and_its_command_does_not(cluster, tmp_path):
    head = cluster.add_node(num_cpus=1, client_port=0)
    jobs = JobSubmissionClient(f"shoal://{head.started.client_address}")
    main = "import os, ray\nby = lambda: os.getenv('BY')\n"
    main += "print(by(), ray.get(ray.remote(by).remote()))"
    hook = "import os, ray\ndef run(): os.environ['BY'] = 'hook'"
    write_files(tmp_path, {"main.py": main, "start.py": hook})
    with pytest.raises(TypeError, match="must be a path"):
        jobs.submit_job(entrypoint="true", runtime_env={HOOK: raises})
    env = {"working_dir": tmp_path, HOOK: "start.run"}
    job = jobs.submit_job(entrypoint="python main.py", runtime_env=env)
    eventually(lambda: jobs.get_job_status(job).is_terminal())
    assert "None hook" in jobs.get_job_logs(job)


@pytest.mark.parametrize("work", [variable, Reader], ids=["task", "actor"])
def test_a_hook_that_hangs_ends_with_its_job(cluster, log, work):
    cluster.add_node(num_cpus=1)
    env = {HOOK: lambda: (log.add(os.getpid()), signal.pause())}
    with shoal.init(cluster.address):
        _held = work.options(runtime_env=env, num_cpus=1).remote(*["A"] * (work is variable))
        (pid,) = log.wait_for(1)
    eventually(lambda: not is_alive(int(pid)))
    with shoal.init(cluster.address):
        assert shoal.get(variable.remote("A"), timeout=PATIENCE_S)[1] is None
    assert log.lines() == [pid]


def test_a_detached_actor_s_hook_outlasts_its_job(cluster, log, gate):
    cluster.add_node(num_cpus=1)
    env = {HOOK: lambda: (log.add(os.getpid()), gate.wait())}
    with shoal.init(cluster.address, namespace="n"):
        Reader.options(runtime_env=env, name="reader", lifetime="detached").remote()
        (pid,) = log.wait_for(1)
        idle, _ = shoal.get(variable.remote("A"))
    eventually(lambda: not is_alive(idle))
    gate.open()
    with shoal.init(cluster.address, namespace="n"):
        assert shoal.get(shoal.get_actor("reader").variable.remote("A"))[0] == int(pid)
