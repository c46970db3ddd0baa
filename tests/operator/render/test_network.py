import pytest

from shoal_operator.render.network import endpoints, render_services

LISTENERS = {"client": 10001, "dashboard": 8265, "head": 6379, "metrics": 8080}


def port_of(address):
    return int(address.removesuffix("/metrics").rpartition(":")[2])


@pytest.mark.parametrize(
    ("port", "moved"),
    [
        ({"name": "client", "port": 443, "targetPort": 10001}, {"client": 443}),
        ({"name": "client", "port": 443}, {"client": 443}),
        ({"name": "dashboard", "port": 80, "targetPort": "dashboard"}, {"dashboard": 80}),
        ({"name": "head", "port": 7000, "targetPort": 6379}, {}),
        ({"name": "gcs", "port": 6379}, {}),
        ({"name": "web", "port": 8080, "targetPort": 8265}, {"metrics": 8081}),
        ({"name": "redis", "port": 6379, "targetPort": 9000}, {"head": 6380}),
    ],
)
def test_each_endpoint_leads_through_the_service_to_its_listener(world, port, moved):
    world.spec["headGroupSpec"]["headService"] = {"spec": {"ports": [port]}}
    world.add_group()
    [service] = render_services(world.cluster())
    ports = service["spec"]["ports"]
    assert len({each["name"] for each in ports}) == len({e["port"] for e in ports}) == len(ports)
    targets = {each["port"]: each.get("targetPort", each["port"]) for each in ports}
    found = endpoints(world.cluster())
    assert {name: port_of(address) for name, address in found.items()} == LISTENERS | moved
    for name, address in found.items():
        assert targets[port_of(address)] in (name, LISTENERS[name])
    assert f"--address={found['head']}" in world.render()["spec"]["containers"][0]["command"]


@pytest.mark.parametrize(
    "custom", [{"metadata": {"name": "public"}, "spec": {}}, {"spec": {"clusterIP": "None"}}]
)
def test_a_second_or_headless_service_moves_no_endpoint(world, custom):
    ports = {"ports": [{"name": "client", "port": 443}]}
    world.spec["headGroupSpec"]["headService"] = custom | {"spec": custom["spec"] | ports}
    assert port_of(endpoints(world.cluster())["client"]) == 10001
