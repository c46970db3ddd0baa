"""The operator's own settings, as far as they shape what it creates."""

from dataclasses import dataclass

OPERATOR_LABELS = {"app.kubernetes.io/name": "shoal-operator"}


@dataclass(frozen=True)
class Site:
    operator_namespace: str = "shoal-system"
    pod_user: int = 1000  # 0 leaves the choice to the platform, as OpenShift demands
    secret_delay_s: int = 180  # twice what a kubelet takes, by default, to update a mounted Secret
