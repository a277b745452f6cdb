"""How much of the machine this process may use. In a container, that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """A quota is rounded down, since threads beyond it would be held up in turn, and wait for each other."""
    old = zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=True)
    quotas = [*_limits("", "cpu.max"), *(quota + period for quota, period in old)]
    shares = (int(quota) / int(period) for quota, period in quotas if quota.isdigit())
    return max(1, math.floor(min(os.process_cpu_count() or 1, *shares, math.inf) + 0.1))


def usable_memory() -> float:
    """Bytes. Without end where the system does not say."""
    limits = [
        int(limit)
        for (limit,) in (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))
        if limit.isdigit()
    ]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min([installed, *limits])


def _limits(controller: str, name: str) -> Iterator[list[str]]:
    """The words of a file in this process's control group and in each above it. Version 2 has no controller's name."""
    for line in _OWN.read_text().splitlines() if _OWN.exists() else ():
        _, controllers, place = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(place.lstrip("/"))
            files = (_CGROUPS / controller / each / name for each in (group, *group.parents))
            yield from (file.read_text().split() for file in files if file.exists())
