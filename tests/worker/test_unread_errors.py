import os
import textwrap

import numpy as np
import pytest

import shoal
from programs import run_script
from shoal.cluster_utils import Cluster
from steering import PATIENCE_S, eventually

PRELUDE = """
    import os, sys, time
    import shoal
    from steering import eventually

    def fail(*_):
        raise KeyError("the cause")

    def task(name, function=fail, **options):
        return shoal.remote(name=name, max_retries=0, **options)(function)

    def actor(name, constructor=lambda *_: None, *args, **options):
        cls = type(name, (), {"__init__": lambda self, *args: constructor(*args) and None})
        return shoal.remote(num_cpus=0, **options)(cls).remote(*args)

    def call(handle, function=lambda: None):
        return handle.__ray_call__.remote(lambda self: function())

    def ended(ref):
        shoal.wait([ref])
        return ref

    def read(refs):
        try:
            shoal.get(refs)
        except Exception:
            return
        raise AssertionError

    def await_death(handle):
        # Through the head, whose update to the creator is then ahead of the answer.
        from shoal.util.state import get_actor

        eventually(lambda: getattr(get_actor(handle._actor_id.hex()), "state", "") == "DEAD")

    shoal.init(sys.argv[1])
"""


@pytest.fixture(scope="module")
def addresses():
    nodes = Cluster()
    head = nodes.add_node(num_cpus=3, client_port=0)
    yield {"driver": nodes.address, "client": f"shoal://{head.started.client_address}"}
    nodes.shutdown()


@pytest.fixture(params=["driver", "client"])
def run(request, addresses, tmp_path):
    """Returns what was reported, by the name of what failed."""

    def run(source, prelude=PRELUDE):
        program = textwrap.dedent(prelude) + textwrap.dedent(source)
        errors = run_script(tmp_path, program, addresses[request.param])[1]
        reports = [each.split(" ", 1) for each in errors.split("Unhandled error: ")[1:]]
        assert len(dict(reports)) == len(reports), errors
        return dict(reports)

    return run


def test_a_task_s_error_is_reported_once_whether_its_reference_is_dropped_or_held(run):
    reports = run("""
        for _ in range(3):
            ended(task("dropped").remote())
        held = ended(task("held").remote())
        ended(task("follower").remote(task("followed").remote()))
        ended(task("bystander", lambda refs: shoal.wait(refs)).remote([task("lent").remote()]))
        ended(task("crashed", lambda: os._exit(1)).remote())
        ended(task("unbuilt", runtime_env={"py_modules": ["file:///absent.zip"]}).remote())
    """)
    assert sorted(reports) == ["crashed", "dropped", "followed", "held", "lent", "unbuilt"]
    assert "KeyError: 'the cause'" in reports["held"]
    assert "WorkerCrashedError" in reports["crashed"]
    assert "RuntimeEnvSetupError" in reports["unbuilt"]


def test_an_actor_s_death_is_reported_with_or_without_calls(run):
    reports = run("""
        await_death(unborn := actor("Unborn", fail))
        await_death(actor("Heir", lambda _: None, task("testator").remote()))
        idle = actor("Idle")
        os.kill(shoal.get(call(idle, os.getpid)), 9)
        await_death(idle)
        busy = actor("Busy")
        call(busy, lambda: os._exit(1))
        ended(call(busy))
        ended(call(actor("Restarted", max_restarts=1), lambda: os._exit(1)))
    """)
    calls = ["Busy.__ray_call__", "Restarted.__ray_call__"]
    assert sorted(reports) == sorted(["Heir", "Idle", "Unborn", *calls])
    assert "the cause" in reports["Unborn"] and "the cause" in reports["Heir"]


def test_an_error_that_a_worker_still_holds_is_reported(run):
    reports = run("""
        def delegate():
            sys.kept = ended(task("delegated").remote())

        boss = actor("Boss")
        shoal.get(call(boss, delegate))
        shoal.get(call(boss))
    """)
    assert list(reports) == ["delegated"]


