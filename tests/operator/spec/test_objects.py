import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes.utils import parse_quantity as kubernetes_quantity

from shoal_operator.spec.fields import InvalidSpec
from shoal_operator.spec.kinds import check_manifest
from shoal_operator.spec.objects import ignored_fields
from shoal_operator.spec.quantity import parse_quantity

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    "text", ["500m", "1.5Gi", "40G", "1e3", "2E", ".5", 3, 0.25, "100u", "1Ki"]
)
def test_quantities_read_as_in_kubernetes(text):
    assert parse_quantity(text, "field") == float(kubernetes_quantity(text))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"minReplicas": 3, "maxReplicas": 2}, "minReplicas is above"),
        ({"groupName": "first"}, "second group named 'first'"),
        ({"template": {"spec": {"containers": []}}}, "no container"),
        ({"template": {"spec": {"containers": [{"env": 1}]}}}, "spec.containers[0].env"),
        ({"resources": {"CPU": "2 cores"}}, "resources.CPU is '2 cores'"),
        ({"resources": {"GPU": 0.5}}, "whole"),
        ({"resources": {"a": -1}}, "resources.a"),
        ({"rayStartParams": {"num-cpu": "1"}}, "unknown option 'num-cpu'"),
        ({"rayStartParams": {"resources": "{a: 1}"}}, "not JSON"),
        ({"rayStartParams": {"metrics-export-port": "http"}}, "not a port"),
        ({"rayStartParams": {"drain-timeout": "5m"}}, "seconds"),
        ({"replicas": "two"}, "replicas"),
    ],
)
def test_a_bad_group_is_refused_by_its_place_and_cause(world, fields, words):
    world.add_group("first")
    world.add_group().update(fields)
    with pytest.raises(InvalidSpec, match=re.escape(words)) as caught:
        world.cluster()
    assert "spec.workerGroupSpecs[1]" in str(caught.value)


def test_fields_that_do_nothing_are_named(world):
    world.spec |= {
        "rayVersion": "2.52.0",
        "autoscalerOptions": {"env": [], "idleTimeoutSeconds": 5},
    }
    world.add_group(rayStartParams={"dashboard-host": "0.0.0.0", "num-cpus": 1, "port": 1})
    assert ignored_fields(world.cluster().spec) == [
        "rayVersion",
        "autoscalerOptions.env",
        "workerGroupSpecs[0].rayStartParams.dashboard-host",
        "workerGroupSpecs[0].rayStartParams.port",
    ]


@pytest.mark.parametrize("sample", ["small", "gpu", "autoscaling", "job"])
def test_the_samples_are_valid(sample):
    check_manifest(
        next(yaml.safe_load_all((ROOT / f"manifests/samples/{sample}.yaml").read_text()))
    )


def test_the_crds_their_reference_and_the_values_schema_are_up_to_date():
    generator = runpy.run_path(ROOT / "tools/generate_kubernetes.py")
    for path, text in generator["from_types"]().items():
        assert (ROOT / path).read_text() == text, "run tools/generate_kubernetes.py"


def test_the_pure_parts_and_the_conversion_need_no_kubernetes_library():
    code = """
import sys
sys.modules.update(kopf=None, kubernetes=None, grpc=None)
import shoal_operator.convert.manifest, shoal_operator.plan.cluster, shoal_operator.plan.job
"""
    subprocess.run([sys.executable, "-c", code], check=True)
