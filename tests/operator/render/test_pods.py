import json
import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.model.settings import ORPHAN_EXIT_GRACE_S
from shoal_operator.render import names
from shoal_operator.render.network import render_network_policy, render_services
from shoal_operator.render.site import Site
from shoal_operator.spec.fields import OBJECT_NAME
from shoal_operator.spec.objects import Identity


def options(pod):
    return dict(
        word[2:].split("=", 1) for word in pod["spec"]["containers"][0]["command"] if "=" in word
    )


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"cpu": "500m", "memory": "1.5Gi"}, {"num-cpus": "0.5", "memory": "1610612736"}),
        ({"cpu": 2, "memory": "40G"}, {"num-cpus": "2", "memory": "40000000000", "num-gpus": "0"}),
        ({"amd.com/gpu": 2}, {"num-gpus": "2", "num-cpus": None, "memory": None}),
        ({"nvidia.com/mig-1g.5gb": "3"}, {"num-gpus": "3"}),
        ({"google.com/tpu": "4"}, {"resources": '{"TPU":4.0}'}),
    ],
)
def test_a_node_offers_what_its_container_is_limited_to(world, limits, expected):
    world.add_group(limits=limits)
    assert {name: options(world.render()).get(name) for name in expected} == expected


def test_resources_override_start_params_which_override_limits(world):
    params = {"num-cpus": "3", "num-gpus": 1, "resources": '"{\\"a\\": 1, \\"b\\": 1}"'}
    world.add_group(rayStartParams=params, resources={"CPU": "4", "b": "2"})
    found = options(world.render())
    assert (found["num-cpus"], found["num-gpus"]) == ("4", "1")
    assert json.loads(found["resources"]) == {"a": 1, "b": 2}


def test_the_drain_and_then_the_actors_hooks_end_within_the_grace_period(world):
    group = world.add_group(rayStartParams={"drain-timeout": 600})
    assert world.render()["spec"]["terminationGracePeriodSeconds"] > 600 + ORPHAN_EXIT_GRACE_S
    group["rayStartParams"] = {}
    group["template"]["spec"]["terminationGracePeriodSeconds"] = 30
    assert 15 < float(options(world.render())["drain-timeout"]) < 30 - ORPHAN_EXIT_GRACE_S


def test_the_user_s_template_is_kept_but_cannot_disown_the_pod(world):
    template = world.add_group()["template"]
    template["metadata"] = {"labels": {"team": "a", "shoal.dev/cluster": "other"}, "name": "mine"}
    template["spec"] |= {"nodeSelector": {"disk": "ssd"}, "serviceAccountName": "reader"}
    probe = {"exec": {"command": ["true"]}}
    template["spec"]["containers"][0]["livenessProbe"] = probe
    template["spec"]["containers"].append({"name": "side", "image": "other"})
    pod = world.render()
    assert pod["metadata"]["labels"].items() >= {"team": "a", "shoal.dev/cluster": "demo"}.items()
    assert pod["spec"]["nodeSelector"] == {"disk": "ssd"} and pod["metadata"]["name"] != "mine"
    assert "automountServiceAccountToken" not in pod["spec"]
    node, side = pod["spec"]["containers"]
    assert node["livenessProbe"] == probe and "env" not in side
    assert side["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_root_and_the_platform_s_choice_of_user_are_respected(world):
    assert world.render()["spec"]["securityContext"]["fsGroup"] == 1000
    assert "runAsUser" not in world.render(site=Site(pod_user=0))["spec"]["securityContext"]
    world.spec["headGroupSpec"]["template"]["spec"]["securityContext"] = {"runAsUser": 0}
    pod = world.render()["spec"]
    assert "runAsNonRoot" not in pod["securityContext"]
    assert pod["containers"][0]["securityContext"] == {"runAsNonRoot": False}


@pytest.mark.parametrize("asked", [{"privileged": True}, {"runAsNonRoot": False}])
def test_a_container_that_needs_its_image_s_user_keeps_it_and_the_node_is_not_root(world, asked):
    tuner = {"name": "sysctl", "image": "busybox", "securityContext": asked}
    world.add_group()["template"]["spec"]["initContainers"] = [tuner]
    pod = world.render()["spec"]
    tuning, node = (
        pod["securityContext"] | pod[key][0]["securityContext"]
        for key in ("initContainers", "containers")
    )
    assert "runAsUser" not in tuning and not tuning.get("runAsNonRoot")
    assert (node["runAsUser"], node["runAsNonRoot"]) == (1000, True)


@pytest.mark.parametrize(
    "written",
    [
        {"args": ["echo", "prepared"]},
        {"command": ["sh", "-c"], "args": ["echo prepared"]},
        {"command": ["sh", "-c", "echo prepared; exec $SHOAL_START_COMMAND"]},
    ],
)
def test_a_set_up_command_runs_first_and_text_survives_the_shell(world, tmp_path, written):
    odd = "a b; $(id) '*\""
    group = world.add_group(resources={odd: 1})
    group["template"]["spec"]["containers"][0] |= written
    container = world.render()["spec"]["containers"][0]
    (tmp_path / "shoal").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "shoal").chmod(0o755)
    env = {each["name"]: each.get("value", "") for each in container["env"]}
    env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    command = container["command"] + container.get("args", [])
    lines = subprocess.check_output(command, env=env, text=True).splitlines()
    assert lines[:2] == ["prepared", "start"]
    assert json.loads(lines[-1].removeprefix("--resources=")) == {odd: 1}


def test_the_revision_of_a_spec_never_changes(world):
    """If it did, upgrading the operator would replace every pod of every cluster."""
    world.add_group(labels={"a": "b"}, rayStartParams={"num-cpus": 1})
    assert [group.revision for group in world.cluster().groups] == ["0d92c50e70", "8e94cf4498"]


@given(st.from_regex(OBJECT_NAME, fullmatch=True).map(str.strip), st.integers(1, 260))
def test_any_two_cluster_names_give_valid_and_different_names(stem, length):
    stem = (stem * 260)[: min(length, 252)]
    twins = [Identity("ShoalCluster", "ns", stem + end, "uid", 1) for end in "ab"]
    for name_of in (names.service, names.head_pod, lambda c: names.worker_pod(c, "G_1", 1, 0)):
        first, second = map(name_of, twins)
        assert first != second and re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", first)
    assert len(names.label_value(twins[0].name)) <= 63


def test_a_custom_service_leaves_the_one_that_workers_use_alone(world):
    custom = {"metadata": {"name": "public"}, "spec": {"type": "LoadBalancer"}}
    world.spec["headGroupSpec"]["headService"] = custom
    kinds = {s["metadata"]["name"]: s["spec"]["type"] for s in render_services(world.cluster())}
    assert kinds == {"demo-head-svc": "ClusterIP", "public": "LoadBalancer"}


def test_a_network_policy_without_clients_admits_only_what_shoal_runs(world):
    own, operator, submitters = render_network_policy(world.cluster(), Site("ops"))["spec"][
        "ingress"
    ]
    assert own == {"from": [{"podSelector": {"matchLabels": {"shoal.dev/cluster": "demo"}}}]}
    assert operator["ports"] == [{"port": 10001}] and "'ops'" in str(operator["from"])
    assert submitters["from"] == [
        {"podSelector": {"matchLabels": {"shoal.dev/submits-to": "demo"}}}
    ]
