"""Runtime environments on real nodes. Installers see only the wheels that a test builds."""

import functools
import http.server
import importlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import shoal
from archives import build_wheel, write_files, write_project, zipped
from shoal.exceptions import RuntimeEnvSetupError
from shoal.lifecycle import connected
from shoal.node.environment_cache import Cache, Deadline
from shoal.node.environments import Environments
from shoal.node.memory_usage import memory_usage
from shoal.store.disk_room import DiskRoom
from shoal.wire.credentials import Credentials
from shoal.wire.loop import Loop
from shoal.wire.sockets import parse_address
from steering import eventually, is_alive

pytestmark = pytest.mark.usefixtures("own_cache_and_no_index")


def run(function, **env):
    return shoal.get(shoal.remote(function).options(runtime_env=env).remote(), timeout=100)


def version_of(name):
    return lambda: importlib.import_module(name).VERSION


def wheels_in(folder):
    return ["--no-index", f"--find-links {folder}"]


def test_a_task_runs_in_a_copy_of_its_working_dir(local, tmp_path):
    write_files(tmp_path, {"helper.py": "VERSION = 7", "run.sh": "#!/bin/sh\necho ran", "x": ""})
    (tmp_path / "run.sh").chmod(0o755)

    def look():
        names = sorted(os.listdir())
        inner = shoal.get(shoal.remote(version_of("helper")).remote())
        return names, inner, subprocess.check_output("./run.sh"), os.getcwd() == str(tmp_path)

    found = run(look, working_dir=tmp_path, excludes=["x"])
    assert found == (["helper.py", "run.sh"], 7, b"ran\n", False)


def test_a_folder_is_read_once_a_connection(local, tmp_path):
    for text in ("first", "second"):
        write_files(tmp_path, {"note": text})
        assert run(lambda: Path("note").read_text(), working_dir=tmp_path) == "first"


def test_modules_come_as_folders_files_modules_and_wheels(local, tmp_path, monkeypatch):
    files = {"tree/__init__.py": "VERSION = 1", "lone.py": "VERSION = 2", "live.py": "VERSION = 3"}
    write_files(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path)
    modules = [tmp_path / "tree", tmp_path / "lone.py", importlib.import_module("live")]
    modules.append(build_wheel(tmp_path, "built", "4"))
    program = "import tree, lone, live, built as b; print(tree.VERSION, lone.VERSION, live.VERSION)"

    def look():
        return version_of("built")(), subprocess.check_output([sys.executable, "-c", program])

    assert run(look, py_modules=modules) == ("4", b"1 2 3\n")


def test_a_wheel_brings_what_it_requires(local, tmp_path):
    build_wheel(tmp_path, "needed", "2")
    wheel = build_wheel(tmp_path, "needy", requires=["needed", "absent; extra == 'more'"])
    variables = {"PIP_FIND_LINKS": str(tmp_path)}
    assert run(version_of("needed"), py_modules=[wheel], env_vars=variables) == "2"


def test_only_a_downloaded_archive_loses_its_top_folder(local, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"top/file": ""}))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            base = f"http://me:secret@127.0.0.1:{server.server_port}"
            assert run(lambda: os.listdir(), working_dir=f"{base}/a.zip?signed=1") == ["file"]
            with pytest.raises(RuntimeEnvSetupError, match=r"b\.zip.*404") as failure:
                run(lambda: None, working_dir=f"{base}/b.zip?secret")
            assert "secret" not in str(failure.value)
        finally:
            server.shutdown()
    assert run(lambda: os.listdir(), working_dir=tmp_path / "a.zip") == ["top"]


def test_an_archive_that_reaches_outside_fails_the_set_up(local, tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({f"{tmp_path}/out": ""}))
    with pytest.raises(RuntimeEnvSetupError, match="outside"):
        run(lambda: None, working_dir=tmp_path / "a.zip")
    assert not (tmp_path / "out").exists()


def test_packages_lie_on_top_of_the_node_s_own(local, tmp_path, tool):
    build_wheel(tmp_path, "joblib", "0.0.1")

    def look():
        import click  # noqa: F401  # the node's

        return version_of("joblib")(), subprocess.check_output("joblib")

    wanted = {tool: [*wheels_in(tmp_path), "joblib==0.0.1", "shoal"]}
    assert run(look, **wanted) == ("0.0.1", b"0.0.1\n")
    assert run(lambda: hasattr(importlib.import_module("joblib"), "Parallel"))


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
def test_installing_needs_no_writable_home(local, tmp_path, tool, variable):
    (unwritable := tmp_path / "file").touch()  # even for root
    variables = {"UV_NO_CACHE": "0", "XDG_CACHE_HOME": "", variable: str(unwritable / "home")}
    build_wheel(tmp_path, "needed", "2")
    project = write_project(tmp_path / "p", "homeless", "", ["needed"])
    wanted = {tool: [*wheels_in(tmp_path), str(project)], "env_vars": variables}
    assert run(version_of("needed"), **wanted) == "2"


@pytest.mark.parametrize(
    "line", ["-r needs.txt", "-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/needs.txt"]
)
def test_requirements_can_name_files_of_the_working_dir(local, tmp_path, line):
    write_files(tmp_path, {"needs.txt": f"./{build_wheel(tmp_path, 'beside').name}"})
    assert run(version_of("beside"), working_dir=tmp_path, pip=[line]) == "1.0"


