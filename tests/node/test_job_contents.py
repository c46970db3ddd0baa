"""Each job looks at its sources once, and has files of its own."""

import importlib
import io
import os
import sys
from pathlib import Path

import pytest

import shoal
from archives import build_wheel, write_files, write_project, zipped
from shoal.cluster_utils import Cluster
from shoal.environments.packages import Packages
from shoal.exceptions import RuntimeEnvSetupError
from shoal.job_submission import JobSubmissionClient
from shoal.lifecycle import connected
from shoal.node import job_contents
from shoal.node.environment_cache import Cache, Deadline
from shoal.node.job_contents import ChangedError, JobContents, Made
from shoal.wire.messages.head import KvList
from shoal.wire.messages.packages import SPARE_PREFIX
from steering import eventually

pytestmark = pytest.mark.usefixtures("own_cache_and_no_index", "disconnected")


@pytest.fixture(scope="module")
def machines(own_cache_and_no_index, tmp_path_factory):
    """Two, each with a cache of its own."""
    nodes = Cluster()
    for name, ports in ("a", {"client_port": 0, "dashboard_port": 0}), ("b", {}):
        folder = str(tmp_path_factory.mktemp(name))
        nodes.add_node(num_cpus=1, resources={name: 9}, temp_dir=folder, **ports)
    yield nodes
    nodes.shutdown()


def on(machine, function, **env):
    options = {"resources": {machine: 1}, "runtime_env": env}
    return shoal.get(shoal.remote(function).options(**options).remote(), timeout=100)


def edition():
    gadget = importlib.import_module("gadget")
    return gadget.EDITION or gadget.VERSION


def archive(folder, text):
    (folder / "main.zip").write_bytes(zipped({"top/gadget.py": f"EDITION = {text!r}"}))
    return (folder / "main.zip").as_uri()


def wheel(folder, text):
    return str(build_wheel(folder, "gadget", edition=text))


def included(folder, text):
    write_files(folder, {"outer.txt": "-r in/inner.txt", "in/.keep": ""})
    (folder / "in/inner.txt").write_text(wheel(folder, text), "utf-16")
    return [f"-r {folder}/outer.txt"]


def constrained(folder, text):
    for version in "12":
        build_wheel(folder, "gadget", version)
    outer = "-f ..\ngadget\n-c limits.txt"
    write_files(folder, {"in/outer.txt": outer, "in/limits.txt": f"gadget=={text}"})
    return [f"-r {folder}/in/outer.txt"]


def unpinned(folder, text):
    name = build_wheel(folder, "gadget", text).name
    with open(write_files(folder, {"gadget/.keep": ""}) / "gadget/index.html", "a") as page:
        page.write(f'<a href="../{name}">{name}</a>')
    return [f"--index-url {folder.as_uri()}", "gadget"]


def linked(folder, text):
    wheel(folder, text)
    return [f"--find-links {folder}", "gadget==1.0"]


def check_once_a_job(machines, change):
    with shoal.init(machines.address, runtime_env=change("1")):
        assert on("a", edition) == "1"
        env = change("2")
        assert on("b", edition) == on("a", edition, env_vars={"OTHER": "worker"}) == "1"
    with shoal.init(machines.address, runtime_env=env):
        assert on("a", edition) == "2"


@pytest.mark.parametrize("field", ["working_dir", "py_modules"])
def test_an_archive_s_uri_is_read_once_a_job(machines, tmp_path, field):
    def change(text):
        uri = archive(tmp_path, text)
        return {field: uri if field == "working_dir" else [uri]}

    check_once_a_job(machines, change)


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(lambda at, text: [str(write_project(at, "gadget", text))], id="source"),
        included,
        constrained,
        unpinned,
        linked,
    ],
)
def test_requirements_are_resolved_once_a_job(machines, tmp_path, tool, lines):
    variables = {"PIP_NO_INDEX": "0"} if lines is unpinned else {}
    check_once_a_job(machines, lambda text: {tool: lines(tmp_path, text), "env_vars": variables})


@pytest.mark.parametrize("wanted", ["gadget[more]", "outer"])
def test_an_extra_is_installed_from_a_folder_of_links(machines, tmp_path, tool, wanted):
    build_wheel(tmp_path, "outer", requires=["gadget[more]"])
    build_wheel(tmp_path, "gadget", requires=["addition; extra == 'more'"])
    build_wheel(tmp_path, "addition", "3")
    with shoal.init(machines.address, runtime_env={tool: [f"--find-links {tmp_path}", wanted]}):
        assert on("a", lambda: importlib.import_module("addition").VERSION) == "3"


def test_a_requirements_file_given_by_its_path_is_read_once_a_job(machines, tmp_path):
    with shoal.init(machines.address):
        for text in "12":
            path = write_files(tmp_path, {"needs.txt": str(build_wheel(tmp_path, "gadget", text))})
            assert on("a", edition, pip=str(path / "needs.txt")) == "1"


def test_a_wheel_that_is_uploaded_again_under_its_name_is_read_once_a_job(machines, tmp_path):
    def change(text):
        store.put("gadget.whl", io.BytesIO(Path(wheel(tmp_path, text)).read_bytes()))
        return {"py_modules": ["gcs://gadget.whl"]}

    with shoal.init(machines.address):
        store = Packages(connected().ask)
        env = change("1")
        assert on("a", edition, **env) == "1"
        assert on("b", edition, **change("2")) == "1"
    with shoal.init(machines.address):
        assert on("a", edition, **env) == "2"


