import copy

import pytest

from shoal_operator.plan.actions import Apply, Delete, StopJob, SubmitJob
from shoal_operator.plan.job import is_given_up, plan_job
from shoal_operator.plan.job_observation import HeadReport, JobObservation, attempt_cluster
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import Submission
from shoal_operator.plan.submitters import OWNER_UID, read_submitter
from shoal_operator.spec.fields import to_json
from shoal_operator.spec.objects import job_status, read_job
from shoal_operator.spec.status import HistoryStatus

READY = [{"type": kind, "status": "True", "reason": "Ready"} for kind in ("Ready", "HeadReady")]


class Run:
    """A ShoalJob with its clusters and a head that starts whatever id it does not know."""

    def __init__(self, **spec):
        self.spec, self.status = {"entrypoint": "true", **spec}, {}
        self.clusters, self.submissions, self.starts = {}, {}, 0
        self.journal, self.now = "journal-1", 1_800_000_000
        self.printed, self.seen = {}, {}  # by submission id; other fields of JobObservation
        self.submitters, self.is_deleted, self.labels = {}, False, {}
        if "clusterSelector" in spec:
            self.add_cluster({"kind": "ShoalCluster", "metadata": {"name": "shared"}})

    def add_cluster(self, body):
        metadata = body["metadata"] | {"uid": "cluster", "generation": 1}
        self.clusters[metadata["name"]] = body | {
            "metadata": metadata,
            "status": {"conditions": READY},
        }

    def step(self, crash=False):
        metadata = {"name": "job", "namespace": "ns", "uid": "uid-1", "generation": 1}
        metadata["labels"] = self.labels
        body = {"kind": "ShoalJob", "metadata": metadata, "spec": self.spec, "status": self.status}
        job, clusters = read_job(body), list(self.clusters.values())
        head = output = None
        if self.journal and attempt_cluster(job, clusters):
            head = HeadReport(self.journal, self.submissions.get(job.status.job_id))
            output = self.printed.get(job.status.job_id)
        submitters = [read_submitter(body, []) for body in self.submitters.values()]
        seen = JobObservation(clusters, head, output=output, submitter_jobs=submitters, **self.seen)
        plan = plan_job(job, seen, self.now)
        for action in plan.actions:
            match action:
                case Apply(body={"kind": "Job", "metadata": {"name": name}}):
                    self.submitters[name] = action.body
                case Delete(body={"kind": "Job", "metadata": {"name": name}}):
                    del self.submitters[name]
                case Delete(body={"kind": "ShoalJob"}):
                    self.is_deleted = True
                case Apply():
                    self.add_cluster(action.body)
                case Delete():
                    del self.clusters[action.body["metadata"]["name"]]
                case SubmitJob() if action.submission_id not in self.submissions:
                    self.starts += 1
                    self.report("RUNNING", action.submission_id)
                case StopJob():
                    self.print("last words", action.submission_id)
                    self.report("STOPPED", action.submission_id)
        if not crash:
            self.status = to_json(plan.status)
        return plan

    def report(self, status, job_id=None, uid="uid-1", **fields):
        job_id = job_id or self.status["jobId"]
        self.submissions[job_id] = Submission(
            job_id, status, metadata={OWNER_UID: uid} if uid else {}, **fields
        )

    def print(self, text, job_id=None):
        job_id = job_id or self.status["jobId"]
        self.printed[job_id] = self.printed.get(job_id, "") + text

    def settle(self, after_s=0):
        self.now += after_s
        for _ in range(20):
            before = copy.deepcopy(self.status)
            if (not self.step().actions or self.is_deleted) and before == self.status:
                return self.status["jobDeploymentStatus"], self.status["reason"]
        raise AssertionError("the plan never comes to rest")


@pytest.fixture(params=["own", "shared"])
def start(request, world):
    if request.param == "own":
        return lambda **spec: Run(rayClusterSpec=world.spec, **spec)
    return lambda **spec: Run(clusterSelector={"team": "a"}, **spec)


