"""Workers that are forked with a library imported, and that differ in nothing else."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import shoal
from shoal import exceptions
from shoal.calling import preloading
from steering import PATIENCE_S, eventually, is_alive

LIBRARY = """
import os
IMPORTER = os.getpid()
SEEN = {name: os.environ.get(name) for name in ("COLOUR", "OMP_NUM_THREADS")}
"""


def only_in_a_preloader(code):
    return f"{LIBRARY}\nif open('/proc/self/comm').read() == 'shoal-preloader\\n': {code}"


@pytest.fixture
def install(tmp_path, monkeypatch, disconnected):
    """Installs modules, of which the workers of `some.library` need those that are `wanted`."""
    site = tmp_path / "site"
    (site / "some-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(site)

    def install(wanted=None, **sources):
        for name, source in sources.items():
            (site / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.setitem(preloading.needs, "some.library", lambda: wanted or sources)

    return install


def start(**settings):
    shoal.init("local", num_cpus=4, include_dashboard=False, _system_config=settings)


class Plain:
    def run(self, function, *args):
        return function(*args)


class OfLibrary(Plain):
    __module__ = "some.library.workers"


@shoal.remote
class Worker(OfLibrary):
    pass


def run(actor, function, *args):
    return shoal.get(actor.run.remote(function, *args), timeout=PATIENCE_S)


def importer(name="heavy"):
    """The pid of the process that imported it, or None if that is this one."""
    pid = __import__(name).IMPORTER
    return None if pid == os.getpid() else pid


def test_a_library_s_workers_share_one_import_and_other_workers_have_none(install):
    install(heavy=LIBRARY)
    start()

    def task():
        return importer()

    task.__module__ = "some.library.tasks"
    importers = {run(Worker.remote(), importer) for _ in range(3)}
    assert importers == {shoal.get(shoal.remote(task).remote())} != {None}
    assert not run(shoal.remote(Plain).remote(), lambda: "heavy" in sys.modules)
    plain_task = shoal.remote(lambda: "heavy" in sys.modules)
    assert not run(Worker.remote(), lambda: shoal.get(plain_task.remote()))


def test_each_import_sees_the_variables_of_its_worker(install):
    install(heavy=LIBRARY)
    start()

    def seen(cpus, **env_vars):
        actor = Worker.options(num_cpus=cpus, runtime_env={"env_vars": env_vars}).remote()
        assert run(actor, lambda: env_vars.items() <= os.environ.items())
        return run(actor, lambda: (importer(), *sys.modules["heavy"].SEEN.values()))

    threads = os.environ.get("OMP_NUM_THREADS")
    plain, red, wide = seen(0), seen(0, COLOUR="red"), seen(2)
    assert plain[1:] == (None, threads or "1")
    assert red[1:] == ("red", threads or "1")
    assert wide[1:] == (None, threads or "2")
    assert seen(0, CUDA_VISIBLE_DEVICES="3") == plain
    assert None not in (plain[0], red[0], wide[0])


def test_a_variable_that_an_import_changes_stays_changed(install):
    install(heavy="import os; os.environ['COLOUR'] += ' and green'")
    start()
    actor = Worker.options(runtime_env={"env_vars": {"COLOUR": "red"}}).remote()
    assert run(actor, lambda: os.environ["COLOUR"]) == "red and green"


def test_workers_draw_different_random_numbers(install):
    pytest.importorskip("torch")
    install(["random", "numpy.random", "torch"])
    start()

    def draw():
        modules = sys.modules
        torch = modules["torch"].rand(1, dtype=modules["torch"].float64).item()
        return modules["random"].random(), modules["numpy.random"].random(), torch

    first, second = (run(Worker.remote(), draw) for _ in range(2))
    assert all(one != other for one, other in zip(first, second, strict=True))


@pytest.mark.parametrize(
    "trouble",
    [
        "raise ImportError",
        "import no_such_module",
        "os.abort()",
        "FILE = open(__file__)",
        "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
    ],
)
def test_a_module_that_cannot_be_shared_is_left_to_each_worker(install, trouble):
    install(["awkward", "absent", "heavy"], awkward=only_in_a_preloader(trouble), heavy=LIBRARY)
    start()
    actor = Worker.remote()
    assert run(actor, importer, "awkward") is None
    assert run(actor, importer, "heavy") is not None


def test_a_program_s_own_module_that_hides_an_installed_one_runs_in_each_worker(
    install, tmp_path, monkeypatch
):
    install(["heavy"], heavy="import helper", helper=LIBRARY)
    (own := tmp_path / "own").mkdir()
    (own / "helper.py").write_text(f"{LIBRARY}\nopen({str(own)!r} + f'/{{IMPORTER}}.ran', 'x')")
    monkeypatch.syspath_prepend(own)
    start()
    pid = run(Worker.remote(), lambda: __import__("heavy").helper.IMPORTER)
    assert [each.stem for each in own.glob("*.ran")] == [str(pid)]


def test_an_import_that_hangs_holds_up_only_the_library_s_workers_and_not_for_ever(install):
    install(heavy=only_in_a_preloader("import signal; signal.pause()"))
    start(preload_timeout_ms=300)
    assert [run(Worker.remote(), importer) for _ in range(2)] == [None, None]


def test_a_worker_that_waits_for_an_import_holds_up_nothing_and_can_be_killed(install, tmp_path):
    hang = f"open({str(tmp_path / 'hung')!r}, 'x'); import signal; signal.pause()"
    install(heavy=only_in_a_preloader(hang))
    start(preload_timeout_ms=3_600_000)
    waiting = Worker.options(num_cpus=2).remote()
    eventually((tmp_path / "hung").exists)
    assert run(shoal.remote(Plain).remote(), int) == 0
    shoal.kill(waiting)
    with pytest.raises(exceptions.ActorDiedError):
        run(waiting, int)
    assert shoal.get(shoal.remote(num_cpus=4)(lambda: 1).remote(), timeout=PATIENCE_S) == 1


def test_workers_outlive_their_preloader_and_end_like_any_other(install):
    install(heavy=LIBRARY)
    start()
    actor = Worker.remote()
    first = run(actor, importer)
    os.kill(first, signal.SIGKILL)
    eventually(lambda: not is_alive(first))
    assert run(Worker.remote(), importer) not in (None, first)
    child = run(actor, lambda: os.posix_spawnp("sleep", ["sleep", "600"], {}, setsid=True))
    with pytest.raises(exceptions.ActorDiedError, match="exited with status 3"):
        run(actor, os._exit, 3)
    assert not is_alive(child)


def test_each_node_has_a_preloader_which_ends_with_the_job(install, cluster):
    install(heavy=LIBRARY)
    for name in "ab":
        cluster.add_node(num_cpus=1, resources={name: 1})
    shoal.init(cluster.address)
    lasting = [Worker.options(resources={name: 1}, lifetime="detached").remote() for name in "ab"]
    preloaders = {run(actor, importer) for actor in lasting}
    workers = [run(actor, os.getpid) for actor in lasting]
    assert len(preloaders - {None}) == 2
    shoal.shutdown()
    eventually(lambda: not any(map(is_alive, preloaders)))
    assert all(map(is_alive, workers))


def test_a_node_has_only_a_few_preloaders(install):
    install(heavy=LIBRARY)
    start()
    envs = [{"env_vars": {"COLOUR": str(number)}} for number in range(8)]
    actors = [Worker.options(runtime_env=env).remote() for env in envs]
    importers = {run(actor, importer) for actor in actors} - {None}
    assert 0 < sum(Path(f"/proc/{pid}").exists() for pid in importers) <= 4


def test_a_timeout_of_zero_turns_preloading_off(install):
    install(heavy=LIBRARY)
    start(preload_timeout_ms=0)
    assert run(Worker.remote(), importer) is None
