"""After a reload, every task and every new actor runs the code that the driver has."""

import importlib
import sys
import textwrap

import pytest

import shoal
from programs import run_script
from shoal.cluster_utils import Cluster

SOURCE = """
import shoal

LABEL = {label!r}

def helper():
    return {label!r}

def fail():
    raise OSError({label!r})

@shoal.remote
def task():
    return LABEL, helper()

@shoal.remote
class Clerk:
    def ask(self):
        return helper()
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.write("first")
        self.module = importlib.import_module("gadget")

    def write(self, label):
        (self.folder / "gadget.py").write_text(SOURCE.format(label=label))

    def reload(self, label):
        self.write(label)
        importlib.reload(self.module)


@pytest.fixture
def project(tmp_path, monkeypatch, disconnected):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Project(folder)
    del sys.modules["gadget"]


def start(**options):
    shoal.init("local", num_cpus=2, include_dashboard=False, **options)


def batch(function, *args):
    """On workers that have run before, and on new ones."""
    tasks = [function.options(max_calls=calls).remote(*args) for calls in (0, 1, 1, 0, 1, 0)]
    return set(shoal.get(tasks))


@shoal.remote
def call(function):
    return function()


@pytest.mark.parametrize("way", ["shared files", "upload", "client"])
def test_tasks_and_new_actors_run_the_reloaded_code(project, way, request):
    upload = {"working_dir": str(project.folder)}
    if way == "client":
        request.addfinalizer((nodes := Cluster()).shutdown)
        head = nodes.add_node(num_cpus=2, client_port=0)
        shoal.init(f"shoal://{head.started.client_address}", runtime_env=upload)
        request.addfinalizer(shoal.shutdown)
    else:
        start(runtime_env=upload if way == "upload" else None)
    gadget, old_task = project.module, project.module.task
    nested = shoal.remote(lambda: shoal.get(call.remote(gadget.helper)))
    veteran = gadget.Clerk.remote()
    assert shoal.get(veteran.ask.remote()) == "first"
    for label in "first", "second", "third":
        if label != "first":
            project.reload(label)
        assert batch(gadget.task) == batch(old_task) == {(label, label)}
        assert batch(call, gadget.helper) == batch(nested) == {label}
        assert shoal.get(gadget.Clerk.remote().ask.remote()) == label
    assert shoal.get(veteran.ask.remote()) == "first"


def test_a_reloaded_module_stays_as_it_is_until_the_next_reload(project):
    start()
    project.reload("second")
    waiting = call.remote(project.module.helper)
    project.write("third")
    assert batch(call, project.module.helper) == {shoal.get(waiting)} == {"second"}
    with pytest.raises(OSError, match=r"raise OSError\('second'\)"):
        shoal.get(call.remote(project.module.fail))


def test_a_reload_that_does_not_compile_changes_nothing(project):
    start()
    project.reload("second")
    (project.folder / "gadget.py").write_text("def (")
    with pytest.raises(SyntaxError):
        importlib.reload(project.module)
    assert batch(call, project.module.helper) == {"second"}


def test_importing_a_module_afresh_counts_as_a_reload(project):
    start()
    assert shoal.get(call.remote(project.module.helper)) == "first"
    project.write("second")
    del sys.modules["gadget"]
    assert batch(call, importlib.import_module("gadget").helper) == {"second"}


def test_a_task_s_own_reload_reads_the_file(project):
    start()
    project.reload("second")
    project.write("third")
    gadget = project.module
    assert shoal.get(call.remote(lambda: importlib.reload(gadget).LABEL)) == "third"


def test_shutdown_leaves_the_import_system_as_it_was(disconnected):
    start()
    shoal.shutdown()
    assert not [
        each for each in sys.meta_path if type(each).__module__ == "shoal.connecting.reloading"
    ]


def test_a_notebook_s_autoreload_reaches_workers(tmp_path):
    pytest.importorskip("IPython")
    (tmp_path / "gadget.py").write_text("def helper():\n    return 'first'\n")
    source = """
        import os, pathlib, time
        os.environ["IPYTHONDIR"] = os.path.join(os.path.dirname(__file__), "ipython")
        from IPython import InteractiveShell

        def run(cell):
            InteractiveShell.instance().run_cell(cell).raise_error()

        run("%load_ext autoreload\\n%autoreload 2")
        run("import shoal, gadget; _ = shoal.init('local', num_cpus=1, include_dashboard=False)")
        run("ask = shoal.remote(lambda: gadget.helper())")
        run("print(shoal.get(ask.remote()))")
        path = pathlib.Path(__file__).with_name("gadget.py")
        path.write_text(path.read_text().replace("first", "second"))
        os.utime(path, (time.time() + 5,) * 2)
        run("print(gadget.helper(), shoal.get(ask.remote()))")
    """
    assert run_script(tmp_path, textwrap.dedent(source))[0] == "first\nsecond second\n"
