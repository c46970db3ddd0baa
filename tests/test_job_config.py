import json
import os
import re
import subprocess

import pytest

import shoal
from archives import write_files
from programs import run_script, start_script
from shoal.job_config import JobConfig, LoggingConfig
from shoal.util import state
from steering import eventually

LOGGING = """
    import logging, sys, shoal
    config = shoal.LoggingConfig(sys.argv[2], "DEBUG", ["name"]) if sys.argv[2:] else None
    shoal.init(sys.argv[1], logging_config=config)
    log = logging.getLogger("mine")

    def say(text, **options):
        context = shoal.get_runtime_context()
        ids = [context.get_job_id(), context.get_worker_id(), context.get_node_id()]
        ids += [context.get_actor_id(), context.get_task_id()]
        log.warning(text, extra={"ids": list(filter(None, ids)), "odd": {1}}, **options)

    @shoal.remote
    def work():
        log.debug("quiet")
        try:
            1 / 0
        except ZeroDivisionError:
            say("task", exc_info=True)

    @shoal.remote
    class Talker:
        async def talk(self):
            say("actor")

    say("driver")
    shoal.get([work.remote(), (talker := Talker.options(name="t").remote()).talk.remote()])
"""


@pytest.fixture
def addresses(cluster):
    head = cluster.add_node(num_cpus=0, client_port=0)
    cluster.add_node(num_cpus=2)
    return {"driver": cluster.address, "client": f"shoal://{head.started.client_address}"}


@pytest.mark.parametrize("way", ["driver", "client"])
def test_json_records_say_where_they_came_from(addresses, tmp_path, way):
    source = LOGGING + "    sys.stdin.read()\n"
    script = start_script(tmp_path, source, addresses[way], "JSON", stdin=subprocess.PIPE)
    records = {}
    with script:
        for line in script.stderr:
            if line.startswith("{") and (record := json.loads(line))["name"] == "mine":
                records[record["message"]] = record
            if len(records) == 4:
                script.stdin.close()
    for name in "driver", "task", "actor":
        keys = "job_id", "worker_id", "node_id", "actor_id", "task_id"
        assert [records[name][key] for key in keys if key in records[name]] == records[name]["ids"]
    task, actor = records["task"], records["actor"]
    assert (task["task_name"], task["task_func_name"]) == ("work", "__main__.work")
    assert task["exc_text"].endswith("ZeroDivisionError: division by zero")
    assert (task["levelname"], task["odd"], actor["actor_name"]) == ("WARNING", "{1}", "t")
    assert task["node_id"] != records["driver"]["node_id"]


def test_a_variable_chooses_text_records(tmp_path):
    env = {**os.environ, "RAY_LOGGING_CONFIG_ENCODING": "TEXT"}
    _, errors = run_script(tmp_path, LOGGING, "local", env=env)
    line = r"^[\d :,-]+\tWARNING script_0.py:\d+ -- actor .* actor_name=t timestamp_ns=\d{19}$"
    assert re.search(line, errors, re.MULTILINE), errors
    assert "quiet" not in errors


@pytest.mark.parametrize("way", ["driver", "client"])
def test_each_field_of_a_job_config_takes_effect(addresses, tmp_path, way):
    write_files(tmp_path, {"searched.py": "VALUE = 5"})
    config = JobConfig(
        code_search_path=[str(tmp_path)],
        runtime_env={"env_vars": {"MODE": "test"}},
        metadata={"owner": "Zoë"},
        ray_namespace="team",
        default_actor_lifetime="detached",
    )
    shoal.init(addresses[way], job_config=config)

    @shoal.remote
    class Reader:
        def read(self):
            return os.environ["MODE"], __import__("searched").VALUE

    Reader.options(name="stays").remote()
    _goes = Reader.options(name="goes", lifetime="non_detached").remote()
    assert {"owner": "Zoë"} in [job.metadata for job in state.list_jobs(detail=True)]
    shoal.shutdown()
    shoal.init(addresses[way], namespace="team", job_config=JobConfig(ray_namespace="other"))
    eventually(lambda: shoal.util.list_named_actors() == ["stays"])
    assert shoal.get(shoal.get_actor("stays").read.remote()) == ("test", 5)


def test_a_job_without_lineage_does_not_rebuild(cluster):
    cluster.add_node(num_cpus=0)
    node = cluster.add_node(num_cpus=1)
    config = JobConfig(jvm_options=["-Xmx1g"], _disable_job_level_lineage_reconstruction=True)
    with pytest.warns(UserWarning, match="jvm_options has no effect"):
        shoal.init(cluster.address, job_config=config)
    ref = shoal.remote(lambda: bytes(2**20)).remote()
    shoal.wait([ref], fetch_local=False)
    cluster.remove_node(node, allow_graceful=False)
    with pytest.raises(shoal.exceptions.ObjectLostError, match="LINEAGE_DISABLED"):
        shoal.get(ref, timeout=60)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: LoggingConfig("XML"), ValueError, "TEXT or JSON"),
        (lambda: LoggingConfig(log_level="LOUD"), ValueError, "log_level"),
        (lambda: LoggingConfig(additional_log_standard_attrs=["who"]), ValueError, "who"),
        (lambda: JobConfig(code_search_path="/a"), TypeError, "code_search_path"),
        (lambda: JobConfig(default_actor_lifetime="long"), ValueError, "'long'"),
        (lambda: JobConfig.from_json({"colour": 1}), TypeError, "colour"),
        (lambda: shoal.init(job_config={"a": 1}), TypeError, "must be a JobConfig"),
        (lambda: shoal.init(job_config=JobConfig(metadata={"a": 1})), TypeError, "metadata"),
        (lambda: shoal.init(logging_config="JSON"), TypeError, "must be a LoggingConfig"),
    ],
)
def test_a_bad_field_is_refused_by_name(disconnected, make, error, words):
    with pytest.raises(error, match=words):
        make()
