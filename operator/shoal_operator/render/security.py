"""Fills in what the `restricted` Pod Security level asks, wherever a template is silent."""

from __future__ import annotations

from shoal_operator.spec.fields import Json


def restrict(pod: Json, user: int, mounts_journal: bool) -> None:
    context = pod.setdefault("securityContext", {})
    context.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    if context.get("runAsUser") != 0 and context.setdefault("runAsNonRoot", True) and user:
        # Most images name their user or leave it root, and the kubelet starts neither as non-root.
        context.setdefault("runAsUser", user)
        if mounts_journal and "fsGroup" not in context:
            context |= {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"}
    for container in [*pod.get("initContainers", []), *pod["containers"]]:
        own = container.setdefault("securityContext", {})
        if own.get("runAsUser", context.get("runAsUser")) == 0:
            own.setdefault("runAsNonRoot", False)
        elif not own.get("privileged") and not _adds_capabilities(own):
            own.setdefault("allowPrivilegeEscalation", False)
            own.setdefault("capabilities", {"drop": ["ALL"]})


def _adds_capabilities(context: Json) -> bool:
    capabilities = context.get("capabilities")
    return isinstance(capabilities, dict) and bool(capabilities.get("add"))
