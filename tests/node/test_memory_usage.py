import mmap
import os

from kernel_files import GIB, kernel_files
from shoal.node.memory_usage import memory_usage, private_bytes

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
        before = private_bytes(os.getpid())
        with mmap.mmap(-1, 64 * MIB, flags=flags) as memory:
            for offset in range(0, len(memory), mmap.PAGESIZE):
                memory[offset] = 1
            return private_bytes(os.getpid()) - before

    assert growth(mmap.MAP_PRIVATE) > 48 * MIB
    assert growth(mmap.MAP_SHARED) < 16 * MIB


def test_a_process_that_is_gone_has_no_memory(tmp_path):
    assert private_bytes(123, kernel_files(tmp_path)) == 0
