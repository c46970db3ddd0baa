import shoal
from shoal.lifecycle import connected
from shoal.util import state
from shoal.wire import job_records as records


def test_a_submitted_job_has_the_status_of_its_records(local):
    def write(key, record):
        connected().ask(records.write_once(key, record))
        return state.get_job("nightly")

    submission = records.Submission("nightly", "exit 3", "{}", {"by": "ci"}, {}, {}, b"key", 1.0)
    job = write(b"nightly", submission)
    assert (job.type, job.status, job.metadata) == ("SUBMISSION", "PENDING", {"by": "ci"})
    assert write(b"key", records.Claim(b"worker", 2.0)).status == "RUNNING"
    job = write(b"key", records.Ending(records.FAILED, "It exited with 3.", 3.0, 3))
    assert (job.status, job.driver_exit_code, job.end_time) == ("FAILED", 3, 3000)
    assert [each.job_id for each in state.list_jobs()] == [
        shoal.get_runtime_context().get_job_id(),
        None,
    ]