def test_a_job_starts_once_wherever_the_operator_crashes(start):
    run = start(backoffLimit=5)
    for _ in range(6):
        run.step(crash=True)
        run.step(crash=True)
        run.step()
    run.report("SUCCEEDED")
    assert run.settle() == ("Complete", "Succeeded")
    assert run.starts == 1 and len(run.clusters) == 1 and run.step().again_in_s is None


def test_a_job_is_not_given_to_a_new_journal_even_if_its_start_was_never_noted(start):
    run = start()
    while not run.starts:
        run.step(crash=run.status.get("reason") == "Submitting")
    run.journal, run.submissions = "journal-2", {}
    assert run.settle() == ("Failed", "JobLost") and run.starts == 1


def test_failures_are_retried_with_backoff_up_to_the_limit(start):
    run = start(backoffLimit=2, jobId="mine")
    run.settle()
    for delay_s in (5, 10):
        run.report("FAILED")
        assert run.settle() == run.settle(delay_s - 1) == ("Retrying", "AppFailed")
        assert run.settle(1) == ("Running", "Running")
    run.report("FAILED")
    assert run.settle() == ("Failed", "AppFailed")
    assert list(run.submissions) == ["mine", "mine-2", "mine-3"] and len(run.clusters) == 1


def test_an_attempt_whose_pod_was_drained_is_followed_at_once_and_uses_up_no_retry(start):
    run = start()
    run.settle()
    for _ in range(3):
        run.report("FAILED", interrupted=True, pod_name="the-pod")
        run.step(crash=True)
        assert run.settle() == ("Running", "Running")
    assert (run.starts, run.status["attempt"], run.status["failed"]) == (4, 4, 0)
    for earlier in run.status["earlierAttempts"]:
        assert earlier["reason"] == "Interrupted" and "the-pod was drained" in earlier["message"]
    run.report("FAILED")
    assert run.settle() == ("Failed", "AppFailed")


@pytest.mark.parametrize(("exit_code", "reason"), [(None, "Running"), (1, "AppFailed")])
def test_a_pod_that_is_deleted_together_with_the_head_uses_up_no_retry(start, exit_code, reason):
    run = start()
    run.settle()
    run.journal, run.seen = None, {"pod_is_deleted": True}
    run.settle()
    run.seen = {}
    run.settle()
    run.journal = "journal-1"
    run.report("FAILED", exit_code=exit_code)
    assert run.settle()[1] == reason
    run.report("FAILED")
    assert run.settle() == ("Failed", "AppFailed") and run.status["failed"] == 1


def test_a_deadline_waits_a_little_for_a_head_that_is_being_replaced(start):
    ends, lost = start(activeDeadlineSeconds=60), start(activeDeadlineSeconds=60)
    for run in (ends, lost):
        run.settle()
        run.journal = None
        assert run.settle(90) == ("Running", "HeadUnreachable")
    ends.journal = "journal-1"
    ends.report("SUCCEEDED")
    assert ends.settle() == ("Complete", "Succeeded")
    assert lost.settle(90) == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize(
    ("fields", "on_workers", "on_head"),
    [
        ({"entrypoint": "python /code/main.py"}, False, True),
        ({"entrypoint": "cd /code && make"}, False, True),
        ({"entrypoint": "python /code/main.py"}, True, False),
        ({"entrypoint": "python /codes/a.py /my/code/b"}, False, False),
        ({"entrypoint": "python /code/main.py", "entrypointNumGpus": 1}, False, False),
    ],
)
def test_an_entrypoint_goes_to_the_head_pod_for_files_that_only_that_has(
    world, fields, on_workers, on_head
):
    for group in [world.spec["headGroupSpec"], world.add_group()][: 1 + on_workers]:
        container = group["template"]["spec"]["containers"][0]
        container["volumeMounts"] = [{"name": "code", "mountPath": "/code/"}]
    run = Run(rayClusterSpec=world.spec, **fields)
    actions = [action for _ in range(6) for action in run.step().actions]
    assert [each.on_head for each in actions if isinstance(each, SubmitJob)] == [on_head]


