from manifests import cluster

from shoal.job_submission import JobSubmissionClient


def test_no_edit_loses_the_journal(ns):
    def edit(**journal):
        ns.apply(cluster(journal=journal))
        ns.wait("demo", "UpToDate")
        ns.wait("demo")
        with ns.address("demo") as address:
            return JobSubmissionClient(address).list_jobs()

    ns.start(cluster())
    with ns.address("demo") as address:
        JobSubmissionClient(address).submit_job(entrypoint="true")
    assert edit(enabled=False) == [] and "empty cluster" in ns.status("demo")["warnings"][0]
    assert len(edit(claimName="demo-journal")) == 1
    assert "ownerReferences" not in ns.get("persistentvolumeclaim", "demo-journal")["metadata"]
    assert len(edit()) == 1
    assert ns.get("persistentvolumeclaim", "demo-journal")["metadata"]["ownerReferences"]
