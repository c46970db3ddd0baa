import os
import socket
import threading

import psutil
import pytest

import shoal
from programs import run_script, start_script
from shoal import exceptions
from steering import PATIENCE_S, eventually, is_alive

pytestmark = pytest.mark.usefixtures("disconnected")


def test_shutdown_leaves_no_process_descriptor_or_folder():
    me = psutil.Process()
    children, fds = set(me.children(recursive=True)), me.num_fds()
    context = shoal.init(num_cpus=2)
    actor = shoal.remote(type("Actor", (), {})).remote()
    shoal.get([actor.__ray_ready__.remote(), shoal.remote(lambda: bytes(10**6)).remote()])
    started = set(me.children(recursive=True)) - children
    shoal.shutdown()
    assert len(started) >= 5
    assert [process for process in started if is_alive(process.pid)] == []
    assert me.num_fds() <= fds
    assert not os.path.exists(context["session_dir"])


def test_a_killed_driver_leaves_nothing_even_with_a_forked_child_alive(tmp_path):
    driver = start_script(
        tmp_path,
        """
        import os, sys, time
        import shoal

        context = shoal.init(num_cpus=1)
        shoal.get(shoal.remote(lambda: 1).remote())
        if not (child := os.fork()):
            time.sleep(600)
        print(child, context["session_dir"])
        time.sleep(600)
        """,
    )
    child, session_dir = driver.stdout.readline().split()
    family = {process.pid for process in psutil.Process(driver.pid).children(recursive=True)}
    try:
        driver.kill()
        eventually(lambda: not any(map(is_alive, family - {int(child)})))
        assert not os.path.exists(session_dir)
    finally:
        psutil.Process(int(child)).kill()
        driver.communicate()


def test_the_embedded_cluster_listens_on_loopback_only():
    shoal.init(num_cpus=1)
    shoal.get(shoal.remote(lambda: 1).remote())
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


def test_the_first_call_starts_a_cluster_and_loads_nothing_heavy(tmp_path):
    output, _ = run_script(
        tmp_path,
        """
        import sys
        import shoal

        heavy = lambda: sorted({"numpy", "grpc", "asyncio", "psutil"} & set(sys.modules))
        print(shoal.get(shoal.remote(heavy).remote()), heavy())
        """,
    )
    assert output == "[] []\n"


def test_what_a_task_prints_last_is_not_lost_at_exit(tmp_path):
    output, errors = run_script(
        tmp_path,
        """
        import os, sys
        import shoal

        @shoal.remote
        def talk():
            print("to stderr", file=sys.stderr)
            os.write(1, b"no newline")

        shoal.get(talk.remote())
        """,
    )
    assert output.startswith("(talk pid=") and output.endswith(") no newline\n")
    assert errors.endswith(") to stderr\n")


def test_a_worker_imports_modules_that_lie_beside_the_script(tmp_path):
    (tmp_path / "neighbour.py").write_text("def answer():\n    return 42\n")
    source = "import shoal, neighbour; print(shoal.get(shoal.remote(neighbour.answer).remote()))"
    assert run_script(tmp_path, source, cwd="/")[0] == "42\n"


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"num_cpu": 1}, TypeError, "num_cpu"),
        ({"num_cpus": "two"}, TypeError, "num_cpus"),
        ({"num_cpus": -1}, ValueError, "num_cpus"),
        ({"num_gpus": 0.5}, ValueError, "num_gpus"),
        ({"namespace": ""}, ValueError, "namespace"),
        ({"local_mode": True}, ValueError, "local_mode"),
        ({"_system_config": {"max_lineage_bytes": -1}}, ValueError, "max_lineage_bytes"),
        ({"address": "nonsense:port"}, ValueError, "HOST:PORT"),
        ({"address": "auto"}, ConnectionError, "No Shoal cluster"),
        ({"address": "127.0.0.1:1", "num_cpus": 1}, ValueError, "num_cpus"),
    ],
)
def test_a_wrong_option_is_refused_by_name(options, error, text):
    with pytest.raises(error, match=text):
        shoal.init(**options)
    assert not shoal.is_initialized()


def test_an_unknown_setting_is_warned_about_by_name():
    with pytest.warns(UserWarning, match="no_such_setting"):
        shoal.init(num_cpus=1, _system_config={"no_such_setting": 1})


def test_an_unreachable_address_says_so():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match=r"Cannot reach.*refused"):
            shoal.init(f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_wrong_token_says_so(cluster, monkeypatch):
    cluster.add_node()
    monkeypatch.setenv("SHOAL_TOKEN", "wrong")
    with pytest.raises(exceptions.AuthenticationError, match="SHOAL_TOKEN"):
        shoal.init(cluster.address)


def test_a_reference_from_before_shutdown_is_refused():
    shoal.init(num_cpus=1)
    ref = shoal.put(1)
    shoal.shutdown()
    shoal.init(num_cpus=1)
    for use in (shoal.get, shoal.remote(lambda x: x).remote):
        with pytest.raises(ValueError, match="shutdown"):
            use(ref)


def test_shutdown_wakes_waiting_threads_and_futures(log):
    shoal.init(num_cpus=1)
    never = shoal.remote(num_cpus=2)(lambda: 1).remote()

    def wait():
        log.add("waiting")
        with pytest.raises((exceptions.RaySystemError, ValueError), match="shutdown"):
            objects.get_one(never, None)
        log.add("woken")

    objects, future = never._objects, never.future()
    threading.Thread(target=wait).start()
    log.wait_for(1)
    shoal.shutdown()
    assert isinstance(future.exception(PATIENCE_S), exceptions.RaySystemError)
    assert log.wait_for(2) == ["waiting", "woken"]


def test_a_driver_whose_node_dies_gets_an_error_and_not_a_hang():
    shoal.init(num_cpus=1)
    never = shoal.remote(num_cpus=2)(lambda: 1).remote()
    (agent,) = [p for p in psutil.Process().children() if p.name() == "shoal-agent"]
    agent.kill()
    with pytest.raises(exceptions.LocalRayletDiedError):
        shoal.get(never, timeout=PATIENCE_S)


def test_an_exit_hook_added_before_init_still_has_its_cluster(tmp_path):
    output, _ = run_script(
        tmp_path,
        """
        import atexit
        import shoal

        atexit.register(lambda: print(shoal.get(ref)))
        shoal.init(num_cpus=1)
        ref = shoal.put("kept")
        """,
    )
    assert output.split() == ["kept"]


def test_bytes_and_unended_lines_that_a_task_writes_reach_the_driver(tmp_path):
    output, _ = run_script(
        tmp_path,
        """
        import sys
        import shoal

        @shoal.remote
        def write():
            sys.stdout.buffer.write(b"as bytes\\n")
            print("no end", end="")

        shoal.init(num_cpus=1)
        shoal.get(write.remote())
        """,
    )
    assert [line.partition(") ")[2] for line in output.splitlines()] == ["as bytes", "no end"]


def test_a_destructor_may_ask_whether_shoal_runs_as_the_interpreter_ends(tmp_path):
    source = """
        import os
        import shoal

        class Careful:
            def __del__(self, write=os.write, shoal=shoal):
                write(1, b"running" if shoal.is_initialized() else b"over")

        careful = Careful()
        assert shoal.init(num_cpus=1, include_dashboard=False).ray_version
    """
    assert run_script(tmp_path, source) == ("over", "")
