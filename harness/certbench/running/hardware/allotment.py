"""How much of the machine a container or a batch system has allotted to this process."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

_MEBIBYTE = 2**20


def allotted_memory(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """In bytes. Slurm's variables count because a site need not enforce them with cgroups."""
    per_core = _number(environment, "SLURM_MEM_PER_CPU") * _slurm_cores(environment)
    slurm = (_number(environment, "SLURM_MEM_PER_NODE") or per_core) * _MEBIBYTE
    total = psutil.virtual_memory().total
    return min(total, slurm or total, *cgroup_memory_limits(root))


def allotted_cores(
    environment: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> int | None:
    """How many logical cores may be kept busy, where something other than affinity says so."""
    counts = [_slurm_cores(environment)]
    for folder in _cgroups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no file, or "max": no limit at this level
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:  # rounded down, since a throttled job loses wall time
                    counts.append(max(quota // period, 1))
    return min(filter(None, counts), default=None)


def cgroup_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    for folder in _cgroups("memory", root):
        for file in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int((folder / file).read_text())


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors, in cgroup v1 or v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _slurm_cores(environment: Mapping[str, str]) -> int:
    return _number(environment, "SLURM_CPUS_PER_TASK") or _number(environment, "SLURM_CPUS_ON_NODE")


def _number(environment: Mapping[str, str], name: str) -> int:
    text = environment.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]+", text) else 0
