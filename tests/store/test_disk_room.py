import math
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from shoal.model.settings import GIB, MIB
from shoal.store.disk_room import DiskRoom

POD = {"KUBERNETES_SERVICE_HOST": "kubernetes.invalid"}
LIMITED = {"SHOAL_DISK_LIMIT_BYTES": str(10 * MIB)}
MOUNTS = {
    "root": "",
    "emptyDir": "2 1 8:1 /pods/a/volumes/kubernetes.io~empty-dir/tmp {} rw - ext4 /dev/sda1 rw",
    "claim": "2 1 8:16 / {} rw shared:1 - ext4 /dev/sdb rw",
    "tmpfs": "2 1 0:50 / {} rw - tmpfs tmpfs rw",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a folder").mkdir()
    return tmp_path / "a folder"


@pytest.fixture
def make_room(tmp_path, folder, monkeypatch):
    def make(environ, mount="root", used_percent=10, threshold=0.95, free_inodes=100):
        lines = ["1 0 8:1 / / rw - ext4 /dev/sda1 rw", MOUNTS[mount]]
        point = str(folder).replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text("\n".join(lines).format(point).strip())
        disk = SimpleNamespace(
            f_frsize=GIB, f_blocks=100, f_bavail=100 - used_percent, f_files=100,
            f_favail=free_inodes,
        )  # fmt: skip
        monkeypatch.setattr(os, "statvfs", lambda _: disk)
        monkeypatch.setattr("shoal.store.disk_room._KUBELET_FILE", "/proc")
        memory = 800 * MIB, 1000 * MIB
        return DiskRoom(threshold, [folder], lambda: memory, environ, tmp_path / "mountinfo")

    return make


def refused_for(reason):
    return pytest.raises(OSError, match=reason) if reason else nullcontext()


@pytest.mark.parametrize(
    ("environ", "disk", "reason"),
    [
        ({}, {"used_percent": 93}, ""),
        ({}, {"used_percent": 95}, "at most 95% full"),
        (POD, {"used_percent": 83}, ""),
        (POD, {"used_percent": 84}, "kubelet evicts"),
        (POD, {"used_percent": 84, "mount": "emptyDir"}, "kubelet evicts"),
        (POD, {"used_percent": 93, "mount": "claim"}, ""),
        (POD, {"used_percent": 93, "threshold": 0.99}, ""),
        (POD, {"used_percent": 60, "threshold": 0.5}, "at most 50% full"),
        (POD, {"free_inodes": 5}, "inodes"),
    ],
)
def test_only_the_node_s_disk_keeps_the_kubelet_s_share(make_room, folder, environ, disk, reason):
    with refused_for(reason), make_room(environ, **disk).reserve(folder, MIB):
        pass


@pytest.mark.parametrize("mount", MOUNTS)
def test_the_pod_s_limit_counts_all_files_and_binds_no_volume_of_its_own(make_room, folder, mount):
    room = make_room(LIMITED, mount)
    (folder / "log").write_bytes(os.urandom(6 * MIB))
    reason = "ephemeral-storage limit of 10 MiB" * (mount in ("root", "emptyDir"))
    with refused_for(reason), room.reserve(folder, 4 * MIB):
        pass
    (folder / "log").unlink()
    with room.reserve(folder, 8 * MIB):
        pass


@pytest.mark.parametrize(
    ("environ", "mount", "room_bytes"),
    [(POD, "emptyDir", 4 * GIB), (POD | LIMITED, "emptyDir", 9 * MIB), (POD, "claim", math.inf)],
)
def test_only_scratch_space_ends_before_its_disk(make_room, folder, environ, mount, room_bytes):
    assert make_room(environ, mount, used_percent=80).bytes_before_eviction(folder) == room_bytes


def test_writers_at_one_time_do_not_share_the_same_room(make_room, folder):
    room = make_room(LIMITED)
    with room.reserve(folder, 5 * MIB), refused_for("limit"), room.reserve(folder, 5 * MIB):
        pass


@pytest.mark.parametrize(("size_mib", "reason"), [(40, ""), (60, "it is a tmpfs")])
def test_a_tmpfs_is_bound_by_the_node_s_memory(make_room, folder, size_mib, reason):
    with refused_for(reason), make_room(POD, "tmpfs").reserve(folder, size_mib * MIB):
        pass


@pytest.mark.parametrize("text", ["10Gi", "-1", "0"])
def test_a_limit_that_is_no_number_of_bytes_is_refused(make_room, text):
    with pytest.raises(ValueError, match="SHOAL_DISK_LIMIT_BYTES must be"):
        make_room({"SHOAL_DISK_LIMIT_BYTES": text})
