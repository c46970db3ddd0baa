"""The reconciler of ShoalCronJobs, with an API server that only stores and a clock that is set."""

import asyncio
import copy
import itertools
import random
import types

import pytest

from shoal_operator.reconcile import cron_jobs
from shoal_operator.reconcile.cron_jobs import CronJobReconciler, waits_for_its_cron_job
from shoal_operator.reconcile.kube import ApiError
from shoal_operator.render.scheduled_jobs import scheduled_time
from shoal_operator.spec.fields import timestamp

START = 1_800_000_000  # 08:00 in UTC


class Killed(Exception):
    pass


class Api:
    def __init__(self, **spec):
        job = {"entrypoint": "true", "clusterSelector": {"team": "a"}}
        self.spec = {"schedule": "* * * * *", "jobTemplate": {"spec": job}, **spec}
        metadata = {"name": "nightly", "namespace": "ns", "uid": "cron", "generation": 1}
        metadata["creationTimestamp"] = timestamp(START)
        self.body = {"kind": "ShoalCronJob", "metadata": metadata, "spec": self.spec}
        self.now, self.jobs, self.events, self.refusal = START, {}, [], None
        self.calls_left, self._uids = -1, itertools.count()

    def _count(self):
        self.calls_left -= 1
        if not self.calls_left:
            raise Killed

    async def get(self, *_):
        return copy.deepcopy(self.body)

    async def select(self, *_):
        return copy.deepcopy(list(self.jobs.values()))

    async def create(self, body, dry_run=False):
        self._count()
        if self.refusal:
            raise ApiError(403, self.refusal)
        assert body["metadata"]["name"] not in self.jobs
        if not dry_run:
            added = {"uid": str(next(self._uids)), "creationTimestamp": timestamp(self.now)}
            self.jobs[body["metadata"]["name"]] = body | {"metadata": body["metadata"] | added}

    async def delete(self, _kind, _namespace, name, _uid):
        self._count()
        del self.jobs[name]

    async def set_status(self, _body, status):
        self._count()
        self.body["status"] = status

    async def post_event(self, _about, reason, *_):
        self._count()
        self.events.append(reason)

    def one_pass(self):
        return asyncio.run(CronJobReconciler(self).reconcile(("ns", "nightly")))

    def at(self, seconds):
        """Returns the times of the jobs that there are then."""
        self.now = START + seconds
        for _ in range(3):
            self.again_in_s = self.one_pass()
        return sorted(scheduled_time(job) - START for job in self.jobs.values())

    def is_held(self, job):
        return asyncio.run(waits_for_its_cron_job(self, job))

    def end(self, job=None, phase="Complete"):
        job = job or list(self.jobs.values())[-1]
        job["status"] = {"attempt": 1, "jobDeploymentStatus": phase, "endTime": timestamp(self.now)}

    @property
    def ready(self):
        return self.body["status"]["conditions"][0]


@pytest.fixture
def start(monkeypatch):
    def start(**spec):
        api = Api(**spec)
        monkeypatch.setattr(cron_jobs, "time", types.SimpleNamespace(time=lambda: api.now))
        return api

    return start


@pytest.mark.parametrize("policy", ["Allow", "Forbid", "Replace"])
def test_each_run_starts_once_wherever_the_operator_is_killed_and_jobs_are_deleted(start, policy):
    api = start(schedule="@every 1m", concurrencyPolicy=policy, successfulJobsHistoryLimit=0)
    rng, started = random.Random(policy), []
    for minute in range(1, 25):
        api.now = START + 60 * minute
        for calls_left in [*rng.choices(range(1, 5), k=4), *[-1] * 5]:
            api.calls_left = calls_left
            try:
                api.one_pass()
            except Killed:
                pass
            for name, job in list(api.jobs.items()):
                if "status" not in job and not api.is_held(job):
                    started.append(scheduled_time(job))
                    api.end(job)
                if (calls_left > 0 or "status" in job) and rng.random() < 0.4:
                    del api.jobs[name]
    assert started == [START + 60 * minute for minute in range(1, 25)]