def test_a_failure_carries_the_installer_s_output(local, tmp_path, tool):
    env = {tool: [*wheels_in(tmp_path), "absent_package"]}
    actor = shoal.remote(runtime_env=env)(type("Actor", (), {"ping": lambda _: None})).remote()
    task = shoal.remote(runtime_env=env)(lambda: None)
    for ref in [actor.ping.remote(), *(task.remote() for _ in range(50))]:
        with pytest.raises(RuntimeEnvSetupError, match=rf"(?s){tool} failed.*absent.package"):
            shoal.get(ref, timeout=100)


def test_shoal_itself_is_skipped_in_an_included_file_too(local, tmp_path, tool):
    write_files(tmp_path, {"needs.txt": "shoal==99"})
    found = run(lambda: shoal.__version__, working_dir=tmp_path, **{tool: ["-r needs.txt"]})
    assert found == shoal.__version__


def test_a_built_wheel_keeps_the_extras_that_were_asked_for(local, tmp_path, tool):
    build_wheel(tmp_path, "needed", "2")
    project = write_project(tmp_path / "p", "needy", "", ["needed; extra == 'more'"])
    assert run(version_of("needed"), **{tool: [*wheels_in(tmp_path), f"{project}[more]"]}) == "2"


def test_pip_check_finds_a_broken_install(local, tmp_path):
    wheel = build_wheel(tmp_path, "needy", requires=["absent"])
    pip = {"packages": [str(wheel)], "pip_install_options": ["--no-deps"], "pip_check": True}
    with pytest.raises(RuntimeEnvSetupError, match=r"needy 1\.0 requires absent"):
        run(lambda: None, pip=pip)


def test_a_slow_set_up_holds_up_no_other_work_and_is_stopped(local, tmp_path):
    os.mkfifo(tmp_path / "never.txt")
    env = {"pip": [f"-r {tmp_path}/never.txt"], "config": {"setup_timeout_seconds": 2}}
    stuck = shoal.remote(runtime_env=env)(lambda: None).remote()
    assert run(lambda: 1) == 1
    with pytest.raises(RuntimeEnvSetupError, match=r"setup_timeout_seconds \(2\)"):
        shoal.get(stuck, timeout=100)


def test_an_installer_ends_with_its_node(disconnected, tmp_path, log):
    backend = f"import os, signal\nprint(os.getpid(), file=open({str(tmp_path / 'log')!r}, 'a'))\n"
    project = "[build-system]\nrequires = []\nbuild-backend = 'stuck'\nbackend-path = ['.']"
    write_files(tmp_path, {"p/stuck.py": f"{backend}signal.pause()", "p/pyproject.toml": project})
    shoal.init("local", num_cpus=1, include_dashboard=False, runtime_env={"pip": [f"{tmp_path}/p"]})
    ref = shoal.remote(lambda: None).remote()  # noqa: F841
    (pid,) = log.wait_for(1)
    shoal.shutdown()
    eventually(lambda: not is_alive(pid))


def test_a_job_s_environment_reaches_every_node_and_is_installed_once(cluster, tmp_path):
    for name in "ab":
        cluster.add_node(num_cpus=1, resources={name: 1})
    write_files(tmp_path, {"project/helper.py": "VERSION = 7"})
    env = {"working_dir": tmp_path / "project", "pip": [str(build_wheel(tmp_path, "built"))]}
    shoal.init(cluster.address, runtime_env=env)

    @shoal.remote
    def look():
        made_at = os.stat(importlib.import_module("built").__file__).st_ctime_ns
        return version_of("helper")(), made_at

    first, second = shoal.get([look.options(resources={name: 1}).remote() for name in "ab"])
    assert first == second
    assert first[0] == 7
    assert shoal.get_runtime_context().runtime_env.working_dir().startswith("gcs://")


def test_an_environment_is_held_in_the_cache_until_no_worker_has_it(cluster, tmp_path, monkeypatch):
    head = cluster.add_node().started
    (tmp_path / "a.zip").write_bytes(zipped({"file": ""}))
    env = json.dumps({"working_dir": (tmp_path / "a.zip").as_uri()})
    monkeypatch.setattr("shoal.node.environments._SWEEP_S", 0.01)
    monkeypatch.setattr("shoal.node.environments._IDLE_KEPT_S", 0)
    loop = Loop(b"", Credentials(head.token))
    room = DiskRoom(1.0, [], memory_usage)
    environments = Environments(loop, str(tmp_path), room, parse_address(head.address, 0))
    shoal.init(cluster.address)
    job, ready, kept = connected().job, [], []

    def survives_eviction():
        Cache(tmp_path, max_entries=0).hold(len(kept), str, Deadline(-1)).lock.close()
        kept.append(os.path.exists(ready[0].cwd))

    def in_use():
        if ready:
            survives_eviction()
        if len(kept) < 2:
            return {(job.id, env)}
        loop.stop()
        return set()

    environments.in_use = in_use
    environments.prepare(env, job, ready.append)
    loop.run()
    loop.close()
    survives_eviction()
    assert kept == [True, True, False]
