import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal_operator.plan.actions import CreateReplica
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.pods import Problem


def test_a_new_cluster_gets_its_pods_and_then_the_plan_rests(world):
    world.add_group(replicas=2)
    world.settle()
    assert len(world.pods) == 3
    kinds = sorted(body["kind"] for body in world.dependents.values())
    assert kinds == ["PersistentVolumeClaim", *["PodDisruptionBudget"] * 2, "Service"]
    assert world.condition("Ready").status == "True"
    assert world.status["resources"]["CPU"] == "4"
    world.now += 10_000
    plan = world.plan()
    assert plan.actions == [] and plan.status == world.cluster().status


def test_no_pod_starts_before_its_network_policy_exists(world):
    world.settle()
    world.spec["networkPolicy"] = {"enabled": True}
    world.add_group(replicas=1)
    assert not any(isinstance(action, CreateReplica) for action in world.step())
    assert [type(action) for action in world.step()] == [CreateReplica]


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"replicas": 9, "maxReplicas": 3}, 3),
        ({"minReplicas": 2}, 2),
        ({"replicas": 2, "minReplicas": 1, "suspend": True}, 0),
        ({"replicas": 120}, 120),
    ],
)
def test_the_size_stays_within_its_bounds(world, fields, count):
    world.add_group(**fields)
    world.settle()
    assert len(world.names()) == count


def test_scaling_down_takes_the_unready_then_the_idle_and_drivers_last(world):
    group = world.add_group(replicas=4)
    world.settle()
    unready, idle, busy, owner = world.names()
    world.pods[unready]["status"] = {}
    world.nodes = {busy: {"idle_s": 0}, owner: {"owns_references": True}}
    for replicas in (3, 2, 1, 0):
        group["replicas"] = replicas
        world.settle(kubelets=False)  # so the earlier ones are still draining
        assert len(world.names()) == replicas
    assert [name for name, _ in world.removed] == [unready, idle, busy, owner]


def test_a_ready_worker_is_not_scaled_away_while_the_head_is_gone(world):
    group = world.add_group(replicas=1)
    world.settle()
    world.evict("demo-head")
    group["replicas"] = 0
    world.settle(kubelets=False)
    assert len(world.names()) == 1
    world.settle()
    assert world.names() == []


def test_a_named_worker_goes_and_its_name_is_never_used_again(world):
    group = world.add_group(replicas=2)
    world.settle()
    first, second = world.names()
    group |= {"replicas": 1, "scaleStrategy": {"workersToDelete": [second]}}
    world.settle()
    assert world.names() == [first]
    group["replicas"] = 2
    world.settle()
    assert len(world.names()) == 2 and len(world.removed) == 1


def test_a_removed_group_takes_its_pods_and_its_budget(world):
    world.add_group(replicas=2)
    world.settle()
    world.spec["workerGroupSpecs"].clear()
    world.settle()
    assert list(world.pods) == ["demo-head"] and len(world.dependents) == 3


def test_a_replica_of_several_hosts_is_replaced_whole(world):
    world.add_group(replicas=2, numOfHosts=2)
    world.settle()
    before = world.names()
    del world.pods[before[0]]
    world.settle()
    assert world.removed == [(before[1], "Incomplete")]
    assert len(world.names()) == 4 and world.budget("work") == 3


def test_a_second_head_waits_for_the_first_to_be_gone(world):
    world.settle()
    world.evict("demo-head")
    assert world.step() == []
    world.now += 1000
    assert world.step() == []
    assert world.condition("Degraded").reason == "HeadStuck"


def test_a_refused_template_costs_no_pod_and_other_groups_are_still_repaired(world):
    world.add_group(replicas=2)
    gone, _ = world.add_group("gone", replicas=1), world.add_group("sound", replicas=1)
    world.settle()
    world.spec["workerGroupSpecs"].remove(gone)
    world.spec["workerGroupSpecs"][0] |= {"replicas": 1, "labels": {"new": "yes"}}
    world.seen["refusals"] = {"work": Problem("InvalidSpec", "no")}
    del world.pods[world.names("sound")[0]]
    world.settle()
    assert world.removed == [] and len(world.names("sound")) == 1
    assert world.condition("Ready").reason == "InvalidSpec"


def test_creation_waits_out_its_backoff_and_the_reason_is_shown(world):
    world.settle()
    world.add_group(replicas=1)
    backoff = world.seen["backoff"] = Backoff()
    for _ in range(3):
        backoff.fail("work", Problem("QuotaExceeded", "full"), world.now)
    world.now += 3
    world.settle()
    assert world.names() == [] and world.condition("Ready").reason == "QuotaExceeded"
    world.now += 1
    world.settle()
    assert world.plan().recovered == ["work"] and world.condition("Degraded").status == "False"


def container_state(**state):
    return {"containerStatuses": [{"name": "node", **state}]}


