"""Pure functions from a spec to the Kubernetes objects that it stands for."""
