"""All that runs beneath the libraries is Shoal, however the alias was installed."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import ray

from shoal.compat import wheel
from shoal.compat.names import ORIGINS
from shoal.compat.sources import Library, Wheel
from shoal.job_submission import JobSubmissionClient
from steering import eventually

LIBRARIES = [name for name, (first, *_) in ORIGINS.items() if isinstance(first, Library)]

# Every process of the program gets this. It notes what is started, and stops what would go outside.
WATCH = """
import os, socket, sys

def write(text):
    with open(os.environ["WATCH_LOG"], "a") as log:
        print(*text.split(), file=log)

def reach(host):
    write(f"reach {host}")
    if str(host) not in os.environ["OWN_HOSTS"].split():
        raise PermissionError(host)

def watch(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        if event == "socket.sendto" or args[0].type == socket.SOCK_STREAM:  # or nothing is sent
            reach(args[1][0])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        reach(args[0])
    elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system"):
        write(f"start {args[:2]}")

sys.addaudithook(watch)
"""
OWN_HOSTS = {"127.0.0.1", "::1", "localhost", ray.util.get_node_ip_address(), os.uname().nodename}

PROGRAM = """
import importlib, json, sys
from pathlib import Path
import ray
from ray import tune

def loaded():
    files = [getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())]
    return [str(file) for file in files] + Path("/proc/self/maps").read_text().split()

def trial(config):
    rows = ray.data.range(4, override_num_blocks=1).take_all()
    return {"total": sum(row["id"] for row in rows), "loaded": json.dumps(loaded())}

for name in sys.argv[2:]:
    importlib.import_module(name)
ray.init(num_cpus=4)
(result,) = tune.Tuner(trial, run_config=tune.RunConfig(storage_path=sys.argv[1], verbose=0)).fit()
assert result.metrics["total"] == 6
Path(sys.argv[1], "loaded").write_text(json.dumps(loaded() + json.loads(result.metrics["loaded"])))
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A search whose trial uses Data, in a program that has asked Ray to report its usage."""
    folder = tmp_path_factory.mktemp("watched")
    (folder / "sitecustomize.py").write_text(WATCH)
    (folder / "program.py").write_text(PROGRAM)
    environment = {
        **os.environ,
        "PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}",
        "WATCH_LOG": str(folder / "log"),
        "OWN_HOSTS": " ".join(OWN_HOSTS),
        "RAY_USAGE_STATS_ENABLED": "1",
    }
    command = [sys.executable, folder / "program.py", folder, *LIBRARIES]
    subprocess.run(command, env=environment, check=True)
    return json.loads((folder / "loaded").read_text()), (folder / "log").read_text().splitlines()


def test_only_listed_python_files_are_loaded_from_the_wheel(watched):
    root = Path(wheel.path_of("ray"))
    files = {Path(file) for file in watched[0] if file.startswith(f"{root}/")}
    listed = [
        wheel.path_of(*name.split("."))
        for name, sources in ORIGINS.items()
        if any(isinstance(source, Wheel) for source in sources)
    ] + [root / "thirdparty_files/colorama"]
    assert root / "tune/tuner.py" in files
    assert {file.suffix for file in files} == {".py"}
    assert [f for f in files if not any(map(f.with_suffix("").is_relative_to, listed))] == []


def test_no_process_of_ray_s_is_started(watched):
    started = [line for line in watched[1] if line.startswith("start ")]
    assert any("shoal" in line for line in started)
    assert [line for line in started if wheel.path_of("ray") in line or "'ray." in line] == []


def test_nothing_outside_this_machine_is_reached_and_no_usage_is_reported(watched):
    reached = {line.split()[1] for line in watched[1] if line.startswith("reach ")}
    assert "127.0.0.1" in reached
    assert reached <= OWN_HOSTS


def test_a_worker_has_the_libraries_when_only_the_driver_installed_the_alias():
    source = """
        import shoal.compat
        shoal.compat.install_alias()
        import ray

        @ray.remote
        def look():
            import ray.tune
            return ray.tune.Tuner.__module__, ray._raylet.__name__

        ray.init(num_cpus=1)
        print(*ray.get(look.remote()))
    """
    environment = {**os.environ, "PYTHONPATH": ""}
    command = [sys.executable, "-c", textwrap.dedent(source)]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.split() == ["ray.tune.tuner", "shoal.compat.private.raylet"]


def test_in_a_submitted_job_ray_and_its_command_are_shoal_s(cluster, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setenv("PATH", os.defpath)
    head = cluster.add_node(num_cpus=1, client_port=0).started
    monkeypatch.setenv("SHOAL_TOKEN", head.token)
    jobs = JobSubmissionClient(f"shoal://{head.client_address}")
    look = "import ray.util.timer as timer, ray; print(ray.get.__module__, timer.__name__)"
    job = jobs.submit_job(entrypoint=f'python -c "{look}" && ray --version')
    eventually(lambda: jobs.get_job_status(job).is_terminal())
    assert jobs.get_job_logs(job).startswith("shoal.api ray.util.timer\nshoal")