def test_a_detached_actor_restarts_with_its_job_s_content_on_a_new_node(cluster, tmp_path):
    head = cluster.add_node(num_cpus=1, client_port=0)
    first = cluster.add_node(resources={"spot": 1}, temp_dir=str(tmp_path / "first"))
    env = {"working_dir": archive(tmp_path, "1")}
    reader = shoal.remote(type("Reader", (), {"read": lambda _: edition()})).options(
        name="reader", lifetime="detached", max_restarts=1, resources={"spot": 1}, runtime_env=env
    )
    with shoal.init(f"shoal://{head.started.client_address}", namespace="n"):
        assert shoal.get(reader.remote().read.remote()) == "1"
    archive(tmp_path, "2")
    cluster.remove_node(first)
    cluster.add_node(resources={"spot": 1}, temp_dir=str(tmp_path / "second"))
    with shoal.init(cluster.address, namespace="n"):
        job_contents.forget_ended_jobs(connected().ask)
        read = shoal.get_actor("reader").read.options(max_task_retries=-1)
        assert shoal.get(read.remote()) == "1"


def test_without_a_spare_a_changed_source_is_an_error(machines, tmp_path, monkeypatch):
    monkeypatch.setattr(job_contents, "MAX_SPARE_BYTES", 0)
    shoal.init(machines.address)

    def read(machine, source):
        cache, job = Cache(tmp_path / machine), connected().job
        os.makedirs(cache.root)
        contents = JobContents(job.id, connected().ask, cache, Deadline(60))
        with contents.settled("uri", lambda file, _: file.write(source) and Made()) as content:
            return content.archive.read()

    assert read("a", b"old") == read("b", b"old") == b"old"
    with pytest.raises(ChangedError, match="changed since this job"):
        read("c", b"new")


def tally():
    with open("tally", "a+") as file:
        file.write("y")
        file.seek(0)
        return file.read(), os.getcwd()


@pytest.mark.parametrize("as_client", [False, True])
def test_each_job_has_a_copy_of_its_own_which_ends_with_it(machines, tmp_path, as_client):
    head = machines.head_node.started
    address = f"shoal://{head.client_address}" if as_client else head.address
    env, copies = {"working_dir": write_files(tmp_path, {"tally": "x"})}, []
    for _ in range(2):
        with shoal.init(address, runtime_env=env):
            text, copy = on("a", tally)
            assert (text, on("a", tally, env_vars={"OTHER": "worker"})[0]) == ("xy", "xyy")
        copies.append(copy)
    eventually(lambda: not any(map(os.path.exists, copies)))


def test_the_head_forgets_what_an_ended_job_settled(machines, tmp_path):
    with shoal.init(machines.address, runtime_env={"working_dir": archive(tmp_path, "1")}):
        on("a", edition)
    shoal.init(machines.address)

    def kept():
        spares = KvList("shoal.packages.1", f"about/{SPARE_PREFIX}".encode())
        return connected().ask(spares) + connected().ask(KvList("shoal.contents.1"))

    eventually(lambda: not kept())


def test_a_node_that_stops_removes_its_jobs_copies(tmp_path):
    env = {"working_dir": write_files(tmp_path, {"tally": "x"})}
    with shoal.init("local", num_cpus=1, include_dashboard=False, runtime_env=env):
        _, copy = shoal.get(shoal.remote(tally).remote())
    assert not os.path.exists(copy)


def test_a_submitted_job_s_command_drivers_and_tasks_share_its_copy(machines, tmp_path):
    program = (
        "import shoal\n"
        "mark = shoal.remote(lambda: print(end='t', file=open('tally', 'a'), flush=True))\n"
        "shoal.get(mark.options(resources={'a': 1}).remote())\n"
    )
    env = {"working_dir": str(write_files(tmp_path, {"tally": "x", "main.py": program}))}
    client = JobSubmissionClient(f"shoal://{machines.head_node.started.client_address}")
    line = "printf c >> tally; python main.py; python main.py; cat tally"
    for _ in range(2):
        job = client.submit_job(entrypoint=line, runtime_env=env, entrypoint_resources={"a": 1})
        eventually(lambda: client.get_job_status(job).is_terminal())  # noqa: B023
        assert client.get_job_logs(job) == "xctt"


def test_an_installation_is_shared_until_a_job_writes_into_it(machines, tmp_path):
    def look(spoil):
        found = edition(), sys.prefix, os.stat(sys.modules["gadget"].__file__).st_ctime_ns
        if spoil:
            Path(sys.modules["gadget"].__file__).write_text("EDITION = 'spoilt'")
        return found

    env, seen = {"pip": [wheel(tmp_path, "1")]}, []
    for spoil in (False, True, False):
        with shoal.init(machines.address, runtime_env=env):
            seen.append(on("a", lambda spoil=spoil: look(spoil)))
    assert seen[0] == seen[1]
    assert seen[2][0] == "1"


def test_a_failed_set_up_is_not_the_next_job_s(machines, tmp_path):
    env = {"working_dir": (tmp_path / "main.zip").as_uri()}
    with shoal.init(machines.address, runtime_env=env), pytest.raises(RuntimeEnvSetupError):
        on("a", edition)
    archive(tmp_path, "1")
    with shoal.init(machines.address, runtime_env=env):
        assert on("a", edition) == "1"
