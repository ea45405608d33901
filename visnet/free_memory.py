"""The memory that this process can still allocate, within the limits of its Linux control groups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP_PATH, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FILE_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, for cgroup v2 and v1: the limit's file, the usage's, and the key prefix in memory.stat."""


def measure_free_memory() -> int:
    """In bytes. In a container, psutil alone reports the host's."""
    return max(0, min([psutil.virtual_memory().available, *_iter_cgroup_headrooms()]))


def _iter_cgroup_headrooms() -> Iterator[int]:
    """The limit of every ancestor applies too. A container mounts its own group as the root."""
    for line in MEMBERSHIP_PATH.read_text().splitlines() if MEMBERSHIP_PATH.is_file() else ():
        _, controller, path = line.split(":", 2)
        if controller in _FILE_NAMES:
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                with suppress(OSError, ValueError):  # An unlimited group has no such file, or "max" in it.
                    yield _read_headroom(CGROUP_ROOT / controller / each, *_FILE_NAMES[controller])


def _read_headroom(directory: Path, limit_name: str, usage_name: str, prefix: str) -> int:
    """The usage includes cached files, which the kernel evicts on demand."""
    limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    cached = sum(int(statistics.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
    return limit - usage + cached
