import shoal
from shoal.lifecycle import connected
from shoal.model.ids import new_node_id, new_process_id
from shoal.util import state
from shoal.wire import job_records as records


def test_a_submitted_job_has_the_status_of_its_records(local):
    def write(key, record):
        connected().ask(records.write_once(key, record))
        return state.get_job("nightly")

    submission = records.Submission("nightly", "exit 3", "{}", {"by": "ci"}, {}, {}, b"key", 1.0)
    job = write(b"nightly", submission)
    assert (job.type, job.status, job.metadata) == ("SUBMISSION", "PENDING", {"by": "ci"})
    job = write(b"key", records.Claim(b"worker", 2.0))
    assert (job.status, job.message, job.end_time) == ("RUNNING", "It is running.", None)
    job = write(b"key", records.Ending(records.FAILED, "It exited with 3.", 3.0, 3))
    assert (job.status, job.driver_exit_code, job.end_time) == ("FAILED", 3, 3000)
    assert [each.job_id for each in state.list_jobs()] == [
        shoal.get_runtime_context().get_job_id(),
        None,
    ]


def test_a_job_whose_driver_the_head_has_forgotten_still_names_it(local):
    worker_id = new_process_id(new_node_id("10.1.2.3", 1), 2)
    for key, record in [
        (b"old", records.Submission("old", "true", "{}", {}, {}, {}, b"old key", 1.0)),
        (b"old key", records.Claim(worker_id, 2.0)),
        (b"old key", records.Ending(records.SUCCEEDED, "It ended.", 3.0, 0, "abcd")),
    ]:
        connected().ask(records.write_once(key, record))
    info = state.get_job("old").driver_info
    assert (info.id, info.node_ip_address, info.pid) == ("abcd", "10.1.2.3", "")