def test_the_deadline_stops_the_job_and_is_not_retried(start):
    run = start(activeDeadlineSeconds=60, backoffLimit=3)
    run.settle()
    assert run.settle(59)[0] == "Running"
    assert run.settle(1) == ("Failed", "DeadlineExceeded") and run.status["jobStatus"] == "STOPPED"


def test_a_job_that_ended_in_time_is_complete_however_late_the_operator_looks(start):
    run = start(activeDeadlineSeconds=60)
    run.settle()
    run.report("SUCCEEDED")
    assert run.settle(1000)[0] == "Complete"


def test_a_running_job_outlasts_the_start_deadline_and_a_short_silence_but_not_a_long_one(start):
    run = start()
    run.settle()
    for _ in range(2):
        run.journal = None
        assert run.settle(5000) == run.settle(599) == ("Running", "HeadUnreachable")
        run.journal = "journal-1"
        assert run.settle() == ("Running", "Running")
    run.journal = None
    run.settle()
    assert run.settle(600) == ("Failed", "HeadUnreachable")


def test_a_cluster_that_never_answers_fails_the_job(start):
    run = start()
    run.journal = None
    run.settle()
    assert run.settle(3600) == ("Failed", "PreRunningDeadlineExceeded")


def test_a_deleted_cluster_fails_the_job_and_is_not_made_again(start):
    run = start()
    run.settle()
    run.clusters.clear()
    assert run.settle() == ("Failed", "ClusterDeleted") and not run.clusters


def test_another_s_submission_of_the_same_id_is_neither_adopted_nor_stopped(start):
    run = start(jobId="mine")
    run.report("RUNNING", "mine", uid="other")
    assert run.settle() == ("Failed", "JobIdTaken")
    assert run.submissions["mine"].status == "RUNNING"


def test_a_suspended_job_stops_and_resumes_without_using_a_retry(start):
    run = start(activeDeadlineSeconds=60)
    run.settle()
    run.spec["suspend"] = True
    assert run.settle() == run.settle(1000) == ("Suspended", "Suspended")
    assert "RUNNING" not in [each.status for each in run.submissions.values()]
    assert list(run.clusters) in ([], ["shared"])
    run.spec["suspend"] = False
    assert run.settle() == ("Running", "Running") and run.status["failed"] == 0


def test_only_a_job_s_own_cluster_is_deleted_and_only_after_the_ttl(start):
    run = start(shutdownAfterJobFinishes=True, ttlSecondsAfterFinished=30)
    run.settle()
    run.report("SUCCEEDED")
    run.settle()
    run.settle(29)
    assert len(run.clusters) == 1
    run.settle(1)
    assert list(run.clusters) == (["shared"] if "clusterSelector" in run.spec else [])


def test_the_outcome_is_stored_before_the_cluster_is_deleted(start):
    run = start(shutdownAfterJobFinishes=True)
    run.settle()
    run.report("SUCCEEDED")
    run.step(crash=True)
    assert run.settle()[0] == "Complete"


def test_a_selector_that_matches_two_clusters_chooses_neither():
    run = Run(clusterSelector={"team": "a"})
    run.add_cluster({"kind": "ShoalCluster", "metadata": {"name": "other"}})
    assert run.settle()[0] == "Initializing" and "other, shared" in run.status["message"]


def test_a_bad_runtime_environment_fails_before_a_cluster_is_made(world):
    run = Run(rayClusterSpec=world.spec, runtimeEnvYAML="env_vars: {KEY: hunter2")
    assert run.settle() == ("Failed", "InvalidSpec") and not run.clusters
    assert "line 1" in run.status["message"] and "hunter2" not in run.status["message"]


def test_a_repeated_key_fails_a_job_that_is_to_start_and_not_one_that_runs(start):
    text = "env_vars: {A: a}\nenv_vars: {B: b}"
    new, running = start(runtimeEnvYAML=text), start()
    assert new.settle() == ("Failed", "InvalidSpec") and "line 2" in new.status["message"]
    running.settle()
    running.spec["runtimeEnvYAML"] = text
    assert running.settle()[0] == "Running"


