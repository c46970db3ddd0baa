"""The actor that runs one job's entrypoint, and records what becomes of it.

Only its reports wait while the head is away. If its node leaves first it records no ending: the
gateway does, from the cause that the node gives.
"""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from shoal.compat.folder import write_folder
from shoal.connecting.job_description import (
    GIVEN_PATH_VARIABLE,
    JOB_RUNTIME_ENV_VARIABLE,
    NODE_ID_VARIABLE,
    PARENT_ID_VARIABLE,
    SUBMISSION_ID_VARIABLE,
    WORKING_DIR_VARIABLE,
)
from shoal.gateway.jobs.entrypoint import Entrypoint
from shoal.gateway.jobs.output import OutputPages
from shoal.model import ids
from shoal.model.os_text import unescape
from shoal.model.settings import ORPHAN_EXIT_GRACE_S
from shoal.runtime_env import parse
from shoal.wire import job_records as records
from shoal.wire.job_records import Claim, Ending, Submission
from shoal.wire.messages.head import (
    ClusterState,
    GetCluster,
    JobRow,
    KillActor,
    KvGet,
    ListJobs,
)
from shoal.wire.messages.inspection import FAREWELL, Question, Survey
from shoal.wire.messages.leases import Cause
from shoal.wire.sockets import format_address
from shoal.wire.tokens import TOKEN_VARIABLE
from shoal.worker.session import session

STOP_GRACE_VARIABLES = ("SHOAL_JOB_STOP_WAIT_TIME_S", "RAY_JOB_STOP_WAIT_TIME_S")
_STOP_GRACE_S = 3.0
_REPORT_S = 0.2
_FAREWELL_S = 0.5
_LAST_REPORT_S = 2.0
_LONGEST_LAST_GRACE_S = ORPHAN_EXIT_GRACE_S - _LAST_REPORT_S - 1
_QUOTED_CHARS = 3800  # with the words before them, a ShoalJob's message holds these
_QUOTED_LINES = 10


