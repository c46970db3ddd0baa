import contextlib
import signal
import subprocess
import time

from kube import PATIENCE, eventually, names
from manifests import NOWHERE, cluster, group, template


def grow(ns, replicas):
    """Returns once an operator has acted."""
    ns.apply(cluster(group(replicas=replicas, template=template(**NOWHERE))))
    eventually(lambda: len(ns.pods("work")) == replicas)


def test_a_leader_whose_pod_is_deleted_hands_over_at_once(ns, operator):
    grow(ns, 1)
    leader = operator.leader()
    [standby] = names(operator.pods()) - {leader}
    assert [operator.metric("shoal_operator_leader", pod) for pod in (leader, standby)] == [1, 0]
    assert operator.metric("shoal_operator_reconcile_seconds_count", standby) == 0

    began = time.monotonic()
    operator.kubectl("delete", "pod", leader, "--wait=false")
    eventually(lambda: operator.leader() not in ("", leader))
    print(f"The Lease changed hands in {time.monotonic() - began:.1f} s.")
    assert time.monotonic() - began < 10 * PATIENCE  # the Lease would have lasted 13 s or more
    grow(ns, 2)
    eventually(lambda: leader not in names(operator.pods()))
    operator.await_replicas()


def test_a_standby_acts_within_20_s_of_a_kill_and_a_frozen_leader_never_again(
    ns, operator, tmp_path
):
    def replica(name, *options):
        """Runs here, where signals can reach it."""
        command = ["shoal-operator", "--host=127.0.0.1", "--port=0", "--lease=test", *options]
        command += [f"--namespace={ns.name}", f"--operator-namespace={ns.name}"]
        log = stack.enter_context((tmp_path / name).open("w"))
        process = stack.enter_context(subprocess.Popen(command, stderr=log))
        stack.callback(process.kill)
        eventually(lambda: "leads" in (tmp_path / name).read_text())
        return process

    with operator.down(), contextlib.ExitStack() as stack:
        first, second = replica("first"), replica("second", "--lease-seconds=9")
        grow(ns, 1)
        assert "Created" not in (tmp_path / "second").read_text()
        first.kill()
        began = time.monotonic()
        grow(ns, 2)
        print(f"The standby made a pod {time.monotonic() - began:.1f} s after the kill.")
        assert time.monotonic() - began < 20 * PATIENCE

        replica("third")
        second.send_signal(signal.SIGSTOP)
        grow(ns, 3)
        said = (tmp_path / "second").read_text()
        second.send_signal(signal.SIGCONT)
        assert second.wait(10) == signal.SIGALRM and (tmp_path / "second").read_text() == said
