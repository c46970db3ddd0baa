import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shoal.job_submission import JobSubmissionClient
from shoal.node.console import BACKLOG_BYTES, Console, JobEcho
from steering import eventually

TOKEN = "3f9c1b7e5a2d48c6b0e7f1a9d3c5b8e2"


@pytest.fixture
def shown(tmp_path):
    """A console, and a function that closes it and returns what it wrote."""
    with open(tmp_path / "out", "w+b") as file:
        console = Console(file.fileno())
        yield console, lambda: console.close() or (tmp_path / "out").read_bytes()


def test_a_heading_names_the_job_whenever_another_speaks(shown):
    console, read = shown
    for job, text in (("a", b"1\n"), ("a", b"2"), ("b", b"\xff\n")):
        console.write(job, text)
    assert read() == b"shoal: output of job 'a':\n1\n2\nshoal: output of job 'b':\n\xff\n"


def test_a_token_is_cut_out_wherever_the_chunks_end(shown):
    console, read = shown
    echo = JobEcho(console, "a", lambda: [TOKEN])
    for byte in f"<{TOKEN}> {TOKEN[:4]}".encode():
        echo.write(bytes([byte]))
    echo.close()
    assert read().splitlines(keepends=True)[1:] == [f"<[token]> {TOKEN[:4]}\n".encode()]


@pytest.mark.parametrize("blocking", [True, False])
def test_a_reader_that_falls_behind_gets_the_end_and_is_told_what_it_missed(blocking):
    theirs, ours = os.pipe()
    os.set_blocking(ours, blocking)
    console, count = Console(ours), BACKLOG_BYTES // 50_000 + 50
    for number in range(count):
        console.write("a", b"%49999d\n" % number)
    numbers, missed_bytes = [], 0
    with open(theirs, "rb") as reader:
        while numbers[-1:] != [count - 1]:
            line = reader.readline()
            if b"too fast" in line:
                missed_bytes += int(line.split()[1])
            elif not line.startswith(b"shoal: "):
                numbers.append(int(line))
    console.close()
    os.close(ours)
    assert numbers == sorted(set(numbers)) and missed_bytes == 50_000 * (count - len(numbers)) > 0


@pytest.fixture
def pod(monkeypatch):
    """A head in the foreground, with its standard output and error in one pipe."""
    monkeypatch.setenv("SHOAL_TOKEN", TOKEN)
    flags = "--head --block --node-ip-address=127.0.0.1 --port=0 --client-port=0 --num-cpus=1"
    command = [sys.executable, "-m", "shoal.cli", "start", *flags.split(), "--dashboard-port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as node:
        try:
            line = next(line for line in node.stdout if b"Client:" in line)
            next(line for line in node.stdout if b"Dashboard:" in line)  # its last
            yield node, JobSubmissionClient(line.split(b'"')[1].decode())
        finally:
            node.send_signal(signal.SIGINT)


def run(client, entrypoint, **options):
    job = client.submit_job(entrypoint=entrypoint, **options)
    eventually(lambda: client.get_job_status(job).is_terminal())
    return client.get_job_status(job)


def test_a_job_s_output_reaches_the_node_s_own_once_and_in_order(pod):
    node, client = pod
    task = "import shoal; shoal.get(shoal.remote(lambda: print('from a task')).remote())"
    command = f'seq 30000; python -c "{task}" | cut -d" " -f3-; echo -n $SHOAL_TOKEN >&2'
    with ThreadPoolExecutor() as pool:
        output = pool.submit(node.stdout.read)
        try:
            assert run(client, command, submission_id="mine") == "SUCCEEDED"
        finally:
            node.terminate()
    lines = output.result().decode().splitlines()
    numbers = map(str, range(1, 30001))
    assert [line for line in lines if "is leaving" not in line] == [
        "shoal: output of job 'mine':",
        *numbers,
        "from a task",
        "[token]",
    ]


def test_a_node_whose_output_nobody_reads_works_on_and_can_leave(pod):
    node, client = pod
    assert run(client, f"yes | head -c {2 * BACKLOG_BYTES}") == "SUCCEEDED"
    assert run(client, "echo more") == "SUCCEEDED"
    node.terminate()
    eventually(lambda: node.poll() is not None)
    assert node.returncode == 0