def test_a_runtime_environment_that_holds_itself_is_a_bad_spec(start):
    assert start(runtimeEnvYAML="pip: &pip [*pip]").settle() == ("Failed", "InvalidSpec")


def test_a_crash_before_a_failure_is_stored_loses_neither_the_cluster_nor_the_reason(start):
    run = start(backoffLimit=1)
    run.settle()
    run.report("FAILED")
    run.step(crash=True)
    assert run.settle() == ("Retrying", "AppFailed")
    assert list(run.clusters) in ([], ["shared"])


@pytest.mark.parametrize("loss", ["journal", "cluster"])
def test_a_lost_job_is_not_shown_as_running_nor_polled_for_ever(start, loss):
    run = start()
    run.settle()
    if loss == "journal":
        run.journal, run.submissions = "journal-2", {}
    else:
        run.clusters.clear()
    assert run.settle()[0] == "Failed"
    assert "jobStatus" not in run.status and run.step().again_in_s is None


def test_a_silent_attempt_that_turns_out_to_have_succeeded_is_not_run_again():
    run = Run(clusterSelector={"team": "a"}, backoffLimit=1)
    run.settle()
    run.journal = None
    run.settle()
    assert run.settle(600) == ("Retrying", "HeadUnreachable")
    run.journal = "journal-1"
    run.report("SUCCEEDED")
    assert run.settle(5) == ("Complete", "Succeeded") and run.starts == 1


def test_a_resumed_job_ends_though_its_head_never_confirms_the_stop():
    run = Run(clusterSelector={"team": "a"})
    run.settle()
    run.journal, run.spec["suspend"] = None, True
    run.settle()
    assert run.settle(5000)[0] == "Suspending"
    run.spec["suspend"] = False
    run.settle()
    assert run.settle(600) == ("Failed", "HeadUnreachable")


def test_a_job_that_failed_before_its_start_was_noted_is_still_stopped(start):
    run = start(activeDeadlineSeconds=60)
    while not run.starts:
        run.step()
    [submission] = run.submissions
    assert not is_given_up(job_status({"status": run.status}), submission)
    run.journal = None
    assert run.settle(60) == ("Failed", "DeadlineExceeded")
    assert is_given_up(job_status({"status": run.status}), submission)


def test_a_long_job_is_polled_less_often(start):
    run = start()
    run.settle()
    assert run.step().again_in_s == 1
    run.settle(3600)
    assert run.step().again_in_s == 5


@pytest.mark.parametrize("ending", ["SUCCEEDED", "FAILED", "STOPPED"])
def test_the_end_of_the_output_is_stored_with_the_outcome(start, ending):
    run = start(shutdownAfterJobFinishes=True)
    run.settle()
    run.print("start")
    run.settle()
    run.print("é" * 50_000 + "end")
    run.report(ending)
    run.step(crash=True)
    run.step()
    assert run.status["endTime"] and run.status["output"] == "é" * 8190 + "end"
    run.settle(1000)
    assert run.status["output"].endswith("end") and list(run.clusters) in ([], ["shared"])


@pytest.mark.parametrize("cause", [{"activeDeadlineSeconds": 1}, {"suspend": True}])
def test_a_cluster_is_kept_until_the_last_words_of_a_stopped_job_are_stored(start, cause):
    run = start(shutdownAfterJobFinishes=True)
    run.settle()
    run.spec |= cause
    run.now += 1
    run.step()
    run.journal = None
    run.settle(30)
    run.journal = "journal-1"
    run.step(crash=True)
    run.settle()
    assert run.status["output"] == "last words" and list(run.clusters) in ([], ["shared"])


def test_last_words_are_not_awaited_for_ever(world):
    run = Run(rayClusterSpec=world.spec, shutdownAfterJobFinishes=True, activeDeadlineSeconds=5)
    run.settle()
    run.journal = None
    assert run.settle(125) == ("Failed", "DeadlineExceeded") and run.clusters
    assert run.step().again_in_s == 1
    run.settle(60)
    assert not run.clusters


