"""The memory and cores that a run may use, within any limits of cgroup v1 or v2."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from birchdisk.text import GIB


def default_budget_bytes() -> int:
    # The rest of a container is for the file cache and whatever started us.
    return min(GIB, int(0.85 * (container_limit_bytes() or 2 * GIB)))


def usable_cores() -> int:
    """The cores that this process may run on, or its container's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (cores, container_cores())), default=1)


@functools.cache
def container_limit_bytes(root: Path = Path("/")) -> int | None:
    """The tightest memory limit of this process's control group and its ancestors."""
    limits = [
        int(limit)
        for group in _groups("memory", root)
        for limit in _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit.isdigit()
    ]
    return min(limits, default=None)


@functools.cache
def container_cores(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota of this process's control group and its ancestors, rounded up."""
    limits = []
    for group in _groups("cpu", root):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or version_1:
            case [quota, period] if quota.isdigit():  # no limit reads "max" or "-1"
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits, default=None)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """List the folders that may hold a limit: the process's own group and its ancestors."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # Version 1 mounts "cpu,cpuacct" under that name, or as "cpu". Version 2 names none.
            for mount in {controllers, controllers and controller}:
                for level in (Path(group), *Path(group).parents):
                    yield root / "sys/fs/cgroup" / mount / level.relative_to("/")


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:  # absent, or hidden by a sandbox
        return ""
