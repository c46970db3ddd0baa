"""Turns KubeRay's manifests into Shoal's. It needs neither kopf nor the Kubernetes client."""
