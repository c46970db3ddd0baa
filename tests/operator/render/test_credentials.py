import pytest

from shoal_operator.spec.fields import InvalidSpec


def node_of(world):
    pod = world.render()["spec"]
    [container] = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    volumes = {each["name"]: each for each in pod["volumes"]}
    assert len(volumes) == len(pod["volumes"])
    assert not any("subPath" in each for each in container["volumeMounts"]), "it is never updated"
    return variables, {
        each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]
    }


@pytest.mark.parametrize(
    ("spec", "name"), [({}, "demo-shoal-tls"), ({"tls": {"secretName": "mine"}}, "mine")]
)
def test_a_pod_gets_certificates_and_no_authority_s_key(world, spec, name):
    world.spec |= spec
    variables, mounts = node_of(world)
    source = mounts[variables["SHOAL_TLS_DIR"]]["secret"]
    assert source["secretName"] == name and "shoal-ca" not in str(world.render())
    assert [item["key"] for item in source["items"]] == ["tls.crt", "tls.key", "ca.crt"]


def test_the_token_is_a_file_beside_those_that_are_accepted(world):
    world.spec["authOptions"] = {"secretName": "mine", "secretKey": "auth_token"}
    world.spec["headGroupSpec"]["template"]["spec"]["volumes"] = [{"name": "shoal-token"}]
    variables, mounts = node_of(world)
    files = {
        f"{path}/{item['path']}": (each["secret"]["name"], item["key"], each["secret"]["optional"])
        for path, volume in mounts.items()
        for each in volume.get("projected", {}).get("sources", [])
        for item in each["secret"]["items"]
    }
    assert files == {
        variables["SHOAL_TOKEN_FILE"]: ("mine", "auth_token", False),
        variables["SHOAL_ACCEPTED_TOKENS_FILE"]: ("mine", "accepted", True),
    }


def test_only_the_field_turns_encryption_off(world):
    container = world.spec["headGroupSpec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": "SHOAL_ENCRYPTION", "value": "off"}]
    world.settle()
    assert "SHOAL_ENCRYPTION" not in node_of(world)[0]
    assert "spec.encryption" in world.status["warnings"][0]
    assert world.status["endpoints"]["dashboard"].startswith("https://")

    world.spec["encryption"] = {"enabled": False}
    world.settle()
    variables, _ = node_of(world)
    assert variables["SHOAL_ENCRYPTION"] == "off" and "SHOAL_TLS_DIR" not in variables
    assert world.status["endpoints"]["dashboard"].startswith("http://")
    world.spec["tls"] = {"secretName": "mine"}
    with pytest.raises(InvalidSpec, match=r"spec\.tls is set"):
        world.cluster()
