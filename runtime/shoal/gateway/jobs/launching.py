"""From a submission to the detached actor that supervises it.

The gateway speaks to the head itself and is no driver: it unpickles nothing, and a job owes it
nothing once the head has these requests.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from shoal.actor_handle import Interface
from shoal.calling.options import ACTOR_OPTIONS, check_name, check_options
from shoal.environments.canonical import from_json, to_json
from shoal.environments.fields import is_uri, normalize
from shoal.environments.setup_hook import HOOK
from shoal.gateway.jobs.supervisor import JobSupervisor
from shoal.model import ids
from shoal.model.resources import WORK_OPTION_FOR, Demand, to_amounts
from shoal.model.settings import MAX_ENTRYPOINT_BYTES
from shoal.model.specs import ActorSpec, Constructor, JobSpec, Scope
from shoal.scheduling.labels import check_selector
from shoal.wire.job_records import SUPERVISORS_NAMESPACE, Submission
from shoal.wire.messages.head import FindActor, LaunchActor, RegisterActor, Request
from shoal.wire.sockets import LOOPBACK


def check(
    submission_id: str,
    entrypoint: str,
    metadata: Mapping[str, str],
    resources: Mapping[str, float],
    label_selector: Mapping[str, str],
) -> None:
    try:
        check_name("submission_id", submission_id)
        msgspec.convert(entrypoint, str)
        msgspec.convert(dict(metadata), dict[str, str])
        options: dict[str, Any] = {"resources": {}}
        for name, amount in resources.items():
            if name in WORK_OPTION_FOR:
                options[WORK_OPTION_FOR[name]] = amount
            else:
                options["resources"][name] = amount
        check_options(options, ACTOR_OPTIONS, "jobs")
        check_selector(dict(label_selector))
    except TypeError as error:
        raise ValueError(str(error)) from None
    if "\0" in submission_id + entrypoint:
        raise ValueError("A job's id and entrypoint cannot hold a NUL character.")
    if not entrypoint.strip() or len(entrypoint.encode()) > MAX_ENTRYPOINT_BYTES:
        raise ValueError(
            f"The entrypoint must be a shell command of 1 to {MAX_ENTRYPOINT_BYTES} bytes."
        )


def environment_json(env: Mapping[str, Any] | None) -> str:
    try:
        fields = normalize({} if env is None else env, read_files=False)
    except TypeError as error:
        raise ValueError(str(error)) from None
    fields.pop("excludes", None)  # they were applied by whoever uploaded
    for location in [fields.get("working_dir"), *fields.get("py_modules", ())]:
        if location is not None and not is_uri(location):
            raise ValueError(
                f"The job's runtime_env names the path {location!r}, which the cluster cannot "
                "fetch. Give a URI, or upload it with `shoal job submit` or JobSubmissionClient."
            )
    return to_json(fields) if fields else ""


def new_actor_id() -> ids.ObjectId:
    """Its owner, which also names its job, is on no node, so that no node's death touches it."""
    owner = ids.new_process_id(ids.new_node_id(LOOPBACK, 0), 0)
    return ids.object_id_format(owner).pack(1, ids.ACTOR_INDEX, owner)


def _actor_name(submission: Submission) -> str:
    return f"{submission.id[:200]}/{ids.job_name(ids.owner_of(submission.actor_id))}"


def find(submission: Submission) -> FindActor:
    return FindActor(_actor_name(submission), SUPERVISORS_NAMESPACE)


def requests(submission: Submission) -> list[Request]:
    """They are harmless to repeat."""
    job = JobSpec(
        ids.owner_of(submission.actor_id),
        SUPERVISORS_NAMESPACE,
        log_to_driver=False,
        submission_id=submission.id,
    )
    env = from_json(submission.runtime_env_json)
    env.pop(HOOK, None)  # it is for the job's workers
    code = pickle.dumps(JobSupervisor, 5)
    selector = check_selector(submission.label_selector)
    spec = ActorSpec(
        submission.actor_id,
        job.id,
        JobSupervisor.__name__,
        blake2b(code, digest_size=16).digest(),
        msgspec.msgpack.encode(Interface(JobSupervisor.__name__, {}, True, 0, -1, False)),
        Demand(to_amounts(submission.resources), selector, shuns_head=True),
        Scope(to_json(env) if env else "", 1, detached=True),
        _actor_name(submission),
        SUPERVISORS_NAMESPACE,
        detached=True,
    )
    arguments = pickle.dumps((msgspec.msgpack.encode(submission),), 5)
    return [RegisterActor(spec, job, code), LaunchActor(spec.id, Constructor(arguments))]
