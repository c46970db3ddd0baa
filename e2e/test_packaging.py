import json
import os
import runpy

import pytest
import yaml
from kube import IMAGE, IMAGE_VALUES, ROOT, Refused, run
from manifests import container_of, group, resource, template

import shoal


def test_the_plain_manifests_match_the_chart():
    generator = runpy.run_path(ROOT / "tools/generate_kubernetes.py")
    for path, text in generator["from_chart"]().items():
        assert (ROOT / path).read_text() == text, "run tools/generate_kubernetes.py"


def test_plain_kubectl_apply_takes_the_manifests_and_the_samples(ns):
    # A dry run, as a second operator would compete with the one under test.
    text = "---\n".join(path.read_text() for path in sorted((ROOT / "manifests").glob("*.yaml")))
    applied = ns.kubectl(
        "apply", "--dry-run=server", "--filename=-", stdin=text.replace("shoal-system", ns.name)
    )
    assert "deployment.apps/shoal-operator created" in applied
    applied = ns.kubectl("apply", "--dry-run=server", "--filename=manifests/samples")
    assert applied.count("shoal.dev/") == len(list((ROOT / "manifests/samples").glob("*.yaml")))


@pytest.mark.parametrize(
    ("chart", "value"),
    [
        ("shoal-operator", "imag.tag=1"),
        ("shoal-cluster", "workerGroups.default.replicas=-1"),
        ("shoal-cluster", "journal.enable=false"),
    ],
)
def test_a_chart_refuses_a_wrong_value(chart, value):
    with pytest.raises(Refused, match="schema"):
        run("helm", "template", f"charts/{chart}", *IMAGE_VALUES, f"--set={value}")


def test_a_converted_kuberay_cluster_starts_and_offers_what_it_did(ns):
    workers = group(rayStartParams={"num-cpus": "3", "resources": '"{\\"disk\\": 2}"'})
    container_of(workers)["lifecycle"] = {
        "preStop": {"exec": {"command": ["sh", "-c", "ray stop"]}}
    }
    head = {"rayStartParams": {"num-cpus": "0", "dashboard-host": "0.0.0.0"}}
    spec = {
        "rayVersion": "2.52.0",
        "headGroupSpec": head | {"template": template(image="rayproject/ray:2.52.0")},
        "workerGroupSpecs": [workers],
    }
    original = json.dumps(resource("RayCluster", "moved", spec, "ray.io/v1"))
    converted = run("shoal", "convert", f"--image={IMAGE}", "-", stdin=original)
    ns.kubectl("apply", "--filename=-", stdin=converted)
    ns.wait("moved")
    assert "warnings" not in ns.status("moved")
    with ns.connected("moved"):
        assert shoal.cluster_resources().items() >= {"CPU": 3, "disk": 2}.items()


@pytest.mark.skipif("SHOAL_E2E_KUBERAY_SAMPLES" not in os.environ, reason="it names no folder")
def test_kuberay_s_samples_convert_and_pass_a_dry_run(ns):
    folder = os.environ["SHOAL_E2E_KUBERAY_SAMPLES"]
    converted = run("shoal", "convert", f"--image={IMAGE}", folder)
    objects = list(filter(None, yaml.safe_load_all(converted)))
    for each in objects:
        each["metadata"].pop("namespace", None)
    # Not those of others' CRDs, which this cluster lacks.
    served = ns.kubectl("api-versions").split()
    known = [each for each in objects if each["apiVersion"] in served]
    assert not any(each["apiVersion"].startswith("ray.io/") for each in objects)
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": known})
    created = ns.kubectl("create", "--dry-run=server", "--filename=-", stdin=listing)
    assert created.count("shoal.dev/") == converted.count("apiVersion: shoal.dev/v1") > 0
