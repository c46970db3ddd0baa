from pathlib import Path

import yaml

from shoal_operator.convert.manifest import convert_manifest
from shoal_operator.spec.kinds import check_manifest

SERVICE = """\
apiVersion: ray.io/v1
kind: RayService
metadata: {name: web}
spec:
  serviceUnhealthySecondThreshold: 900
  rayClusterDeletionDelaySeconds: 10
  excludeHeadPodFromServeSvc: true
  upgradeStrategy:
    type: NewClusterWithIncrementalUpgrade
    clusterUpgradeOptions: {gatewayClassName: istio}
  serveService:
    metadata: {name: front, namespace: other}
    spec: {type: NodePort, selector: {a: b}}
  serveConfigV2: |
    # Ours.
    applications:
      - import_path: ray.serve.llm:build_openai_app
  rayClusterConfig:
    gcsFaultToleranceOptions: {storage: {claimName: mine}}
    headGroupSpec:
      template: &pod
        spec: {containers: [{name: ray, image: rayproject/ray}]}
    workerGroupSpecs:
      - {groupName: work, template: *pod}
"""


def test_a_service_moves_over_and_what_does_not_is_named():
    result = convert_manifest(SERVICE.encode(), "shoal:1")
    service = yaml.safe_load(result.text)
    assert (result.errors, service["kind"]) == ([], "ShoalService")
    assert service["spec"]["serveConfigV2"] == yaml.safe_load(SERVICE)["spec"]["serveConfigV2"]
    assert service["spec"]["upgradeStrategy"] == {"type": "NewCluster"}
    assert "rayproject" not in result.text
    assert sorted(note.split(": ")[1] for note in result.notes) == [
        "spec.rayClusterConfig.gcsFaultToleranceOptions.storage.claimName",
        "spec.serveConfigV2",
        "spec.serveService.metadata.namespace",
        "spec.serveService.spec.selector",
        "spec.serviceUnhealthySecondThreshold",
        "spec.upgradeStrategy.clusterUpgradeOptions",
        "spec.upgradeStrategy.type",
    ]


def test_a_config_that_would_not_run_is_an_error():
    [error] = convert_manifest(SERVICE.replace("import_path", "path").encode()).errors
    assert "spec.serveConfigV2.applications[0]" in error


def test_the_sample_passes_the_operator_s_checks():
    text = (Path(__file__).parents[3] / "manifests/samples/service.yaml").read_text()
    check_manifest(next(yaml.safe_load_all(text)))
