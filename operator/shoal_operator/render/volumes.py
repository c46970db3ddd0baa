"""The volumes that a node needs beside those of its template, and the room that it may spill to."""

from __future__ import annotations

import json
from pathlib import PurePosixPath

from shoal_operator.spec.fields import InvalidSpec, Json
from shoal_operator.spec.objects import Cluster, Group
from shoal_operator.spec.quantity import parse_quantity

HOME_DIR = "/var/lib/shoal-home"
_HOMES = ("/home", "/root")
_DISK = "ephemeral-storage"


def mount(pod: Json, name: str, path: str, source: Json) -> None:
    """Into the node's container, unless the template has put something there."""
    mounts = pod["containers"][0].setdefault("volumeMounts", [])
    if not any(_path_of(each) == PurePosixPath(path) for each in mounts):
        taken = [each.get("name") for each in pod.setdefault("volumes", [])]
        name = f"{name}-{len(taken)}" if name in taken else name
        mounts.append({"name": name, "mountPath": path})
        pod["volumes"].append({"name": name, **source})


def add_shared_memory(pod: Json) -> None:
    """A container's own has 64 MiB, in which a DataLoader dies of a bus error."""
    if pod.get("hostIPC") or _mount_at(pod, "/dev/shm"):
        return
    limit = _limits(pod["containers"][0]).get("memory")
    size = {} if limit is None else {"sizeLimit": str(limit)}
    mount(pod, "shoal-shm", "/dev/shm", {"emptyDir": {"medium": "Memory", **size}})


def add_scratch(pod: Json, cluster: Cluster, group: Group) -> list[str]:
    """Makes room to write under a read-only root, and returns the names of the new volumes."""
    added: list[str] = []
    if has_read_only_root(pod):
        folders = ["/tmp", _variable(pod, "TMPDIR")]
        folders += [HOME_DIR] if _variable(pod, "HOME") == HOME_DIR else []
        folders += [group.node.options.get("temp-dir", ""), *_spill_folders(pod, cluster, group)]
        for folder in folders:
            # What the kubelet has yet to expand, or a relative path, cannot be a mount point.
            if folder.startswith("/") and "$(" not in folder and not _mount_at(pod, folder):
                mount(pod, "shoal-tmp", folder, {"emptyDir": {}})
                added.append(pod["volumes"][-1]["name"])
    return added


def has_read_only_root(pod: Json) -> bool:
    return bool(pod["containers"][0].get("securityContext", {}).get("readOnlyRootFilesystem"))


def needs_home(pod: Json) -> bool:
    """Not if the template mounts something, such as credentials, into the home that it has."""
    paths = map(_path_of, pod["containers"][0].get("volumeMounts", []))
    furnished = any(path.is_relative_to(home) for path in paths for home in _HOMES)
    return has_read_only_root(pod) and not furnished


def disk_limit_bytes(pod: Json, cluster: Cluster, group: Group) -> int | None:
    """The least that the kubelet would evict the pod for, were it spilled."""
    # A pod's limit is the sum of those that its containers have.
    own, *others = [_bytes(_limits(container).get(_DISK)) for container in pod["containers"]]
    local = own or sum(others)
    limits = []
    for folder in _spill_folders(pod, cluster, group):
        name = (found := _mount_at(pod, folder)) and found.get("name")
        volume: Json = next((v for v in pod.get("volumes", []) if v.get("name") == name), {})
        if volume.keys() <= {"name"}:  # the container's own files, or an emptyDir by default
            limits.append(local)
        elif isinstance(empty := volume.get("emptyDir"), dict):
            limits.append(_bytes(empty.get("sizeLimit")))
            limits.append(0 if empty.get("medium") else local)
    return min(filter(None, limits), default=None)


def _spill_folders(pod: Json, cluster: Cluster, group: Group) -> list[str]:
    """As the node chooses them."""
    options = group.node.options
    if chosen := options.get("object-spilling-directory"):
        return [chosen]
    settings = json.loads(cluster.head.node.options.get("system-config", "{}"))
    try:
        paths = json.loads(settings["object_spilling_config"])["params"]["directory_path"]
        return [paths] if isinstance(paths, str) else list(map(str, paths))
    except (KeyError, TypeError, ValueError):  # there is none, or the node will say what is wrong
        return [options.get("temp-dir") or _variable(pod, "TMPDIR") or "/tmp"]


def _mount_at(pod: Json, folder: str) -> Json | None:
    mounts: list[Json] = pod["containers"][0].get("volumeMounts", [])
    above = [each for each in mounts if PurePosixPath(folder).is_relative_to(_path_of(each))]
    return max(above, key=lambda each: len(_path_of(each).parts), default=None)


def _path_of(volume_mount: Json) -> PurePosixPath:
    return PurePosixPath(str(volume_mount.get("mountPath")))


def _variable(pod: Json, name: str) -> str:
    env = pod["containers"][0].get("env", [])
    return str({each.get("name"): each.get("value", "") for each in env}.get(name, ""))


def _limits(container: Json) -> Json:
    limits: Json = container.get("resources", {}).get("limits", {})
    return limits


def _bytes(quantity: object) -> int:
    """0 for none, and for one that the dry run will refuse."""
    try:
        return int(parse_quantity(quantity, ""))
    except InvalidSpec:
        return 0