def test_a_running_job_s_output_is_stored_now_and_then_and_outlives_a_lost_cluster(start):
    run = start()
    run.settle()
    for text, after_s, stored in (("a", 0, "a"), ("b", 1, "a"), ("c", 1, "abc")):
        run.print(text)
        run.settle(after_s)
        assert run.status["output"] == stored
    run.clusters.clear()
    assert run.settle() == ("Failed", "ClusterDeleted") and run.status["output"] == "abc"


def test_the_first_attempt_and_the_latest_keep_their_output(start):
    run = start(backoffLimit=29)
    for attempt in range(1, 31):
        run.settle(300)
        assert "output" not in run.status
        run.print(f"{attempt:>5000}")
        run.report("FAILED")
        run.settle()
    earlier = run.status["earlierAttempts"]
    assert [each["attempt"] for each in earlier] == [1, *range(11, 30)]
    assert all(each["output"] == f"{each['attempt']:>4096}" for each in earlier)
    assert earlier[0]["reason"] == "AppFailed" and int(run.status["output"]) == 30


def test_a_silence_is_shown_and_ends_the_job_by_its_real_reason(start):
    run = start()
    run.journal, run.seen = None, {"silence": Problem("TokenRefused", "It said no.")}
    assert run.settle() == ("Initializing", "TokenRefused")
    run.journal, refused, run.seen = "journal-1", run.seen, {}
    assert run.settle() == ("Running", "Running")
    run.journal, run.seen = None, refused
    assert run.settle() == ("Running", "TokenRefused")
    assert run.settle(600) == ("Failed", "TokenRefused") and "It said no." in run.status["message"]


def rule(policy, ttl_s, **condition):
    return {"policy": policy, "condition": condition | {"ttlSeconds": ttl_s}}


def what_is_left(run, after_s):
    run.settle(after_s)
    if run.is_deleted or not run.clusters:
        return "nothing" if run.is_deleted else "job"
    [cluster] = run.clusters.values()
    return "head" if cluster["spec"]["workerGroupSpecs"][0].get("suspend") else "all"


STAGES = [
    rule("DeleteSelf", 90, jobStatus="SUCCEEDED"),
    rule("DeleteWorkers", 30, jobStatus="SUCCEEDED"),
    rule("DeleteCluster", 60, jobStatus="SUCCEEDED"),
    rule("DeleteWorkers", 0, jobStatus="FAILED"),
    rule("DeleteCluster", 60, jobDeploymentStatus="Failed"),
]


@pytest.mark.parametrize(
    ("end", "left"),
    [
        ("SUCCEEDED", "all head job nothing"),
        ("FAILED", "head head job job"),
        ("STOPPED", "all all job job"),
    ],
)
def test_deletion_rules_are_followed_in_stages_by_how_the_job_ended(world, end, left):
    world.add_group()
    run = Run(rayClusterSpec=world.spec, deletionStrategy={"deletionRules": STAGES})
    run.settle()
    run.report(end)
    assert not run.step().actions  # the end is stored first
    found = [what_is_left(run, 0)]
    assert run.step().again_in_s == (30 if end == "SUCCEEDED" else 60)
    assert found + [what_is_left(run, 30) for _ in range(3)] == left.split()


def test_no_rule_is_followed_between_attempts_and_the_strongest_goes_first(world):
    world.add_group()
    rules = [
        rule("DeleteSelf", 9, jobStatus="FAILED"),
        rule("DeleteWorkers", 0, jobStatus="FAILED"),
    ]
    run = Run(rayClusterSpec=world.spec, backoffLimit=1, deletionStrategy={"deletionRules": rules})
    run.settle()
    run.report("FAILED")
    run.settle()
    assert what_is_left(run, 20) == "all"
    run.report("FAILED")
    run.step()
    run.now += 9
    assert [action.body["kind"] for action in run.step().actions] == ["ShoalJob"]


