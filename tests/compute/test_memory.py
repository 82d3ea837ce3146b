import pytest

from bayes_decisions.compute.memory import available_memory, format_bytes

MACHINE = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/mine\n",
    "sys/fs/cgroup/jobs/mine/memory.max": "max\n",
    "sys/fs/cgroup/jobs/memory.max": "5000\n",
    "sys/fs/cgroup/jobs/memory.current": "3000\n",
    "sys/fs/cgroup/jobs/memory.stat": "anon 2000\ninactive_file 1000\n",
}
VERSION_1 = {
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "500\n",
}


@pytest.mark.parametrize(
    ("files", "room"), [({}, 8000 * 1024), (VERSION_2, 5000 - (3000 - 1000)), (VERSION_1, 7000 - 500)]
)
def test_the_tightest_limit_counts(tmp_path, files, room):
    for name, text in (MACHINE | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == room


def test_sizes_are_decimal():
    assert format_bytes(1_000_000 * 1_000 * 3 * 8) == "24.0 GB"
