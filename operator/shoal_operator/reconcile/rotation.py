"""Rotates a generated token whenever the cluster's `shoal.dev/rotate-token` annotation changes.

    step         `token`   `accepted`
    Accepting    old       new
    Switching    new       old
    Dropping     new

Each step lasts until every kubelet has had time to show it to its pods. The step is written in
the Secret together with the tokens, so a rotation goes on where a restarted operator left it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from secrets import token_hex

from shoal_operator.plan.pods import Pod
from shoal_operator.reconcile import secrets
from shoal_operator.reconcile.events import announce
from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.render import names
from shoal_operator.spec.fields import Json
from shoal_operator.spec.objects import Cluster

_STEP, _DUE = "shoal.dev/rotation-step", "shoal.dev/rotation-due"
_EVENTS = {
    "Accepting": "A new token is accepted beside the old one",
    "Switching": "The Secret holds the new token. Clients must read it before the old one goes",
    "Dropping": "The old token is being dropped",
    "": "Only the new token is accepted",
}


class TokenRotation:
    def __init__(self) -> None:
        self.done: str | None = None  # the last request that was carried out, once that is known
        self.warnings: list[str] = []
        self._at_rest_for: str | None = None

    async def advance(
        self,
        kube: Kube,
        cluster: Cluster,
        pods: list[Pod],
        head_accepts: Callable[[str], Awaitable[bool]],
        step_s: int,
        now: float,
    ) -> bool:
        """Whether it has changed the Secret."""
        request, name = cluster.rotation_request, names.token_secret(cluster)
        self.warnings = []
        if cluster.spec.auth_options.secret_name:
            if request:
                self._wait(f"Secret {name} is yours, and the operator does not write to it.")
            return False
        if request == self._at_rest_for:
            return False
        self._at_rest_for = None
        if (secret := await kube.get("Secret", cluster.id.namespace, name)) is None:
            return False
        notes, files = secrets.notes_of(secret), secrets.files_of(secret)
        step, due = notes.get(_STEP, ""), notes.get(_DUE, "")
        serving = notes.get(names.ROTATION_ANNOTATION, "")
        if not step:
            self.done = serving
            if request in ("", serving):
                self._at_rest_for = request
                return False
        elif due.isdecimal() and now < int(due):
            return False

        key, accepted = cluster.spec.auth_options.secret_key, names.ACCEPTED_KEY
        new = next(iter(files.get(accepted, b"").split()), b"")
        if not step or (step == "Accepting" and not new):
            step, serving, files = "Accepting", request, {accepted: token_hex(32).encode()}
        elif step == "Accepting":
            if fixed := [pod.name for pod in pods if not pod.follows_token]:
                self._wait(f"Pod {fixed[0]} reads its token only when it starts. Replace it.")
                return False
            if pods and not await head_accepts(new.decode(errors="replace")):
                self._wait("The head does not accept the new one. Is its image of this version?")
                return False
            step, files = "Switching", {key: new, accepted: files[key]}
        else:
            step, files = "Dropping" if step == "Switching" else "", {accepted: b""}
        notes = {names.ROTATION_ANNOTATION: serving, _STEP: step, _DUE: str(int(now) + step_s)}
        return await self._store(kube, cluster, secret, files, notes)

    async def _store(
        self, kube: Kube, cluster: Cluster, secret: Json, files: dict[str, bytes], notes: Json
    ) -> bool:
        try:
            await secrets.change(kube, secret, files, notes)
        except ApiError as error:
            if not error.is_refusal or error.code == 409:
                raise
            self._wait(str(error))
            return False
        await announce(kube, cluster.id, "TokenRotation", _EVENTS[notes[_STEP]])
        return True

    def _wait(self, why: str) -> None:
        self.warnings = [f"The token has not been rotated. {why}"]
