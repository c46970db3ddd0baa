"""A driver's job has the status with which its program ended."""

import signal
import subprocess
from contextlib import suppress

import pytest

from programs import run_script, start_script
from shoal.cluster_utils import Cluster
from shoal.util import state
from steering import PATIENCE_S, eventually, head_process
from web_client import WebClient

DRIVER = """
import atexit, os, sys, time, shoal

def main():
    shoal.init(sys.argv[1])
    print(shoal.get_runtime_context().get_job_id())
    {}

sys.exit(main())
"""


@pytest.fixture(scope="module")
def head():
    nodes = Cluster()
    yield nodes.add_node(num_cpus=1, client_port=0, dashboard_port=0)
    nodes.shutdown()


def ended(head, job_id):
    eventually(lambda: (job := state.get_job(job_id, head.address)) and job.status != "RUNNING")
    return state.get_job(job_id, head.address)


def run(head, folder, address, ending, number=None, **popen):
    with start_script(folder, DRIVER.format(ending), address, **popen) as driver:
        job_id = driver.stdout.readline().strip()
        if number:
            driver.send_signal(number)
        job = ended(head, job_id)  # at the first sight of its end
        driver.communicate(timeout=PATIENCE_S)
    return job


@pytest.mark.parametrize(
    ("ending", "status", "code", "text"),
    [
        ("pass", "SUCCEEDED", 0, ""),
        ("shoal.shutdown()", "SUCCEEDED", None, ""),
        ("sys.last_value = ValueError('caught by a test runner')", "SUCCEEDED", 0, ""),
        ("int('the cause')", "FAILED", 1, "'the cause'"),
        ("raise OSError('\\udcff')", "FAILED", 1, "\\udcff"),
        ("return 3", "FAILED", 3, "exited with code 3"),
        ("raise SystemExit('why')", "FAILED", 1, "exited with code 1"),
        ("atexit.register(shoal.shutdown); return 4", "FAILED", 4, "exited with code 4"),
        ("try: 1 / 0\n    finally: shoal.shutdown()", "FAILED", None, "ZeroDivisionError"),
        ("try: sys.exit(5)\n    finally: shoal.shutdown()", "FAILED", 5, "exited with code 5"),
        ("try: sys.exit()\n    finally: shoal.shutdown()", "SUCCEEDED", 0, ""),
        ("raise KeyboardInterrupt", "FAILED", -signal.SIGINT, "KeyboardInterrupt"),
        ("os._exit(1)", "FAILED", None, "os._exit"),
    ],
)
def test_a_driver_s_job_ends_as_its_program_does(head, tmp_path, ending, status, code, text):
    job = run(head, tmp_path, head.address, ending)
    assert (job.status, job.driver_exit_code) == (status, code)
    assert text in job.message if text else job.message is None
    rest = WebClient(head.started)("GET", f"/api/jobs/{job.job_id}").json()
    assert (rest["status"], rest["driver_exit_code"], rest["message"]) == (
        status,
        code,
        job.message,
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_driver_has_failed_wherever_it_is_shown(head, tmp_path, number):
    job = run(head, tmp_path, head.address, "time.sleep(600)", number)
    assert job.status == "FAILED" and "killed" in job.message
    assert state.list_workers(head.address, [("job_id", "=", job.job_id)])[0].exit_type
    web = WebClient(head.started)
    eventually(
        lambda: job.job_id in [row["id"] for row in web("GET", "/ui/failures").json()["rows"]]
    )


@pytest.mark.parametrize(
    ("ending", "number", "status", "text"),
    [
        ("pass", None, "SUCCEEDED", ""),
        ("int('the cause')", None, "FAILED", "'the cause'"),
        ("time.sleep(600)", signal.SIGKILL, "FAILED", "away for too long"),
    ],
)
def test_a_client_s_job_does_too(head, tmp_path, monkeypatch, ending, number, status, text):
    monkeypatch.setenv("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "0.5" if number else "60")
    job = run(head, tmp_path, f"shoal://{head.started.client_address}", ending, number)
    assert job.status == status and text in (job.message or "")


def test_a_driver_that_multiprocessing_forked_has_not_failed_by_ending(head, tmp_path):
    source = """
        import multiprocessing, sys, shoal

        def main():
            shoal.init(sys.argv[1])
            print(shoal.get_runtime_context().get_job_id())

        multiprocessing.get_context("fork").Process(target=main).start()
    """
    assert ended(head, run_script(tmp_path, source, head.address)[0].strip()).status == "SUCCEEDED"


def test_a_driver_that_is_lost_with_its_node_has_failed(cluster, tmp_path, monkeypatch):
    head, doomed = cluster.add_node(num_cpus=0), cluster.add_node(num_cpus=0)
    monkeypatch.setenv("SHOAL_JOB_NODE_ID", doomed.node_id)
    with start_script(tmp_path, DRIVER.format("time.sleep(600)"), head.address) as driver:
        job_id = driver.stdout.readline().strip()
        eventually(lambda: state.get_job(job_id, head.address))
        cluster.remove_node(doomed, allow_graceful=False)
        job = ended(head, job_id)
        driver.kill()
    assert job.status == "FAILED" and "lost with its node" in job.message


def test_how_drivers_ended_outlasts_the_head_and_reaches_one_that_was_away(cluster, tmp_path):
    head = cluster.add_node(num_cpus=0)
    before = run(head, tmp_path, head.address, "return 3")
    source = DRIVER.format("sys.stdin.read(); return 4")
    with start_script(tmp_path, source, head.address, stdin=subprocess.PIPE) as driver:
        job_id = driver.stdout.readline().strip()
        (process := head_process(head)).suspend()
        driver.communicate(timeout=PATIENCE_S)
        process.kill()

    def codes():
        with suppress(ConnectionError):
            return {
                job.job_id: job.driver_exit_code
                for job in state.list_jobs(head.address, detail=True)
            }

    eventually(lambda: codes() == {before.job_id: 3, job_id: 4})
