"""Writes the journal of a new format, with the Shoal that is installed: `python make.py FOLDER`.

It holds no bytecode, so that every version of Python can open it.
"""

import configparser
import os
import sys
import tempfile
import time
import zipfile

import shoal
from shoal.cluster_utils import Cluster
from shoal.experimental.internal_kv import _internal_kv_put
from shoal.job_submission import JobSubmissionClient

LARGE = bytes(150_000)


def archive(name):
    with zipfile.ZipFile(f"{name}.zip", "w") as file:
        file.writestr(f"{name}.ini", f"[{name}]")
        file.writestr("large", LARGE)
    return {"working_dir": f"{name}.zip"}


def fill(head):
    shoal.init(head.address, namespace="kept")
    _internal_kv_put("small", b"value")
    _internal_kv_put("large", LARGE)
    reader = shoal.remote(configparser.ConfigParser).options(
        name="reader", lifetime="detached", resources={"returned": 1}, runtime_env=archive("actor")
    )
    reader.remote()
    jobs = JobSubmissionClient(f"shoal://{head.client_address}")
    jobs.submit_job(submission_id="ended", entrypoint="echo printed")
    jobs.submit_job(
        submission_id="waiting",
        entrypoint="cat job.ini",
        runtime_env=archive("job"),
        entrypoint_resources={"returned": 1},
    )
    while not jobs.get_job_status("ended").is_terminal():
        time.sleep(0.1)
    shoal.shutdown()


if __name__ == "__main__":
    folder = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        cluster = Cluster()
        try:
            fill(cluster.add_node(journal_dir=folder, client_port=0, token="t" * 32).started)
        finally:
            cluster.shutdown()
    for name in {"journal.reserve", "journal.sqlite-journal"} & set(os.listdir(folder)):
        os.unlink(f"{folder}/{name}")