@pytest.mark.parametrize(("end", "left"), [("SUCCEEDED", "nothing"), ("FAILED", "head")])
def test_a_policy_for_each_end_takes_the_place_of_the_shutdown(world, end, left):
    world.add_group()
    strategy = {"onSuccess": {"policy": "DeleteSelf"}, "onFailure": {"policy": "DeleteWorkers"}}
    shutdown = {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 5}
    run = Run(rayClusterSpec=world.spec, deletionStrategy=strategy, **shutdown)
    run.settle()
    run.report(end)
    assert [what_is_left(run, 0), what_is_left(run, 5)] == ["all", left]


INTERACTIVE = {"entrypoint": "", "submissionMode": "InteractiveMode"}
OWN_COMMAND = {"submitterPodTemplate": {"spec": {"containers": [{"command": ["submit"]}]}}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"entrypoint": ""}, "entrypoint is missing"),
        (INTERACTIVE | {"backoffLimit": 1}, "backoffLimit would do nothing"),
        (OWN_COMMAND, "entrypoint would do nothing"),
        ({"submissionMode": "HTTPMode", "submitterConfig": {}}, "are for K8sJobMode"),
        ({"submissionMode": "SidecarMode"}, "needs rayClusterSpec"),
        ({"submitterPodTemplate": {"spec": {"containers": []}}}, "has no container"),
        ({"deletionStrategy": {"deletionRules": STAGES}}, "not the job's own"),
        ({"deletionStrategy": {"onSuccess": {"policy": "DeleteSelf"}}}, "onSuccess and onFailure"),
        ({"deletionStrategy": {"deletionRules": [rule("DeleteSelf", 0)]}}, "either jobStatus"),
    ],
)
def test_a_field_that_could_not_work_is_refused_by_name(fields, words):
    run = Run(clusterSelector={"team": "a"}, **fields)
    assert run.settle() == ("Failed", "InvalidSpec") and words in run.status["message"]
    assert run.clusters and not run.is_deleted


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        ({"status": "SUCCEEDED"}, "Succeeded"),
        ({"status": "FAILED", "interrupted": True}, "Interrupted"),
    ],
)
def test_an_interactive_job_waits_for_its_id_and_then_follows_it(start, end, outcome):
    run = start(**INTERACTIVE)
    assert run.settle() == run.settle(9999) == ("Waiting", "WaitingForSubmission")
    run.spec["jobId"] = "typo"
    assert run.settle()[0] == "Waiting" and "'typo'" in run.status["message"]
    run.report("PENDING", "mine", uid=None)
    run.spec["jobId"] = "mine"
    assert run.settle() == ("Running", "Pending")
    run.report(uid=None, **end)
    assert run.settle()[1] == outcome and run.starts == 0


def test_a_deadline_that_is_written_limits_the_wait_for_a_person(start):
    run = start(preRunningDeadlineSeconds=60, **INTERACTIVE)
    run.settle()
    assert run.settle(60) == ("Failed", "PreRunningDeadlineExceeded")


def end_submitter(run, outcome):
    [submitter] = run.submitters.values()
    submitter["status"] = {"conditions": [{"type": outcome, "status": "True"}]}


def test_a_submitter_submits_and_its_failure_after_that_changes_nothing(world):
    run = Run(rayClusterSpec=world.spec, submitterConfig={"backoffLimit": 7})
    for _ in range(6):
        run.step(crash=True)
        run.step()
    [submitter] = run.submitters.values()
    assert (run.status["reason"], submitter["spec"]["backoffLimit"]) == ("Submitting", 7)
    run.report("RUNNING", uid=None)
    end_submitter(run, "Failed")
    assert run.settle() == ("Running", "Running")
    run.report("SUCCEEDED", uid=None)
    assert run.settle()[0] == "Complete" and run.submitters and not run.starts


