import json

import yaml

from shoal_operator.convert.manifest import convert_manifest

SHARED = {"clusterSelector": {"team": "a"}}


def convert(kind="RayJob", **spec):
    source = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    result = convert_manifest(json.dumps(source).encode(), "shoal:1")
    assert not result.errors
    return yaml.safe_load(result.text)["spec"], "\n".join(result.notes)


def submitter(**container):
    return {"submitterPodTemplate": {"spec": {"containers": [{"name": "s", **container}]}}}


def test_a_cron_job_gets_a_template_and_a_time_zone_as_in_kubernetes():
    job = {"entrypoint": "true", **SHARED}
    spec, notes = convert("RayCronJob", schedule="TZ=Asia/Tokyo 0 9 * * *", jobTemplate=job)
    assert spec == {"schedule": "0 9 * * *", "timeZone": "Asia/Tokyo", "jobTemplate": {"spec": job}}
    assert "successfulJobsHistoryLimit" in notes


def test_what_kuberay_s_own_submitter_was_told_moves_into_the_spec():
    args = ['--runtime-env-json={"pip":["a"]}', "--entrypoint-num-cpus", "2", "--", "echo", "a b"]
    spec, _ = convert(**SHARED, **submitter(image="theirs", command=["/submitter"], args=args))
    moved = {"entrypoint": "echo 'a b'", "runtimeEnvYAML": "pip:\n- a\n", "entrypointNumCpus": 2}
    assert spec == SHARED | submitter() | moved


def test_a_submitter_s_command_is_kept_and_the_entrypoint_that_it_overrides_is_named():
    command = ["sh", "-c", "ray job submit --submission-id=$RAY_JOB_SUBMISSION_ID -- true"]
    spec, notes = convert(entrypoint="unused", **SHARED, **submitter(image="ray", command=command))
    assert spec == SHARED | submitter(image="shoal:1", command=command)
    assert "spec.entrypoint: dropped" in notes


def test_an_interactive_job_loses_only_what_it_never_used():
    mode = {"submissionMode": "InteractiveMode"}
    spec, notes = convert(jobId="", runtimeEnvYAML="pip: [a]", submitterConfig={}, **mode, **SHARED)
    assert spec == mode | SHARED and "spec.runtimeEnvYAML: dropped" in notes


def test_the_first_form_of_a_deletion_policy_holds_for_either_end():
    spec, _ = convert(entrypoint="true", deletionPolicy="DeleteSelf", **SHARED)
    assert spec["deletionStrategy"] == {
        key: {"policy": "DeleteSelf"} for key in ("onSuccess", "onFailure")
    }
