"""Fills in what the `restricted` Pod Security level asks, wherever a template is silent."""

from __future__ import annotations

from shoal_operator.spec.fields import Json


def restrict(pod: Json, user: int, mounts_journal: bool) -> None:
    context = pod.setdefault("securityContext", {})
    context.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    containers = [*pod.get("initContainers", []), *pod["containers"]]
    owns = [container.setdefault("securityContext", {}) for container in containers]
    if context.get("runAsUser") != 0 and context.get("runAsNonRoot", True):
        # Most images name their user or leave it root, and the kubelet starts neither as non-root.
        identity: Json = {"runAsNonRoot": True} | ({"runAsUser": user} if user else {})
        identity = {key: value for key, value in identity.items() if key not in context}
        # A container cannot undo the pod's user, so one that needs its image's rules that out.
        plain = [own for own in owns if not own.get("privileged") and own.get("runAsNonRoot", True)]
        for target in [context] if len(plain) == len(owns) else plain:
            if target.get("runAsUser") != 0:
                target |= identity | target
        if user and mounts_journal and "fsGroup" not in context:
            context |= {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"}
    for own in owns:
        if own.get("runAsUser", context.get("runAsUser")) == 0:
            own.setdefault("runAsNonRoot", False)
        elif not own.get("privileged") and not _adds_capabilities(own):
            own.setdefault("allowPrivilegeEscalation", False)
            own.setdefault("capabilities", {"drop": ["ALL"]})


def _adds_capabilities(context: Json) -> bool:
    capabilities = context.get("capabilities")
    return isinstance(capabilities, dict) and bool(capabilities.get("add"))