@pytest.mark.parametrize(
    ("outcome", "words"), [("Failed", "failed"), ("Complete", "submission-id")]
)
def test_a_submitter_that_ends_without_submitting_fails_its_attempt(world, outcome, words):
    run = Run(rayClusterSpec=world.spec, entrypoint="", backoffLimit=1, **OWN_COMMAND)
    run.settle()
    first = set(run.submitters)
    end_submitter(run, outcome)
    assert run.settle() == ("Retrying", "SubmissionFailed") and words in run.status["message"]
    assert run.settle(5) == ("Running", "Submitting") and not first & set(run.submitters)


@pytest.mark.parametrize("change", [{"suspend": True}, {"activeDeadlineSeconds": 1}])
def test_a_submitter_is_deleted_when_its_submission_is_no_longer_wanted(world, change):
    run = Run(rayClusterSpec=world.spec, submissionMode="K8sJobMode")
    assert run.settle() and run.submitters
    run.spec |= change
    assert run.settle(1) and not run.submitters


@pytest.mark.parametrize("ends", [True, False])
def test_the_cluster_is_kept_a_while_for_a_submitter_that_is_not_done(world, ends):
    run = Run(rayClusterSpec=world.spec, submissionMode="K8sJobMode", shutdownAfterJobFinishes=True)
    run.settle()
    run.report("SUCCEEDED")
    assert run.settle() == run.settle(58) and run.clusters
    if ends:
        end_submitter(run, "Complete")
    assert run.settle(1 if ends else 2) and not run.clusters and bool(run.submitters) == ends


def test_an_earlier_job_of_the_same_id_is_not_taken_for_a_submitter_s():
    run = Run(clusterSelector={"team": "a"}, submissionMode="K8sJobMode", jobId="mine")
    run.report("SUCCEEDED", "mine", uid=None)
    assert run.settle() == ("Failed", "JobIdTaken") and not run.submitters


def admit(run, reason, head=None):
    """Gives the job's cluster that reason for its condition `Admitted`."""
    [cluster] = run.clusters.values()
    runs = reason in ("Admitted", "OutsideQueue")
    head = runs if head is None else head
    states = {"Admitted": reason == "Admitted", "Ready": runs, "HeadReady": head}
    conditions = [{"type": k, "status": str(v), "reason": reason} for k, v in states.items()]
    cluster["status"], run.journal = {"conditions": conditions}, "journal-1" if head else None


def queued(run):
    run.labels = {"kueue.x-k8s.io/queue-name": "team"}
    run.step()
    admit(run, "Queued")
    assert run.settle() == ("Initializing", "Queued")
    return run


def test_time_in_a_queue_counts_toward_no_deadline(start):
    run = queued(start(activeDeadlineSeconds=100, preRunningDeadlineSeconds=50))
    assert run.settle(after_s=9000) == ("Initializing", "Queued")
    admit(run, "Admitted")
    assert run.settle() == run.settle(after_s=99) == ("Running", "Running")
    assert run.settle(after_s=1) == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize("news", ["failure", "none"])
def test_a_preempted_job_uses_up_no_retry_and_keeps_its_cluster_s_turn(start, news):
    run = queued(start())
    admit(run, "Admitted")
    run.settle()
    [cluster] = run.clusters.values()
    admit(run, "Preempted", head=True)
    assert run.settle() == ("Running", "Preempted")
    if news == "failure":
        run.report("FAILED", exit_code=1)
    else:
        admit(run, "Queued")
    assert run.settle(after_s=5000) == ("Initializing", "Queued")
    assert [*run.clusters.values()] == [cluster] and run.status["failed"] == 0
    assert run.status["earlierAttempts"][0]["reason"] == "Preempted"
    admit(run, "Admitted")
    assert run.settle() == ("Running", "Running") and run.starts == 2


def test_a_cluster_that_is_handed_on_gets_the_next_sidecar_before_the_next_attempt(world):
    run = queued(Run(rayClusterSpec=world.spec, submissionMode="SidecarMode"))
    admit(run, "Admitted")
    run.settle()
    run.report("FAILED", interrupted=True)
    run.step()
    run.step()
    admit(run, "Admitted")
    [cluster] = run.clusters.values()
    assert run.status["attempt"] == 2 and run.status["jobId"] in str(cluster["spec"])
    update = {"type": "UpToDate", "reason": "Updating"}
    cluster["status"]["conditions"].append(update)
    for seen, updated, starts in ((0, "True", 1), (1, "False", 1), (1, "True", 2)):
        cluster["status"]["observedGeneration"], update["status"] = seen, updated
        run.settle()
        assert run.starts == starts


