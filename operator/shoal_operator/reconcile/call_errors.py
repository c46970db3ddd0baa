"""Why a call to a gateway failed, in words for a status."""

from __future__ import annotations

import re

import grpc

from shoal_operator.plan.job_observation import SUBMISSION_REFUSED, TLS_FAILED, TOKEN_REFUSED
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.status import INVALID_SPEC

Code = grpc.StatusCode

# gRPC reports all that goes wrong with a connection as UNAVAILABLE, so only its words tell.
_ABOUT_TLS = re.compile(r"ssl|tls|certificate|verification|peer name", re.IGNORECASE)
# The same request would get the same answer.
_FINAL_CODES = (
    Code.ALREADY_EXISTS,
    Code.FAILED_PRECONDITION,
    Code.OUT_OF_RANGE,
    Code.PERMISSION_DENIED,
    Code.UNIMPLEMENTED,
)
_LONGEST_DETAILS = 1000


def call_problem(error: grpc.aio.AioRpcError, target: str, otherwise: str) -> Problem:
    """`otherwise` is the reason where neither the token nor TLS is at fault."""
    said = _quote(error)
    if error.code() == Code.UNAUTHENTICATED:
        return Problem(TOKEN_REFUSED, f"The head at {target} refuses the operator's token {said}.")
    if error.code() == Code.UNAVAILABLE and _ABOUT_TLS.search(error.details() or ""):
        return Problem(TLS_FAILED, f"TLS with the head at {target} failed {said}.")
    return Problem(otherwise, f"A call to the head at {target} failed {said}.")


def submission_problem(error: grpc.aio.AioRpcError, target: str) -> Problem:
    if error.code() in (Code.INVALID_ARGUMENT, *_FINAL_CODES):
        reason = INVALID_SPEC if error.code() == Code.INVALID_ARGUMENT else SUBMISSION_REFUSED
        return Problem(reason, f"The cluster refused the job {_quote(error)}.")
    return call_problem(error, target, "SubmissionFailed")


def _quote(error: grpc.aio.AioRpcError) -> str:
    details = (error.details() or "no details")[:_LONGEST_DETAILS].rstrip(". ")
    return f"({error.code().name}: {details})"