@pytest.mark.parametrize(
    ("status", "policy", "replaced"),
    [
        ({"phase": "Failed", "reason": "Evicted"}, "Always", True),
        (container_state(state={"terminated": {"exitCode": 1}}), "Never", True),
        (container_state(state={"terminated": {"exitCode": 0}}), "OnFailure", True),
        (container_state(state={"terminated": {"exitCode": 1}}), "Always", False),
    ],
)
def test_a_pod_is_replaced_only_if_the_kubelet_will_not_restart_it(world, status, policy, replaced):
    world.add_group(replicas=1)["template"]["spec"]["restartPolicy"] = policy
    world.settle()
    [name] = world.names()
    world.pods[name]["status"] = status
    world.settle()
    assert (world.names() != [name]) == replaced and len(world.names()) == 1


def test_a_crash_shows_its_output_and_image_pulls_do_not_rewrite_the_status(world):
    world.settle()
    head = world.pods["demo-head"]
    head["status"] = container_state(lastState={"terminated": {"exitCode": 2, "message": "boom"}})
    world.step()
    assert "status 2. boom" in world.condition("Ready").message
    statuses = []
    for reason in ("ErrImagePull", "ImagePullBackOff"):
        head["status"] = container_state(state={"waiting": {"reason": reason, "message": reason}})
        world.step()
        statuses.append(world.status)
    assert statuses[0] == statuses[1] and world.condition("Ready").reason == "ErrImagePull"


def test_drift_in_a_service_is_repaired_but_the_server_s_defaults_are_no_drift(world):
    world.settle()
    service = world.dependents["Service/demo-head-svc"]["spec"]
    service["clusterIP"] = "10.0.0.1"
    service["ports"][0]["protocol"] = "TCP"
    assert world.step() == []
    service["ports"].pop()
    assert len(world.step()) == 1


def test_the_claim_survives_a_suspension_and_being_taken_over_by_name(world):
    world.spec["suspend"] = True
    world.settle()
    world.spec["journal"] = {"claimName": "demo-journal"}
    world.settle()
    assert "PersistentVolumeClaim/demo-journal" in world.dependents and not world.pods
    assert world.condition("Suspended").status == "True"


EVENTS = st.one_of(
    st.tuples(st.just("replicas"), st.integers(0, 5)),
    st.tuples(st.just("image"), st.sampled_from(["shoal:1", "shoal:2", "broken"])),
    st.tuples(st.just("suspend"), st.booleans()),
    st.tuples(st.sampled_from(["crash", "lose"]), st.integers(0, 4)),
    st.tuples(st.sampled_from(["step", "start_pods", "end_drains"]), st.none()),
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(EVENTS, max_size=25), st.integers(1, 2), st.sampled_from(["RollingUpdate", "Recreate"])
)
def test_any_history_of_edits_losses_and_crashes_ends_in_the_spec(new_world, events, hosts, kind):
    world = new_world()
    world.spec["upgradeStrategy"] = {"type": kind}
    group = world.add_group(replicas=2, numOfHosts=hosts)
    world.settle()
    for event, value in events:
        if event == "replicas":
            group["replicas"] = value
        elif event == "image":
            world.set_image(value)
        elif event == "suspend":
            world.spec["suspend"] = value
        elif event == "crash":
            world.step(crash_after=value)
        elif event == "lose":
            world.pods = {k: v for i, (k, v) in enumerate(world.pods.items()) if i != value}
        else:
            getattr(world, event)()
    world.spec["suspend"] = False
    world.set_image("shoal:3")
    world.settle()
    assert world.images() == ["shoal:3"] * (1 + group["replicas"] * hosts)
    assert world.condition("Ready").status == world.condition("UpToDate").status == "True"


def test_a_claim_without_a_class_takes_the_first_that_is_named_and_then_keeps_it(world):
    def claim_class(**journal):
        world.spec["journal"] = journal
        world.settle()
        spec = world.dependents["PersistentVolumeClaim/demo-journal"]["spec"]
        return spec.get("storageClassName"), len(world.status.get("warnings", []))

    assert claim_class() == (None, 0)
    assert claim_class(storageClassName="fast") == ("fast", 0)
    assert claim_class(storageClassName="slow") == ("fast", 1)
    assert claim_class() == ("fast", 0)


def test_a_service_field_left_empty_for_the_server_is_no_drift(world):
    world.spec["headGroupSpec"]["headService"] = {"spec": {"clusterIP": ""}}
    world.settle()
    world.dependents["Service/demo-head-svc"]["spec"]["clusterIP"] = "10.0.0.1"
    assert world.step() == []


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "ray stop"]}}}}, "drain"),
        ({"command": ["ray", "start"], "args": ["--block"]}, "exec $SHOAL_START_COMMAND"),
    ],
)
def test_a_ray_command_left_in_a_template_is_warned_of(world, written, words):
    world.add_group()["template"]["spec"]["containers"][0] |= written
    world.settle()
    [warning] = world.status["warnings"]
    assert "Group work" in warning and words in warning
