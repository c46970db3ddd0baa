import pytest

from shoal_operator.convert.conversion import Conversion
from shoal_operator.convert.kuberay import convert_object

GANG = {"ray.io/gang-scheduling-enabled": "true"}


def convert(labels, kind="RayCluster", annotations=None, **more):
    def template():
        pod = {"containers": [{"name": "node", "image": "ray"}]}
        return {"metadata": {"annotations": annotations or {}}, "spec": pod}

    workers = [{"groupName": "work", "template": template()}]
    spec = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": workers}
    if kind == "RayJob":
        spec = {"entrypoint": "true", "rayClusterSpec": spec}
    elif kind == "RayService":
        spec |= more.pop("cluster", {})
        spec = {"serveConfigV2": "applications: [{import_path: 'a:b'}]", "rayClusterConfig": spec}
    source = {"kind": kind, "metadata": {"name": "a", "labels": labels}, "spec": spec | more}
    conversion = Conversion("shoal:1")
    result = convert_object(conversion, source)
    assert conversion.errors == []
    return result, "\n".join(conversion.notes)


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob"])
@pytest.mark.parametrize(
    ("labels", "gang"),
    [
        ({"ray.io/scheduler-name": "volcano"}, {"scheduler": "Volcano"}),
        ({"volcano.sh/queue-name": "q"}, {"scheduler": "Volcano", "queue": "q"}),
        ({"kai.scheduler/queue": "q"}, {"scheduler": "KAI", "queue": "q"}),
        (
            GANG | {"yunikorn.apache.org/app-id": "a", "yunikorn.apache.org/queue": "root.q"},
            {"scheduler": "YuniKorn", "queue": "root.q"},
        ),
        (GANG, {"scheduler": "SchedulerPlugins"}),
        ({"ray.io/gang-scheduling-enabled": "false"}, None),
    ],
)
def test_a_gang_s_labels_become_its_field(kind, labels, gang):
    result, notes = convert(labels, kind)
    assert result["spec"].get("rayClusterSpec", result["spec"]).get("gangScheduling") == gang
    assert "labels" not in result["metadata"] and ("a guess" in notes) == (labels == GANG)


def test_kueue_s_labels_stay_and_the_suspension_that_kueue_would_have_lifted_goes():
    labels = {"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/prebuilt-workload-name": "w"}
    result, notes = convert(labels, "RayJob", suspend=True)
    assert result["metadata"]["labels"] == labels and "suspend" not in result["spec"]
    assert "prebuilt-workload-name]: kept, but Shoal ignores it" in notes
    assert "queue-name" not in notes
    assert convert({}, "RayJob", suspend=True)[0]["spec"]["suspend"] is True


@pytest.mark.parametrize("where", [{"suspend": True}, {"cluster": {"suspend": True}}])
def test_a_suspended_service_stays_so_unless_kueue_would_have_started_it(where):
    assert convert({}, "RayService", **where)[0]["spec"]["rayClusterConfig"]["suspend"] is True
    result, notes = convert({"kueue.x-k8s.io/queue-name": "q"}, "RayService", **where)
    assert "suspend" not in str(result) and "Shoal waits by itself" in notes


def test_a_priority_goes_to_the_pods_and_a_shared_gpu_is_offered():
    labels = {"kai.scheduler/queue": "q", "ray.io/priority-class-name": "high"}
    result, _ = convert(labels, annotations={"gpu-fraction": "0.5"})
    [group] = result["spec"]["workerGroupSpecs"]
    assert group["resources"] == {"GPU": "1"}
    assert group["template"]["spec"]["priorityClassName"] == "high"
