import json

import pytest
from click.testing import CliRunner

from shoal.cli import main
from shoal.cluster_utils import Cluster
from steering import eventually


@pytest.fixture(scope="module")
def job():
    nodes = Cluster()
    address = f"shoal://{nodes.add_node(client_port=0).started.client_address}"
    yield lambda *words: CliRunner(env={"SHOAL_ADDRESS": address}).invoke(main, ["job", *words])
    nodes.shutdown()


def test_submit_shows_the_output_and_exits_as_the_job_does(job, tmp_path):
    (tmp_path / "main.py").write_text(
        "import os, sys; print(os.environ['WORD'], sys.argv[1:]); sys.exit(4)"
    )
    (tmp_path / "env.yaml").write_text("env_vars: {WORD: cod}")
    flags = "--working-dir", str(tmp_path), "--runtime-env", str(tmp_path / "env.yaml")
    result = job("submit", *flags, "python", "main.py", "--no-wait", "a b; $HOME")
    assert (result.exit_code, result.stdout) == (4, "cod ['--no-wait', 'a b; $HOME']\n")
    assert "FAILED" in result.stderr
    assert job("submit", "--", "echo a | tr a b").stdout == "b\n"


@pytest.mark.parametrize("name", ["env.yaml", "env.json"])
def test_an_environment_s_file_may_be_utf_16(job, tmp_path, name):
    indent = "\t" if name.endswith("json") else " "
    (tmp_path / name).write_text(json.dumps({"env_vars": {"W": "cod"}}, indent=indent), "utf-16")
    assert job("submit", "--runtime-env", str(tmp_path / name), "echo $W").stdout == "cod\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("env_vars: {A: a}\nenv_vars: {B: b}", "env.yaml: line 2: the key 'env_vars' appears"),
        ("env_vars: {A: 1}", "env.yaml: env_vars must map strings"),
    ],
)
def test_a_mistake_in_an_environment_s_file_names_the_file(job, tmp_path, text, complaint):
    (tmp_path / "env.yaml").write_text(text)
    assert complaint in job("submit", "--runtime-env", str(tmp_path / "env.yaml"), "true").stderr


def test_a_job_can_be_listed_read_stopped_and_deleted(job):
    assert (
        job("submit", "--no-wait", "--submission-id", "nap", "echo hi; sleep 600").stdout == "nap\n"
    )
    eventually(lambda: job("logs", "nap").stdout == "hi\n")
    assert json.loads(job("status", "--json", "nap").stdout)["status"] == "RUNNING"
    assert job("list").stdout.splitlines()[-1].split()[:2] == ["nap", "RUNNING"]
    assert "STOPPED" in job("stop", "nap").stdout
    assert job("logs", "--follow", "nap").stdout == "hi\n"
    assert job("delete", "nap").exit_code == 0
    assert "nap" not in [each["submission_id"] for each in json.loads(job("list", "--json").stdout)]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["status", "nothing"], "There is no job with the id 'nothing'"),
        (["submit", "--runtime-env-json", "{", "true"], "not JSON"),
        (["submit", "--metadata-json", '{"a": "1", "a": "2"}', "true"], "'a' appears twice"),
        (["submit", "--working-dir", "/no/such/folder", "true"], "/no/such/folder"),
        (["submit", "--entrypoint-num-gpus", "1.5", "true"], "num_gpus"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(job, words, complaint):
    result = job(*words)
    assert isinstance(result.exception, SystemExit) and result.exit_code
    assert complaint in result.stderr
