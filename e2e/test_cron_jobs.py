import json
import time

import pytest
from kube import Refused, eventually, names
from manifests import cluster, resource

from shoal.job_submission import JobSubmissionClient
from shoal_operator.spec.fields import epoch_seconds

ON_DEMO = {"clusterSelector": {"shoal.dev/cluster": "demo"}}


def cron_job(name, schedule, entrypoint="true", **fields):
    template = {"spec": {"entrypoint": entrypoint, **ON_DEMO}}
    return resource("ShoalCronJob", name, {"schedule": schedule, "jobTemplate": template, **fields})


def ready(ns, name):
    return next(iter(ns.status(name, "shoalcronjob").get("conditions", [])), {})


def test_a_run_that_is_due_while_the_operator_is_down_starts_once(ns, operator):
    ns.start(cluster())
    with operator.down():
        ns.apply(cron_job("once", "@every 1h", successfulJobsHistoryLimit=0))
        # As if the last run had been just over two hours ago.
        last = int(time.time()) - 7205
        status = {"status": {"lastScheduleTime": time.strftime("%FT%TZ", time.gmtime(last))}}
        patch = "--subresource=status", "--type=merge", f"--patch={json.dumps(status)}"
        ns.kubectl("patch", "shoalcronjob/once", *patch)
    eventually(lambda: "lastSuccessfulTime" in ns.status("once", "shoalcronjob"))
    eventually(lambda: not ns.list("shoaljobs"))
    status = ns.status("once", "shoalcronjob")
    assert epoch_seconds(status["lastScheduleTime"]) == last + 7200 and "active" not in status
    with ns.address("demo") as address:
        assert [job.status for job in JobSubmissionClient(address).list_jobs()] == ["SUCCEEDED"]


def test_schedules_replace_their_runs_follow_edits_and_name_what_is_wrong(ns):
    ns.apply(
        cron_job("often", "@every 2s", concurrencyPolicy="Replace"),
        cron_job("zoned", "30 9 * * *", timeZone="Asia/Kolkata"),
        cron_job("wrong", "0 0 * * 7"),
    )
    often = "shoal.dev/cronjob=often"
    first = eventually(lambda: names(ns.list("shoaljobs", often)))
    ns.apply(cron_job("often", "@every 2s", "echo new", concurrencyPolicy="Replace"))
    entrypoints = lambda: [job["spec"]["entrypoint"] for job in ns.list("shoaljobs", often)]  # noqa: E731
    eventually(lambda: entrypoints() == ["echo new"])
    assert not first & names(ns.list("shoaljobs"))

    ns.wait("zoned", kind="shoalcronjob")
    assert ns.status("zoned", "shoalcronjob")["nextScheduleTime"].endswith("T04:00:00Z")
    assert "day of the week '7'" in eventually(lambda: ready(ns, "wrong"))["message"]
    with pytest.raises(Refused, match="entrypoint is required"):
        ns.apply(cron_job("empty", "@daily", ""))
    ns.kubectl("delete", "shoalcronjob/often")
    eventually(lambda: not ns.list("shoaljobs", often))
