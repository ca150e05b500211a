"""Divides the cores and memory that this process is allowed among concurrent jobs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import psutil

from certbench.errors import InputError

# The rest is for the harness, and for what a job allocates between two measurements.
_MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Slot:
    """The hardware that one job has to itself."""

    cores: tuple[int, ...]
    device: str = "cpu"  # as torch spells it: "cpu" or "cuda"
    gpu: str | None = None  # the device's UUID, as CUDA_VISIBLE_DEVICES takes it


def make_slots(jobs: int) -> list[Slot]:
    """Equal, disjoint slots."""
    if hasattr(os, "sched_getaffinity"):
        return divide(physical_cores(os.sched_getaffinity(0)), jobs)
    return divide([(core,) for core in range(os.cpu_count() or 1)], jobs)


def physical_cores(allowed: Iterable[int], root: Path = Path("/")) -> list[tuple[int, ...]]:
    """The allowed logical cores, grouped with their hyperthread siblings."""
    groups: dict[str, list[int]] = {}
    for core in sorted(allowed):
        file = root / f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"
        groups.setdefault(file.read_text() if file.exists() else str(core), []).append(core)
    return [tuple(group) for group in groups.values()]


def divide(physical: Sequence[tuple[int, ...]], jobs: int) -> list[Slot]:
    """Cores that are left over stay idle, because times from unequal slots do not compare."""
    logical = [(core,) for core in chain(*physical)]
    if not 1 <= jobs <= len(logical):
        raise InputError(
            f"cannot run {jobs} jobs at once: choose from 1 to {len(logical)}, "
            "the number of cores that this process may use"
        )
    units = physical if jobs <= len(physical) else logical
    size = len(units) // jobs
    return [Slot(tuple(chain(*units[job * size : (job + 1) * size]))) for job in range(jobs)]


def default_memory(jobs: int) -> int:
    """The bytes that each of `jobs` concurrent jobs may use."""
    total = min([psutil.virtual_memory().total, *cgroup_memory_limits()])
    return int(total * _MEMORY_SHARE / jobs)


def cgroup_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """The limits of this process's control group and its ancestors, in cgroup v1 or v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no file, or "max": no limit at this level
                yield int((root / "sys/fs/cgroup" / controllers / folder / file).read_text())
