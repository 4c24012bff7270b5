"""How many CPUs this process may use, and how large their caches are."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

__all__ = ["available_cpus", "cache_sizes"]

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, or fewer under a container's quota.

    A quota is rounded down: spinning threads that overdraw it get the whole process throttled.
    """
    return max(1, math.floor(min([len(os.sched_getaffinity(0)), *_quotas(root)])))


def cache_sizes(folder: Path = _CACHES) -> dict[int, int]:
    """The bytes of data cache at each level that the kernel reports."""
    return {
        int((cache / "level").read_text()): int(size.read_text().strip().removesuffix("K")) * 1024
        for size in sorted(folder.glob("index*/size"))
        if ((cache := size.parent) / "type").read_text().strip() != "Instruction"
    }


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in CPUs, of each cgroup that holds this process, directly or not."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            match " ".join(_read(mount / folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