def test_a_run_is_created_when_due_from_the_template(start):
    api = start(schedule="30 13 * * *", timeZone="Asia/Kolkata")
    api.spec["jobTemplate"]["metadata"] = {"labels": {"queue": "a"}}
    api.body["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "night", "app": "a"}
    assert api.at(86399) == [] and api.again_in_s == 1
    assert api.at(86400) == [86400]
    [job] = api.jobs.values()
    assert job["spec"] == api.spec["jobTemplate"]["spec"] and job["metadata"]["labels"]["queue"]
    assert job["metadata"]["labels"].keys() & api.body["metadata"]["labels"] == {
        "kueue.x-k8s.io/queue-name"
    }
    status = api.body["status"]
    assert status["active"] == [{"name": f"nightly-{START // 60 + 1440}", "uid": "0"}]
    assert status["nextScheduleTime"] == timestamp(START + 2 * 86400)


@pytest.mark.parametrize(
    ("policy", "times"), [("Allow", [60, 120]), ("Forbid", [60]), ("Replace", [120])]
)
def test_the_policy_decides_what_becomes_of_an_unfinished_run(start, policy, times):
    api = start(concurrencyPolicy=policy)
    assert api.at(60) == [60] and api.at(120) == times


@pytest.mark.parametrize(("deadline_s", "times"), [(None, [60, 180]), (20, [60, 180]), (19, [60])])
def test_a_forbidden_run_starts_after_the_other_unless_it_is_too_late(start, deadline_s, times):
    api = start(concurrencyPolicy="Forbid", startingDeadlineSeconds=deadline_s)
    assert api.at(60) == api.at(185) == [60] and api.ready["reason"] == "JobAlreadyActive"
    api.end()
    assert api.at(200) == times and api.events.count("MissSchedule") == 2 - len(times)


@pytest.mark.parametrize(("missed", "warned"), [(100, False), (101, True), (10**7, True)])
def test_of_the_missed_runs_only_the_last_starts(start, missed, warned):
    api = start(suspend=True)
    assert api.at(60 * missed + 5) == [] and api.ready["reason"] == "Suspended"
    api.spec["suspend"] = False
    assert api.at(60 * missed + 6) == [60 * missed]
    assert api.events.count("TooManyMissedTimes") == warned


def test_the_newest_jobs_of_each_end_are_kept(start):
    api = start()
    for minute, phase in enumerate(["Running", "Failed", "Failed", *["Complete"] * 4], 1):
        api.at(60 * minute)
        api.end(phase=phase)
    assert api.at(430) == [60, 180, 300, 360, 420]
    assert api.body["status"]["lastSuccessfulTime"] == timestamp(START + 420)


def test_a_job_is_kept_until_its_history_is_saved(start):
    api = start(successfulJobsHistoryLimit=0)
    api.at(60)
    api.end()
    [job] = api.jobs.values()
    job["status"]["history"] = {"state": "Saving"}
    assert api.at(61) == api.at(62) == [60]
    job["status"]["history"] = {"state": "Saved"}
    assert api.at(63) == []


def test_a_job_cannot_delete_itself_before_its_success_is_noted(start):
    api = start()
    api.at(60)
    api.end()
    [job] = api.jobs.values()
    assert api.is_held(job) and api.at(61) and not api.is_held(job)


def test_a_refused_run_is_named_replaces_nothing_and_is_tried_again(start):
    api = start(concurrencyPolicy="Replace")
    api.at(60)
    api.refusal = "exceeded quota"
    assert api.at(120) == [60] and "exceeded quota" in api.ready["message"]
    assert api.events.count("JobRefused") == 1 and api.again_in_s == 10
    api.refusal = None
    assert api.at(130) == [120] and api.ready["status"] == "True"


def test_a_wrong_spec_is_named_and_holds_up_no_job_that_was_created(start):
    api = start()
    api.now += 60
    api.one_pass()
    api.spec["jobTemplate"]["spec"]["runtimeEnvYAML"] = "[]]"
    assert api.at(120) == [60] and "spec.jobTemplate.spec.runtimeEnvYAML" in api.ready["message"]
    assert not api.is_held(*api.jobs.values())
