"""What a driver tells its cluster of itself: who it is, and where its workers find its code."""

from __future__ import annotations

import os
import site
import sys

from shoal.connecting.job_options import JobOptions
from shoal.environments.fields import is_uri
from shoal.model.ids import ProcessId
from shoal.model.os_text import escape
from shoal.model.specs import JobSpec

# A job that was submitted to the cluster is told of itself through these.
SUBMISSION_ID_VARIABLE = "SHOAL_JOB_SUBMISSION_ID"
JOB_RUNTIME_ENV_VARIABLE = "SHOAL_JOB_RUNTIME_ENV"
NODE_ID_VARIABLE = "SHOAL_JOB_NODE_ID"
PARENT_ID_VARIABLE = "SHOAL_JOB_PARENT_ID"
WORKING_DIR_VARIABLE = "SHOAL_JOB_WORKING_DIR"
GIVEN_PATH_VARIABLE = "SHOAL_JOB_GIVEN_PATH"  # the folders that its node and its environment give


def job_spec(job: JobOptions, job_id: ProcessId) -> JobSpec:
    from shoal.worker.ownership.unread_errors import ignores_unread_errors

    try:
        cwd = os.getcwd()
    except OSError:
        cwd = "/"
    folders = [_absolute(cwd, each) for each in sys.path if isinstance(each, str)]
    searched = [_absolute(cwd, each) for each in job.search_path]
    is_bare = _is_on("RAY_DISABLE_WORKER_LOG_PREFIX")
    return JobSpec(
        job_id,
        job.namespace or os.urandom(16).hex(),
        sys_path=list(map(escape, _program_s_own([*folders, cwd]))),
        cwd=escape(cwd),
        log_to_driver=job.log_to_driver,
        pid=os.getpid(),
        entrypoint=" ".join(sys.orig_argv)[:1000].encode(errors="replace").decode(),
        submission_id=os.environ.get(SUBMISSION_ID_VARIABLE, ""),
        ray_alias=getattr(sys.modules.get("ray"), "__shoal_alias__", False) is True,
        ignore_unread=ignores_unread_errors(),
        first_path=list(map(escape, [*searched, *_ahead_of_pins(folders, cwd)])),
        working_dir=escape(_working_dir(job, cwd)),
        parent_id=bytes.fromhex(os.environ.get(PARENT_ID_VARIABLE, "")),
        log_format=job.log_format,
        labels_output=not (is_bare or job.log_format),  # a label would spoil a line of JSON
        metadata=job.metadata,
        detaches_actors=job.detaches_actors,
        keeps_lineage=job.keeps_lineage,
        records_sites=any(_is_on(f"{each}_record_ref_creation_sites") for each in ("SHOAL", "RAY")),
    )


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _program_s_own(folders: list[str]) -> list[str]:
    """Workers get the others from their own node and environment, where they may be different."""
    given = {*_folders_in(GIVEN_PATH_VARIABLE), *site.getsitepackages(), site.getusersitepackages()}
    return [each for each in folders if each not in given and not _is_python_s(each)]


def _is_python_s(folder: str) -> bool:
    prefixes, names = (sys.prefix, sys.base_prefix), ("lib", sys.platlibdir)
    return folder.startswith(tuple(f"{prefix}/{name}/" for prefix in prefixes for name in names))


def _ahead_of_pins(folders: list[str], cwd: str) -> list[str]:
    """The folder of the script, and in a submitted job those of its files that it put first."""
    main = sys.modules.get("__main__")
    script = None if getattr(main, "__spec__", None) else getattr(main, "__file__", None)
    home = os.path.dirname(os.path.realpath(_absolute(cwd, script))) if script else cwd
    copy = os.environ.get(WORKING_DIR_VARIABLE)
    named = {_absolute(cwd, each) for each in _folders_in("PYTHONPATH")} - {copy}
    found = []
    for folder in folders:
        if _is_python_s(folder):
            break
        if folder not in named and (folder == home or (copy and folder.startswith(f"{copy}/"))):
            found.append(folder)
    return found


def _working_dir(job: JobOptions, cwd: str) -> str:
    location = (job.runtime_env or {}).get("working_dir")
    if not location or is_uri(location):
        return os.environ.get(WORKING_DIR_VARIABLE, "")
    return os.path.realpath(_absolute(cwd, os.path.expanduser(location)))


def _folders_in(variable: str) -> list[str]:
    return list(filter(None, os.environ.get(variable, "").split(os.pathsep)))


def _absolute(cwd: str, path: str) -> str:
    return os.path.normpath(os.path.join(cwd, path))
