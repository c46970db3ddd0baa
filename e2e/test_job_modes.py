"""Who submits a ShoalJob, and what is deleted after it."""

import json

import pytest
from kube import Refused, eventually, names, run
from manifests import cluster, cluster_spec, group, job, resource

ON_DEMO = {"clusterSelector": {"shoal.dev/cluster": "demo"}}


def finished(ns, name):
    ns.wait(name, "Finished", "shoaljob")
    return ns.status(name, "shoaljob")


def patch(ns, name, **spec):
    ns.kubectl("patch", f"shoaljob/{name}", "--type=merge", f"-p={json.dumps({'spec': spec})}")


def with_submitter(name, script, **fields):
    template = {"spec": {"containers": [{"command": ["sh", "-c", script]}]}}
    return resource("ShoalJob", name, {"submitterPodTemplate": template, **ON_DEMO, **fields})


def submitter_log(ns, name):
    return ns.kubectl("logs", f"--selector=shoal.dev/job={name}", "--container=ray-job-submitter")


def test_submitters_and_people_submit_jobs(ns):
    as_for_ray = "--address=http://$RAY_DASHBOARD_ADDRESS --submission-id=$RAY_JOB_SUBMISSION_ID"
    ns.apply(
        cluster(),
        job("default", "echo '$(SHOAL_TOKEN) $$'", submissionMode="K8sJobMode", **ON_DEMO),
        with_submitter("own", f"ray job submit {as_for_ray} -- echo mine"),
        with_submitter("broken", "echo no luck; exit 3", submitterConfig={"backoffLimit": 0}),
        resource("ShoalJob", "person", {"submissionMode": "InteractiveMode", **ON_DEMO}),
    )
    eventually(lambda: ns.status("person", "shoaljob").get("jobDeploymentStatus") == "Waiting")
    with ns.address("demo") as address:
        job_id = run("shoal", "job", "submit", f"--address={address}", "--no-wait", "echo by hand")
    patch(ns, "person", jobId=job_id.strip())

    for name, output in (
        ("default", "$(SHOAL_TOKEN) $$\n"),
        ("own", "mine\n"),
        ("person", "by hand\n"),
    ):
        status = finished(ns, name)
        assert (status["reason"], status["output"]) == ("Succeeded", output)
    eventually(lambda: "$(SHOAL_TOKEN) $$" in submitter_log(ns, "default"))
    status = finished(ns, "broken")
    assert status["reason"] == "SubmissionFailed" and "status 3" in status["message"]
    with pytest.raises(Refused, match="jobId cannot change"):
        patch(ns, "default", jobId="other")


def test_a_sidecar_shows_the_output_and_deletion_rules_are_followed_in_stages(ns):
    def rules(*policies):
        condition = {"jobStatus": "SUCCEEDED"}
        return {"deletionRules": [{"policy": each, "condition": condition} for each in policies]}

    spec = cluster_spec(group(minReplicas=1), enableInTreeAutoscaling=True)
    fields = {"submissionMode": "SidecarMode", "deletionStrategy": rules("DeleteWorkers")}
    ns.apply(job("staged", "echo beside", rayClusterSpec=spec, **fields))
    status = finished(ns, "staged")
    head = ns.status(status["clusterName"])["headPodName"]
    eventually(lambda: ns.kubectl("logs", head, "--container=ray-job-submitter") == "beside\n")
    eventually(lambda: names(ns.pods()) == {head})
    with pytest.raises(Refused, match="deletionRules replace"):
        patch(ns, "staged", shutdownAfterJobFinishes=True)
    patch(ns, "staged", deletionStrategy=rules("DeleteWorkers", "DeleteSelf"))
    eventually(lambda: not ns.list("shoaljobs,shoalclusters,pods"), timeout_s=25)