def test_an_error_that_was_read_anywhere_is_not_reported(run):
    assert not run("""
        import asyncio

        async def wait_for(ref):
            await asyncio.gather(ref, return_exceptions=True)

        read(task("read").remote())
        read(task("one_of_two", num_returns=2).remote()[1])
        read(task("follower").remote(task("followed").remote()))
        shoal.get(task("reader", read).remote([task("lent").remote()]))
        read([ended(task("first").remote()), ended(task("second").remote())])
        batch = [task("batch", lambda s: time.sleep(s) or fail()).remote(s) for s in (0, 0.2)]
        read(batch)
        shoal.wait(batch, num_returns=2)
        asyncio.run(wait_for(task("awaited").remote()))
        read(list(task("generator", lambda: (yield fail())).remote()))
        read(task("crashed", lambda: os._exit(1)).remote())
        await_death(unborn := actor("Unborn", fail))
        read(call(unborn))
        ended(call(unborn))
        lent = actor("Lent", fail)
        shoal.get(task("caller", lambda handle: read(call(handle))).remote(lent))
        await_death(lent)
    """)


def test_what_the_program_asked_for_is_not_reported(run):
    assert not run("""
        def sleep():
            time.sleep(1000)

        for force in (False, True):
            shoal.cancel(ref := task("cancelled", sleep).remote(), force=force)
            ended(task("follower").remote(ref))
        for no_restart in (True, False):
            shoal.get(call(killed := actor("Killed", max_restarts=1)))
            ref = call(killed, sleep)
            shoal.kill(killed, no_restart=no_restart)
            if no_restart:
                ended(ref)
        ended(call(actor("Exited"), shoal.actor.exit_actor))
        shoal.get(call(actor("Dropped")))
        group = shoal.util.placement_group([{"absent": 1}])
        strategy = shoal.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
        ref = task("grouped", num_cpus=0, scheduling_strategy=strategy).remote()
        shoal.util.remove_placement_group(group)
        ended(ref)
    """)


def test_an_actor_whose_name_was_taken_is_not_reported_as_dead(run):
    assert not run("""
        named = shoal.remote(type("Named", (), {})).options(name="taken")
        holder = named.remote()
        try:
            named.remote()
        except ValueError:
            shoal.get(call(shoal.get_actor("taken")))
        else:
            raise AssertionError
    """)


def test_the_report_can_be_turned_off(run):
    prelude = "\n    import os; os.environ['RAY_IGNORE_UNHANDLED_ERRORS'] = '1'" + PRELUDE
    assert not run('ended(task("dropped").remote())', prelude)


def test_a_client_too_old_to_tell_what_it_has_read_gets_no_false_report(run):
    prelude = "\n    from shoal.client import messages; messages.NEWEST_PROTOCOL = 1" + PRELUDE
    assert not run('read(task("read").remote())', prelude)


def test_work_that_crashes_with_no_limit_on_its_retries_is_named(addresses, disconnected, capfd):
    @shoal.remote(max_restarts=-1, num_cpus=0)
    class Phoenix:
        def __init__(self):
            os._exit(1)

    @shoal.remote(max_retries=-1)
    def icarus():
        os._exit(1)

    def both_are_named():
        printed.append(capfd.readouterr().err)
        return all(f"{name} has been tried" in "".join(printed) for name in ("Phoenix", "icarus"))

    shoal.init(addresses["driver"])
    printed, _held = [], [Phoenix.remote(), icarus.remote()]
    eventually(both_are_named)


def test_rebuilding_a_failed_generator_does_not_report_its_error(cluster, capfd):
    @shoal.remote
    def one_then_error():
        yield np.ones(50_000)
        raise KeyError

    cluster.add_node(num_cpus=0)
    shoal.init(cluster.address)
    node = cluster.add_node(num_cpus=1)
    item, error = one_then_error.remote()
    with pytest.raises(KeyError):
        shoal.get(error)
    cluster.remove_node(node, allow_graceful=False)
    cluster.add_node(num_cpus=1)
    assert shoal.get(item, timeout=PATIENCE_S)[0] == 1
    shoal.get(shoal.remote(lambda: None).remote())  # its one CPU is free: the generator has ended
    shoal.shutdown()
    assert "Unhandled error" not in capfd.readouterr().err


def test_a_death_is_named_after_a_call_that_failed_only_once_the_head_had_told_of_it(run):
    reports = run("""
        late = actor("Late")
        os.kill(shoal.get(call(late, os.getpid)), 9)
        await_death(late)
        ended(call(late))
    """)
    assert len(reports) == 1 and next(iter(reports)).startswith("Late")