class JobSupervisor:
    def __init__(self, record: bytes) -> None:
        submission = records.decode(Submission, record)
        backend = session.backend
        assert submission is not None and backend is not None and backend.node_access is not None
        self._backend = backend
        self._credentials = backend.node_access.credentials
        self._submission = submission
        self._key = submission.actor_id
        self._output = OutputPages(records.log_space(self._key))
        self._entrypoint: Entrypoint | None = None
        self._was_cut_off = False
        self._thread = threading.Thread(target=self._supervise, name="shoal-job", daemon=True)
        self._thread.start()

    def __ray_shutdown__(self) -> None:
        """Its node is leaving. The entrypoint may save its work, and its last words are kept."""
        if self._entrypoint is not None and not self._entrypoint.ended.is_set():
            self._was_cut_off = True  # even if it then exits with 0, it has not done its work
            self._entrypoint.stop(min(_stop_grace_s(), _LONGEST_LAST_GRACE_S))
        self._thread.join(_LAST_REPORT_S)

    def _supervise(self) -> None:
        ask = self._backend.ask
        try:
            ask(records.write_once(self._key, Claim(self._backend.process_id, time.time())))
            claim = records.decode(Claim, ask(records.read(Claim, self._key)))
            if claim is not None and claim.worker_id == self._backend.process_id:
                if (ending := self._run()) is None:
                    return
                ask(records.write_once(self._key, ending))
            ask(KillActor(self._key, Cause.EXITED, "its job has ended."))
        except BaseException:
            traceback.print_exc()
            os._exit(1)  # the gateway records the failure

    def _run(self) -> Ending | None:
        """None if the entrypoint has ended because its node is leaving."""
        scratch = unescape(self._backend.membership.node.temp_dir)
        try:
            with tempfile.TemporaryDirectory(prefix="job-", dir=scratch) as alias_dir:
                grace_s = _stop_grace_s()
                environ = self._environ(alias_dir)
                entrypoint = Entrypoint(self._submission.entrypoint, environ, self._on_output)
                self._entrypoint = entrypoint
                stopped = self._follow(entrypoint, grace_s)
        except (OSError, ValueError) as error:
            message = f"The entrypoint could not be started: {error}"
            return Ending(records.FAILED, message, time.time())
        ended_at, code = entrypoint.ended_at, entrypoint.exit_code
        refusal = self._output.send(self._backend.ask)
        if stopped:
            status, message = records.STOPPED, "It was stopped."
        elif self._was_cut_off or (code and self._drain_was_over(ended_at)):
            return None
        elif code == 0:
            status, message = records.SUCCEEDED, "It finished successfully."
        else:
            status, message = records.FAILED, self._failure(code or 0)
        if refusal:
            message = f"The end of its output was not kept. {refusal} {message}"
        driver = self._driver()
        job_id = ids.job_name(driver.spec.id) if driver else ""
        return Ending(status, message, ended_at, code, job_id)

    def _follow(self, entrypoint: Entrypoint, grace_s: float) -> bool:
        """Until it has ended. Returns whether it was stopped."""
        while not entrypoint.ended.wait(_REPORT_S):
            self._output.send(self._backend.ask)
            asked = self._backend.ask(KvGet(records.STOP_REQUESTS, self._key)) is not None
            if asked and not entrypoint.ended.is_set():
                self._let_driver_hand_over()
                entrypoint.stop(grace_s)
                return True
        return False

    def _drain_was_over(self, at: float) -> bool:
        """Actors on this node end then, and the entrypoint may fail of that before it is told."""
        node_id = self._backend.membership.node.id
        cluster: ClusterState = self._backend.ask(GetCluster(), ClusterState)
        loads = (row.load for row in cluster.nodes if row.info.id == node_id)
        return any(load.draining and load.leaves_at <= at for load in loads)

    def _driver(self) -> JobRow | None:
        return records.driver_of(self._submission, self._backend.ask(ListJobs(), list[JobRow]))

    def _let_driver_hand_over(self) -> None:
        """A signal ends it before it can, and its tasks are what people look for next."""
        if (driver := self._driver()) is not None:
            self._backend.ask(Survey(Question(FAREWELL, b"", _FAREWELL_S, [driver.spec.id])))

    def _on_output(self, data: bytes) -> None:
        self._output.write(data)
        with suppress(OSError):  # the node logs it, and may show it on its own output
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def _failure(self, code: int) -> str:
        how = f"failed with exit code {code}"
        if code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        text = self._output.tail(records.LOG_PAGE_BYTES).decode(errors="replace")
        # Before the cut, which could leave a part of one that no reader would recognise.
        for token in self._credentials.tokens.accepted():
            text = text.replace(token, "[token]")
        quoted = "\n".join(text[-_QUOTED_CHARS:].splitlines()[-_QUOTED_LINES:])
        return f"The entrypoint {how}." + (f" Its output ended with:\n{quoted}" if quoted else "")

    def _environ(self, alias_dir: str) -> dict[str, str]:
        backend, submission = self._backend, self._submission
        node, env = backend.membership.node, parse(submission.runtime_env_json)
        environ = {
            **os.environ,
            "SHOAL_ADDRESS": format_address(*backend.membership.head_address),
            **self._credentials.variables,
            TOKEN_VARIABLE: self._credentials.token,
            NODE_ID_VARIABLE: node.id.hex(),
            SUBMISSION_ID_VARIABLE: submission.id,
            JOB_RUNTIME_ENV_VARIABLE: submission.runtime_env_json,
            PARENT_ID_VARIABLE: backend.job.id.hex(),
            WORKING_DIR_VARIABLE: os.getcwd() if env.has_working_dir() else "",
            GIVEN_PATH_VARIABLE: _joined(*sys.path),
        }
        environ.setdefault("PYTHONUNBUFFERED", "1")
        # `python` is the interpreter of the job's environment.
        environ["PATH"] = _joined(os.path.dirname(sys.executable), environ.get("PATH", os.defpath))
        if not backend.execution.gpu_ids and "CUDA_VISIBLE_DEVICES" not in env.env_vars():
            environ["CUDA_VISIBLE_DEVICES"] = ",".join(node.gpu_ids)  # as for any other driver
        # Ahead of an installed Ray, which is there for its libraries.
        write_folder(Path(alias_dir))
        environ["PYTHONPATH"] = _joined(environ.get("PYTHONPATH", ""), alias_dir)
        environ["PATH"] = _joined(os.path.join(alias_dir, "bin"), environ["PATH"])
        return environ


def _joined(*folders: str) -> str:
    return os.pathsep.join(filter(None, folders))


def _stop_grace_s() -> float:
    texts = [os.environ[name] for name in STOP_GRACE_VARIABLES if name in os.environ]
    return float(texts[0]) if texts else _STOP_GRACE_S
