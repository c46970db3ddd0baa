import mmap
import os

import pytest

from kernel_files import GIB, kernel_files
from shoal.node.memory_usage import Gauge, footprint, memory_usage

MIB = 2**20


def test_without_a_tighter_cgroup_the_machine_is_measured(tmp_path):
    assert memory_usage(kernel_files(tmp_path / "none")) == (4 * GIB, 16 * GIB)
    files = {"memory.max": 64 * GIB, "memory.current": GIB}
    assert memory_usage(kernel_files(tmp_path / "loose", "0::/", files)) == (4 * GIB, 16 * GIB)


def test_file_cache_is_not_counted_and_shared_memory_is(tmp_path):
    stat = "anon 300\nfile 600\nshmem 250\ninactive_file 200\nactive_file 150"
    files = {"memory.max": 1000, "memory.current": 900, "memory.stat": stat}
    assert memory_usage(kernel_files(tmp_path, "0::/", files)) == (550, 1000)


def test_cgroup_v1_is_read_with_its_descendants(tmp_path):
    files = {
        "memory/memory.limit_in_bytes": 1000,
        "memory/memory.usage_in_bytes": 900,
        "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100",
    }
    assert memory_usage(kernel_files(tmp_path, "3:memory:/", files)) == (600, 1000)


def test_a_resized_pod_s_new_limit_is_seen(tmp_path):
    for limit in (GIB, 2 * GIB):
        root = kernel_files(tmp_path, "0::/", {"memory.max": limit, "memory.current": 5})
        assert memory_usage(root) == (5, limit)


def test_private_bytes_count_the_heap_and_not_shared_memory():
    def growth(flags):
        before = footprint(os.getpid()).private_bytes
        with mmap.mmap(-1, 64 * MIB, flags=flags) as memory:
            for offset in range(0, len(memory), mmap.PAGESIZE):
                memory[offset] = 1
            return footprint(os.getpid()).private_bytes - before

    assert growth(mmap.MAP_PRIVATE) > 48 * MIB
    assert growth(mmap.MAP_SHARED) < 16 * MIB


def test_a_process_that_is_gone_has_no_memory(tmp_path):
    assert footprint(123, kernel_files(tmp_path)) == (0, 0)


def test_dentries_and_inodes_are_not_counted(tmp_path):
    stat = "slab_reclaimable 500\nslab_unreclaimable 50\nslab 550"
    v2 = {"memory.max": 1000, "memory.current": 900, "memory.stat": stat}
    assert memory_usage(kernel_files(tmp_path / "v2", "0::/", v2)) == (400, 1000)
    v1 = {"limit_in_bytes": 1000, "usage_in_bytes": 900, "kmem.usage_in_bytes": 500}
    v1 = {f"memory/memory.{name}": value for name, value in v1.items()}
    assert memory_usage(kernel_files(tmp_path / "v1", "3:memory:/", v1)) == (400, 1000)


@pytest.mark.parametrize(
    ("limit_mib", "threshold", "line_mib"),
    [(8000, 0.95, 7600), (8000, 0.5, 4000), (8000, 1.0, 7936), (1024, 0.95, 960), (256, 0.95, 224)],
)
def test_the_line_keeps_a_margin_in_bytes_as_well(tmp_path, limit_mib, threshold, line_mib):
    files = {"memory.max": limit_mib * MIB, "memory.current": 0, "cpu.max": "50000 100000"}
    reading = Gauge(threshold, kernel_files(tmp_path, "0::/", files)).read()
    assert reading.line_bytes == line_mib * MIB
    assert 0 < reading.danger_bytes <= reading.limit_bytes - reading.line_bytes
