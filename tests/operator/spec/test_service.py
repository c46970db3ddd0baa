import json

import pytest

from shoal_operator.spec.fields import InvalidSpec
from shoal_operator.spec.serve_config import parse_serve_config
from shoal_operator.spec.service import check_service

APP = "applications: [{import_path: 'a:b'}]\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("applications:\n\t- x", "spec.serveConfigV2, line 2"),
        ("- a", "must be a mapping"),
        ("import_path: a:b", "missing required field `applications`"),
        ("applications: []", "spec.serveConfigV2.applications"),
        ("applications: [{name: a}]", "`import_path` - at `spec.serveConfigV2.applications[0]`"),
        ("applications: [{import_path: a}, {import_path: b}]", "two applications named 'default'"),
        (APP + "proxy_location: Disabled", "no pod would take requests"),
        (APP + "http_options: {host: 127.0.0.1}", "cannot reach the proxies"),
        (APP + "http_options: {port: 0}", "spec.serveConfigV2.http_options.port"),
        (APP + "http_options: {port: 8080}", "port 8080, which another listener has"),
        (APP + "grpc_options: {port: 8000, grpc_servicer_functions: [f]}", "port 8000"),
        (APP + "target_capacity: .inf", "JSON cannot hold"),
        (APP + 'config_id: "\\ud800"', "JSON cannot hold"),
        pytest.param(APP + f"config_id: {'x' * 200_000}", "longer than", id="long"),
    ],
)
def test_a_bad_config_is_named(world, text, said):
    with pytest.raises(InvalidSpec) as raised:
        check_service({"spec": {"serveConfigV2": text, "rayClusterConfig": world.spec}})
    assert said in str(raised.value)


def test_a_spec_that_could_not_serve_or_upgrade_is_refused(world):
    spec = {"serveConfigV2": APP, "rayClusterConfig": world.spec}
    with pytest.raises(InvalidSpec, match="there is no worker group"):
        check_service({"spec": spec | {"excludeHeadPodFromServeSvc": True}})
    world.spec["journal"] = {"claimName": "mine"}
    with pytest.raises(InvalidSpec, match="claimName cannot be shared"):
        check_service({"spec": spec})
    check_service({"spec": spec | {"upgradeStrategy": {"type": "None"}}})


def test_a_config_is_identified_by_what_it_means():
    config = parse_serve_config(APP)
    assert parse_serve_config("# Ours\napplications:\n- import_path: a:b").id == config.id
    assert parse_serve_config(APP + "target_capacity: 50").id != config.id
    assert json.loads(config.to_json())["config_id"] == config.id
    assert parse_serve_config(APP + "config_id: v7").id.startswith("v7-")
