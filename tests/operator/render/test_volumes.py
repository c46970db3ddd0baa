import json

import pytest

from shoal.wire.sockets import parse_address

LIMITS = {"memory": "2Gi", "ephemeral-storage": "10Gi"}


def sources(pod):
    """The volume at each path of the node's container."""
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    return {each["mountPath"]: volumes[each["name"]] for each in mounts}


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def add_volume(group, path, source):
    pod = group["template"]["spec"]
    pod["volumes"] = [{"name": "mine", **source}]
    pod["containers"][0]["volumeMounts"] = [{"name": "mine", "mountPath": path}]


def make_read_only(group, **container):
    context = {"securityContext": {"readOnlyRootFilesystem": True}}
    group["template"]["spec"]["containers"][0] |= context | container


@pytest.mark.parametrize(("limits", "size"), [(LIMITS, {"sizeLimit": "2Gi"}), ({}, {})])
def test_shared_memory_is_as_large_as_the_container_s_memory(world, limits, size):
    world.add_group(limits=limits)
    assert sources(world.render())["/dev/shm"]["emptyDir"] == {"medium": "Memory", **size}
    assert "/dev/shm" in sources(world.render(0))


@pytest.mark.parametrize("path", ["/dev/shm", "/dev/shm/", "/dev"])
def test_the_template_s_own_shared_memory_is_kept(world, path):
    add_volume(world.add_group(), path, {"emptyDir": {"medium": "Memory"}})
    assert [each for each in sources(world.render()) if each.startswith("/dev")] == [path]


def test_a_read_only_root_gets_a_volume_wherever_the_node_writes(world):
    params = {"temp-dir": "/scratch", "object-spilling-directory": "/scratch/spill"}
    env = [{"name": "TMPDIR", "value": "/var/tmp"}]
    make_read_only(world.add_group(rayStartParams=params), env=env)
    pod = world.render()
    on_disk = {path for path, each in sources(pod).items() if each.get("emptyDir") == {}}
    assert on_disk == {"/tmp", "/var/tmp", "/scratch", variables(pod)["HOME"]}
    assert "HOME" not in variables(world.render(0))


def test_a_home_that_the_template_has_furnished_is_not_moved(world):
    make_read_only(group := world.add_group())
    add_volume(group, "/home/shoal/.aws", {"secret": {"secretName": "aws"}})
    assert "HOME" not in variables(world.render())


@pytest.mark.parametrize(
    ("limits", "path", "source", "expected"),
    [
        ({}, "/data", {"emptyDir": {"sizeLimit": "1Gi"}}, None),
        (LIMITS, "/data", {"emptyDir": {"sizeLimit": "1Gi"}}, 10 * 2**30),
        (LIMITS, "/tmp", {"emptyDir": {"sizeLimit": "1Gi"}}, 2**30),
        (LIMITS, "/tmp", {"emptyDir": {"sizeLimit": "1Ti"}}, 10 * 2**30),
        (LIMITS, "/tmp", {}, 10 * 2**30),
        (LIMITS, "/tmp", {"emptyDir": {"medium": "Memory"}}, None),
        (LIMITS, "/tmp", {"persistentVolumeClaim": {"claimName": "disk"}}, None),
    ],
)
def test_a_node_is_told_the_least_limit_on_its_spill_folder(world, limits, path, source, expected):
    add_volume(world.add_group(limits=limits), path, source)
    assert variables(world.render()).get("SHOAL_DISK_LIMIT_BYTES") == (expected and str(expected))


@pytest.mark.parametrize("option", ["temp-dir", "object-spilling-directory", "system-config"])
def test_the_spill_folder_is_found_however_it_was_chosen(world, option):
    group = world.add_group(limits=LIMITS, rayStartParams={option: "/data/spill"})
    if option == "system-config":
        spilling = json.dumps({"type": "filesystem", "params": {"directory_path": "/data/spill"}})
        config = json.dumps({"object_spilling_config": spilling})
        world.spec["headGroupSpec"]["rayStartParams"] = {option: config}
    add_volume(group, "/data", {"emptyDir": {"sizeLimit": "500M"}})
    assert variables(world.render())["SHOAL_DISK_LIMIT_BYTES"] == "500000000"


@pytest.mark.parametrize("ip", ["10.0.0.7", "fd00::7:1"])
def test_the_head_s_own_address_is_right_in_either_family(world, ip):
    address = variables(world.render())["SHOAL_ADDRESS"].replace("$(POD_IP)", ip)
    assert parse_address(address, 1) == (ip, 6379)
