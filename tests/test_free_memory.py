"""Free memory under the limits of control groups."""

from types import SimpleNamespace

import psutil
import pytest

from visnet import free_memory

V2_FILES = {"memory.max": 900, "memory.current": 700, "memory.stat": "active_file 30\ninactive_file 20\n"}
V1_FILES = {
    "memory/memory.limit_in_bytes": 900,
    "memory/memory.usage_in_bytes": 700,
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 60\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 5000),
        ({"self": "0::/\n", **V2_FILES}, 250),
        ({"self": "0::/\n", **V2_FILES, "memory.max": "max\n"}, 5000),
        ({"self": "0::/job/step\n", **{f"job/{name}": value for name, value in V2_FILES.items()}}, 250),
        ({"self": "4:memory:/docker/a1\n1:cpu:/\n0::/\n", **V1_FILES}, 260),
    ],
)
def test_free_memory_is_the_smallest_headroom(tmp_path, monkeypatch, files, expected):
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(str(value))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=5000))
    monkeypatch.setattr(free_memory, "MEMBERSHIP_PATH", tmp_path / "self")
    monkeypatch.setattr(free_memory, "CGROUP_ROOT", tmp_path)
    assert free_memory.measure_free_memory() == expected
