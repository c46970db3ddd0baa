import pytest

from kernel_files import GIB, kernel_files
from shoal.node.cgroups import cpu_limit, cpu_seconds, memory_cgroup

V1 = "5:memory:/pods/a\n4:cpu,cpuacct:/pods/a\n3:cpuset:/\n0::/"


def v1_quota(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, 0.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "10000 50000"}, 0.2),
        ("0::/path/on/the/host", {"cpu.max": "200000 100000"}, 2),
        (V1, v1_quota("cpu,cpuacct/pods/a", 250000), 2.5),
        (V1, v1_quota("cpu", 50000), 0.5),
        (V1, v1_quota("cpu", -1), None),
        ("0::/", {"cpu.max": "nonsense"}, None),
        ("", {}, None),
    ],
)
def test_the_cpu_limit_is_the_tightest_quota(tmp_path, own, files, expected):
    assert cpu_limit(kernel_files(tmp_path, own, files)) == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"memory.max": GIB}, GIB),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/a/b", {"a/memory.max": GIB, "a/b/memory.max": 2 * GIB}, GIB),
        (V1, {"memory/memory.limit_in_bytes": GIB}, GIB),
        (V1, {"memory/pods/a/memory.limit_in_bytes": 9223372036854771712}, None),
    ],
)
def test_the_memory_limit_is_the_tightest_one(tmp_path, own, files, expected):
    cgroup = memory_cgroup(kernel_files(tmp_path, own, files))
    assert (cgroup and cgroup.limit_bytes()) == expected


def test_use_is_read_where_the_limit_is(tmp_path):
    files = {"a/memory.max": GIB, "a/memory.current": 700, "a/b/memory.current": 100}
    assert memory_cgroup(kernel_files(tmp_path, "0::/a/b", files)).used_bytes() == 700


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.stat": "usage_usec 2500000\nuser_usec 1"}, 2.5),
        ("0::/a/b", {"a/cpu.stat": "usage_usec 9000000", "a/b/cpu.stat": "usage_usec 1000000"}, 1),
        (V1, {"cpu,cpuacct/pods/a/cpuacct.usage": 3_000_000_000}, 3),
        ("0::/", {"cpu.stat": "nr_periods 0"}, None),
    ],
)
def test_cpu_time_is_that_of_the_innermost_cgroup(tmp_path, own, files, expected):
    assert cpu_seconds(kernel_files(tmp_path, own, files)) == expected
