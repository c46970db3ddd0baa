"""Saving a job's history, and reading it when its cluster has gone."""

import io
import json
import random
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import fsspec
import pytest

import shoal
from commands import run, run_json
from shoal.util import state
from shoal.util.history import places
from shoal.util.history.archive import Archive, UnreadableHistory
from shoal.util.history.hiding import hidden_environment

HERE = Path(__file__).parent
GOLDEN = HERE / "format-1/etl.shoal.zip"
ERROR = "ValueError: shard 7 has <b>no</b> header"


def check_failure(path):
    summary = run_json("history", path)
    assert (summary["job"], summary["status"], summary["exit_code"]) == ("etl", "FAILED", 1)
    cause = summary["cause"]
    assert (cause["name"], cause["headline"], cause["node"]) == ("parse", ERROR, "far")
    assert cause["stderr"] == "about to fail" and cause["stdout"].endswith("parsing 7")
    assert [each["name"] for each in summary["failures"]] == ["harmless"]
    assert summary["tasks"] == {"FAILED": 3, "FINISHED": 9} and not summary["missing"]
    at = "--address", f"history:{path}"
    assert run("logs", "task", cause["id"], "--err", *at) == "about to fail\n"
    assert run("logs", "actor", "ledger", *at).startswith("the token is [token]")
    assert ERROR in run("logs", "job", "etl", *at)
    assert len(run_json("list", "tasks", "-f", "name=parse", *at)) == 8
    assert [row["kind"] for row in run_json("list", "cluster-events", *at)][-1] == "NODE_LEFT"
    assert sum(span["name"] == "parse" for span in run_json("timeline", "etl", *at)) == 8
    split = {each["name"]: each for each in run_json("time", *at)["by_name"]}
    assert split["parse"]["attempts"] == 8 and split["parse"]["seconds"]["running"] > 0


def test_a_history_names_the_cause_and_answers_the_other_commands(saved):
    check_failure(saved.path)


def test_a_history_of_format_1_is_read():
    check_failure(str(GOLDEN))


def test_it_says_what_the_cluster_said(saved):
    at = "--address", f"history:{saved.folder}"
    assert run_json("summary", "tasks", *at) == saved.live["summary"]
    for kind, key in (("tasks", "task_id"), ("actors", "actor_id")):
        rows = run_json("list", kind, "--detail", *at), saved.live[kind]
        kept, live = (
            {r[key]: {k: r[k] for k in r if "runtime_env" not in k} for r in e} for e in rows
        )
        assert kept == live
    assert [job.submission_id for job in state.list_jobs(at[1])] == ["etl"]
    for command in (["stack"], ["memory"], ["list", "objects"], ["memory", "--by-line"]):
        assert "needs a running cluster" in run(*command, *at, status=1)


def test_the_manual_s_two_commands_lead_from_an_object_store_to_the_cause(saved):
    manual = (HERE.parents[2] / "docs/history.md").read_text()
    first, second = re.findall(r"^shoal (history .*?)(?: +#.*)?$", manual, re.MULTILINE)[:2]
    listing = run(*shlex.split(first.replace("s3://logs/shoal", "memory://bucket/histories")))
    [path] = [line.split()[-1] for line in listing.splitlines() if "FAILED" in line]
    assert "SUCCEEDED" in listing
    told = run(*shlex.split(re.sub(r"s3://\S+", path, second))).partition("Cause: ")[2]
    assert re.match(r"task parse \(\S+\) failed on node far, pid", told)
    assert ERROR in told and "in parse" in told and "about to fail" in told
    fsspec.filesystem("memory").pipe("/bucket/histories/cut.shoal.zip", GOLDEN.read_bytes()[:-9])
    assert "UNREADABLE" in run("history", "memory://bucket/histories")


def test_it_holds_no_token_no_variable_s_value_no_pickle_and_no_other_job(saved):
    with zipfile.ZipFile(saved.path) as file:
        everything = b"".join(map(file.read, file.namelist()))
    for secret in (saved.token, "hunter2", "of another job", "builtins", "cloudpickle"):
        assert secret.encode() not in everything
    assert b"PASSWORD" in everything and b"fetch https://**********@host/x.zip?***" in everything
    urls = ["git+https://abc@host/x@v1", "https://me:é@abc@host/y?key=abc#egg=y"]
    hidden = hidden_environment(json.dumps({"pip": urls, "worker_process_setup_hook": "gAWV"}))
    assert json.loads(hidden) == {
        "pip": ["git+https://[hidden]@host/x@v1", "https://[hidden]@host/y?[hidden]#egg=y"],
        "worker_process_setup_hook": "[hidden]",
    }


def test_damage_anywhere_is_refused_or_changes_nothing():
    def read(data):
        archive = Archive(io.BytesIO(data), "it")
        archive.check()
        return archive.records, archive.tasks, [*map(archive.log, archive.manifest.starts)]

    whole, rng = GOLDEN.read_bytes(), random.Random(19)
    expected = read(whole)
    for _ in range(300):
        at = rng.randrange(len(whole))
        with pytest.raises(UnreadableHistory, match="not a whole history"):
            read(whole[:at])
        try:
            found = read(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        except UnreadableHistory:
            continue
        assert found == expected, at


def test_what_is_no_history_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(newer := tmp_path / "newer", "w") as file:
        file.writestr("manifest.json", '{"format": 2}')
    for path, words in {
        newer: "of format 2, and this Shoal reads format 1",
        tmp_path: "There is no history in",
        tmp_path / "absent": "No such file",
        __file__: "not a whole history",
        "nowhere://me:hunter2@host/x": "nowhere://[hidden]@host/x: ValueError: Protocol not known",
        "nowhere://me:hun@ter2@host/x": "Cannot read nowhere://[hidden]@host/x: ",
        "memory://absent/x.shoal.zip": "Cannot read memory://absent",
    }.items():
        assert words in run("history", str(path), status=1)


def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def fill_the_disk(source, target):
        target.write(source.read(100))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    with pytest.raises(OSError, match=r"Cannot write .* No space left"):
        places.put(str(GOLDEN), str(tmp_path), GOLDEN.name)
    assert not list(tmp_path.iterdir())


def test_a_running_driver_s_history_counts_the_attempts_that_have_no_row(disconnected, tmp_path):
    settings = {"task_history_size": 10}
    shoal.init("local", num_cpus=1, include_dashboard=False, _system_config=settings)
    shoal.get([shoal.remote(abs).remote(-1) for _ in range(50)])
    job = shoal.get_runtime_context().get_job_id()
    paths = {run_json("history", str(tmp_path), "--save", job)["path"] for _ in range(2)}
    assert paths == set(map(str, tmp_path.iterdir())) and len(paths) == 1
    summary = run_json("history", str(tmp_path))
    assert (summary["status"], summary["tasks"]) == ("RUNNING", {"FINISHED": 50})
    assert "attempts are only counted" in summary["missing"][0]
    assert "No job has" in run("history", str(tmp_path), "--save", "absent", status=1)
