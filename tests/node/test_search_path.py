"""Which of several modules of one name a job's processes import."""

import importlib
import importlib.metadata
import os
import subprocess
import sys

import pytest

import shoal
from archives import build_wheel, write_files
from programs import run_script
from shoal.job_submission import JobSubmissionClient
from steering import eventually

pytestmark = pytest.mark.usefixtures("own_cache_and_no_index", "disconnected")
LOCAL = {"address": "local", "num_cpus": 1, "include_dashboard": False}
NOT_UTF8 = os.fsdecode(b"caf\xe9")


def run(function, **env):
    return shoal.get(shoal.remote(function).options(runtime_env=env).remote(), timeout=100)


def seen(name):
    """By a task, and by a program that it starts in another folder."""

    def look():
        program = f"import {name}; print(getattr({name}, 'EDITION', 'none'), end='')"
        child = subprocess.check_output([sys.executable, "-c", program], cwd="/", text=True)
        return getattr(importlib.import_module(name), "EDITION", "none"), child

    return look


def submit(head, line, **options):
    client = JobSubmissionClient(f"shoal://{head.started.client_address}")
    job = client.submit_job(entrypoint=line, **options)
    eventually(lambda: client.get_job_status(job).is_terminal(), 100)
    return client.get_job_logs(job)


@pytest.fixture
def on_python_path(tmp_path, monkeypatch):
    """A folder of the driver's, which a node that it starts inherits."""
    folder = write_files(
        tmp_path / "old", dict.fromkeys(["joblib.py", "other.py"], "EDITION='old'")
    )
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])


def test_a_pin_beats_the_python_path_of_the_driver_and_of_the_node(tmp_path, on_python_path, tool):
    shoal.init(**LOCAL)
    pin = {tool: [str(build_wheel(tmp_path, "joblib", "0.0.1", edition="pinned"))]}
    assert run(seen("joblib"), **pin) == ("pinned", "pinned")
    assert run(seen("other"), **pin) == run(seen("joblib")) == ("old", "old")


def test_so_does_a_pin_that_the_node_s_site_satisfies(on_python_path):
    shoal.init(**LOCAL)
    pin = f"joblib=={importlib.metadata.version('joblib')}"
    assert run(seen("joblib"), pip=[pin]) == ("none", "none")


def test_a_wheel_is_installed_though_the_node_has_its_version(tmp_path):
    shoal.init(**LOCAL)
    wheel = build_wheel(tmp_path, "joblib", importlib.metadata.version("joblib"), edition="mine")
    assert run(seen("joblib"), pip=[str(wheel)]) == ("mine", "mine")


def test_a_module_beside_the_script_beats_a_package_as_it_does_in_python(tmp_path):
    write_files(tmp_path, {"gadget.py": "EDITION = 'beside'"})
    source = f"""
        import sys, shoal
        shoal.init(**{LOCAL}, runtime_env={{"pip": [sys.argv[1]]}})
        print(shoal.get(shoal.remote(lambda: __import__("gadget").EDITION).remote()))
    """
    assert run_script(tmp_path, source, build_wheel(tmp_path, "gadget"))[0] == "beside\n"


def test_a_submitted_job_s_tasks_import_what_its_driver_does(cluster, tmp_path, on_python_path):
    head = cluster.add_node(client_port=0, resources={"a": 1}, temp_dir=str(tmp_path / "a"))
    cluster.add_node(resources={"b": 1}, temp_dir=str(tmp_path / "b"))
    program = (
        "import os, shoal\n"
        "def look():\n"
        "    import click, helper, joblib\n"
        "    return click.EDITION, joblib.EDITION, helper.__file__.startswith(os.getcwd())\n"
        "print(*look(), *shoal.get(shoal.remote(look).options(resources={'b': 1}).remote()))\n"
    )
    write_files(tmp_path, {"app/src/main.py": program, "app/src/helper.py": ""})
    pins = [str(build_wheel(tmp_path, name, edition="pinned")) for name in ("click", "joblib")]
    env = {"working_dir": str(tmp_path / "app"), "pip": pins}
    said = submit(head, "python src/main.py", runtime_env=env, entrypoint_resources={"a": 1})
    assert said.split() == ["pinned", "pinned", "True"] * 2


def test_a_relative_python_path_starts_in_the_worker_s_folder(tmp_path, monkeypatch, cluster):
    for name in ("node", "driver", "uploaded"):
        write_files(tmp_path, {f"{name}/src/gadget.py": f"EDITION = {name!r}"})
    monkeypatch.chdir(tmp_path / "node")
    cluster.add_node()
    monkeypatch.chdir(tmp_path / "driver")
    shoal.init(cluster.address, runtime_env={"env_vars": {"PYTHONPATH": "src"}})
    assert run(seen("gadget")) == ("driver", "driver")
    assert run(seen("gadget"), working_dir=tmp_path / "uploaded") == ("uploaded", "uploaded")


def test_the_job_s_python_path_beats_the_driver_s(tmp_path, on_python_path):
    write_files(tmp_path, {"new/other.py": "EDITION = 'new'"})
    shoal.init(**LOCAL)
    assert run(seen("other"), env_vars={"PYTHONPATH": f"{tmp_path}/new"}) == ("new", "new")


def test_a_folder_in_the_working_dir_is_imported_from_the_upload(tmp_path, monkeypatch):
    write_files(tmp_path, {"src/gadget.py": "EDITION = 'uploaded'"})
    monkeypatch.syspath_prepend(tmp_path / "src")
    shoal.init(**LOCAL, runtime_env={"working_dir": tmp_path})
    write_files(tmp_path, {"src/gadget.py": "EDITION = 'edited since'"})
    assert run(lambda: importlib.import_module("gadget").EDITION) == "uploaded"


@pytest.mark.parametrize("as_client", [False, True])
def test_paths_and_variables_need_not_be_utf8(cluster, tmp_path, monkeypatch, as_client):
    folder = write_files(tmp_path / NOT_UTF8, {"gadget.py": "EDITION = 'found'"})
    monkeypatch.setenv("NODE_S", NOT_UTF8)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    head = cluster.add_node(client_port=0).started
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "orig_argv", ["python", NOT_UTF8])
    address = f"shoal://{head.client_address}" if as_client else head.address
    shoal.init(address, runtime_env={"env_vars": {"GIVEN": NOT_UTF8, "COPIED": "${NODE_S}"}})

    def look():
        variables = os.environ["GIVEN"], os.environ["COPIED"]
        return importlib.import_module("gadget").EDITION, os.getcwd(), *variables

    assert run(look) == ("found", str(folder), NOT_UTF8, NOT_UTF8)
    wheel = str(build_wheel(folder, "built"))
    assert run(lambda: importlib.import_module("built").VERSION, pip=[wheel]) == "1.0"


def test_nor_need_the_temporary_folder(tmp_path, monkeypatch):
    folder = write_files(tmp_path / NOT_UTF8, {"app/gadget.py": "EDITION = 'found'"})
    monkeypatch.setenv("TMPDIR", str(folder))
    context = shoal.init(**LOCAL)
    assert context["session_dir"].startswith(str(folder))
    assert run(seen("gadget"), working_dir=folder / "app") == ("found", "found")