def test_an_entrypoint_that_ends_during_a_preemption_is_not_run_again(start):
    run = queued(start())
    admit(run, "Admitted")
    run.settle()
    admit(run, "Preempted", head=True)
    run.report("SUCCEEDED")
    assert run.settle() == ("Complete", "Succeeded")


@pytest.mark.parametrize(
    ("reason", "spec", "suspended"),
    [
        ("Admitted", {}, True),
        ("Admitted", {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 60}, False),
        ("OutsideQueue", {}, False),
    ],
)
def test_a_job_that_has_ended_frees_its_quota(world, reason, spec, suspended):
    run = queued(Run(rayClusterSpec=world.spec, **spec))
    admit(run, reason)
    run.settle()
    run.report("SUCCEEDED")
    run.settle()
    [cluster] = run.clusters.values()
    assert cluster["metadata"]["labels"].items() >= run.labels.items()
    assert cluster["spec"].get("suspend", False) == suspended


def history_of(run):
    return run.status.get("history", {}).get("state")


@pytest.mark.parametrize("end", ["Saved", "Failed"])
@pytest.mark.parametrize("way", ["cleanup", "itself", "retry", "suspend", "deadline"])
def test_a_cluster_stays_until_the_end_of_its_history_is_stored(world, way, end):
    itself = {"policy": "DeleteSelf", "condition": {"jobStatus": "FAILED"}}
    spec = {
        "cleanup": {"shutdownAfterJobFinishes": True},
        "itself": {"deletionStrategy": {"deletionRules": [itself]}},
        "retry": {"backoffLimit": 1},
        "deadline": {"shutdownAfterJobFinishes": True, "activeDeadlineSeconds": 5},
    }.get(way, {})
    run = Run(rayClusterSpec=world.spec, history={"path": "s3://logs"}, **spec)
    run.settle()
    [cluster] = run.clusters
    assert history_of(run) is None
    if way == "suspend":
        run.spec["suspend"] = True
    elif way != "deadline":
        run.report("FAILED")
    run.settle(10)
    run.now += 10_000  # the operator is down
    run.seen["history"] = HistoryStatus(state="Saving")
    run.settle()
    run.settle(299)
    assert history_of(run) == "Saving" and run.step().again_in_s == 1
    run.seen["history"] = HistoryStatus(state=end, message="why")
    run.step(crash=True)
    run.step()
    assert cluster in run.clusters and not run.is_deleted and run.status["attempt"] == 1
    del run.seen["history"]
    run.settle()
    assert run.is_deleted or cluster not in run.clusters
    attempt = run.status["earlierAttempts"][0] if way == "retry" else run.status
    assert (attempt["history"]["state"], attempt["history"]["message"]) == (end, "why")


@pytest.mark.parametrize(
    ("mishap", "why"),
    [
        (lambda run: run.clusters.clear(), "had been deleted"),
        (lambda run: run.submissions.clear(), "does not know the job"),
        (lambda run: vars(run).update(journal="", now=run.now + 400), "within 300 s"),
    ],
)
def test_a_history_that_cannot_be_had_fails_with_a_reason(world, mishap, why):
    run = Run(rayClusterSpec=world.spec, history={"path": "/h"}, shutdownAfterJobFinishes=True)
    run.settle()
    run.report("SUCCEEDED")
    run.settle()
    mishap(run)
    assert run.settle() == ("Complete", "Succeeded") and not run.clusters
    [condition] = [each for each in run.status["conditions"] if each["type"] == "HistorySaved"]
    assert (condition["status"], condition["reason"]) == ("False", "Failed")
    assert why in condition["message"]
