import json

from programs import run_script


def test_a_library_that_is_loaded_after_init_logs_in_the_job_s_format(tmp_path):
    source = """
        import logging, ray
        ray.init("local", logging_config=ray.LoggingConfig("JSON", "DEBUG"))
        import ray.tune
        logging.getLogger("ray.tune").debug("marker")
    """
    _, errors = run_script(tmp_path, source)
    (record,) = [json.loads(line) for line in errors.splitlines() if "marker" in line]
    assert {"job_id", "timestamp_ns"} <= record.keys()
    assert "_ray_timestamp_ns" not in record
