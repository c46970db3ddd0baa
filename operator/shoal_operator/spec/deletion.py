"""A ShoalJob's `deletionStrategy`: what is deleted after the job has ended, and when."""

from __future__ import annotations

from typing import Annotated, Literal

from shoal_operator.spec.fields import Count, InvalidSpec, Section, doc

Policy = Literal["DeleteWorkers", "DeleteCluster", "DeleteSelf", "DeleteNone"]
# Each takes all that those before it take.
POLICIES: tuple[Policy, ...] = ("DeleteNone", "DeleteWorkers", "DeleteCluster", "DeleteSelf")
_POLICY = doc("What is deleted: the worker pods, the cluster, the ShoalJob itself, or nothing.")


class DeletionCondition(Section, frozen=True):
    rules = {
        "has(self.jobStatus) != has(self.jobDeploymentStatus)": (
            "give either jobStatus or jobDeploymentStatus"
        )
    }

    job_status: Annotated[
        Literal["SUCCEEDED", "FAILED"] | None, doc("How the last attempt's entrypoint ended.")
    ] = None
    job_deployment_status: Annotated[
        Literal["Failed"] | None, doc("Any failure, also one with no entrypoint that failed.")
    ] = None
    ttl_seconds: Annotated[Count, doc("How long after the job's end.")] = 0


class DeletionRule(Section, frozen=True):
    policy: Annotated[Policy, _POLICY]
    condition: Annotated[DeletionCondition, doc("When.")]


class DeletionPolicy(Section, frozen=True):
    policy: Annotated[Policy, _POLICY]


class DeletionStrategy(Section, frozen=True):
    rules = {
        "has(self.deletionRules) && size(self.deletionRules) > 0"
        " ? !has(self.onSuccess) && !has(self.onFailure)"
        " : has(self.onSuccess) && has(self.onFailure)": (
            "give either deletionRules, or both onSuccess and onFailure"
        )
    }

    deletion_rules: Annotated[
        list[DeletionRule],
        doc("Of the rules that are due, the one that deletes most is followed.", max_length=16),
    ] = []
    on_success: Annotated[
        DeletionPolicy | None, doc("Followed `ttlSecondsAfterFinished` after `Complete`.")
    ] = None
    on_failure: Annotated[
        DeletionPolicy | None, doc("Followed `ttlSecondsAfterFinished` after `Failed`.")
    ] = None

    def check(self, path: str, shuts_down: bool, has_own_cluster: bool) -> None:
        pair = [each for each in (self.on_success, self.on_failure) if each]
        if len(pair) != (0 if self.deletion_rules else 2):
            raise InvalidSpec(f"{path} needs either deletionRules, or onSuccess and onFailure.")
        if self.deletion_rules and shuts_down:
            raise InvalidSpec(f"{path}.deletionRules replace shutdownAfterJobFinishes: unset it.")
        policies = {each.policy for each in pair} | {each.policy for each in self.deletion_rules}
        if shuts_down and "DeleteNone" in policies:
            raise InvalidSpec(f"{path} has DeleteNone, but shutdownAfterJobFinishes is set.")
        if not has_own_cluster and (named := policies & {"DeleteWorkers", "DeleteCluster"}):
            raise InvalidSpec(f"{path} has {min(named)}, but the cluster is not the job's own.")
        for index, rule in enumerate(self.deletion_rules):
            if (rule.condition.job_status is None) == (not rule.condition.job_deployment_status):
                raise InvalidSpec(
                    f"{path}.deletionRules[{index}].condition needs either jobStatus or "
                    "jobDeploymentStatus."
                )
