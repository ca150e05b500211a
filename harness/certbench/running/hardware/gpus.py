"""Finds and watches NVIDIA devices through NVML, without a CUDA context, and changes nothing."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pynvml as nvml

from certbench.errors import InputError

SAMPLE_SECONDS = 0.05
# Less than any CUDA context takes, and more than the driver's own use drifts.
_SLACK = 48 << 20


@dataclass(frozen=True)
class Gpu:
    """A whole device, or one MIG instance."""

    uuid: str
    name: str


def choose_gpus(count: int, number: int | None = None) -> list[Gpu]:
    """`count` visible devices, idle ones first; or the one that torch calls cuda:`number`."""
    gpus = visible_gpus(os.environ, numbered=number is not None)
    gpus = gpus[number : number + 1] if number is not None else sorted(gpus, key=_occupied)
    if len(gpus) < count:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise InputError(
            f"--device cuda{'' if number is None else f':{number}'} gives each job a GPU to "
            f"itself, so it needs {count}, but finds {len(gpus)}"
            + ("" if mask is None else f" with CUDA_VISIBLE_DEVICES={mask!r}")
        )
    return gpus[:count]


def visible_gpus(environment: Mapping[str, str], numbered: bool = False) -> list[Gpu]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: the list ends at the first entry that names none."""
    mask = environment.get("CUDA_VISIBLE_DEVICES")
    words = [word.strip() for word in (mask or "").split(",")]
    with _explained():
        nvml.nvmlInit()
        cards = _cards()
    if re.search(r"(^|,)\s*[0-9]", mask or "") or (numbered and mask is None):
        _check_order([card for card, _ in cards], environment)
    if mask is None:
        return [gpu for _, parts in cards for gpu in parts]
    by_uuid = {card.uuid: parts for card, parts in cards}
    by_uuid |= {part.uuid: [part] for _, parts in cards for part in parts}
    visible: list[Gpu] = []
    for word in words:
        if word.isdecimal():
            matches = [parts for _, parts in cards[int(word) : int(word) + 1]]
        else:
            matches = [parts for uuid, parts in by_uuid.items() if word and uuid.startswith(word)]
        if len(matches) != 1:
            break
        visible += matches[0]
    return list(dict.fromkeys(visible))


class Tenancy:
    """One job's stay on a device, which begins when this is made.

    NVML's process numbers may be those of another namespace, or hidden, so they never identify the
    job. Whatever appears on the device during the stay is taken to be the job's.
    """

    def __init__(self, uuid: str) -> None:
        with _explained():
            self._handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        self._others = set(_processes(self._handle))
        self._before = self._unclaimed()
        self.peak: int | None = None  # bytes; None where the driver does not tell

    def sample(self) -> None:
        if (used := self._used()) is not None:
            self.peak = max(self.peak or 0, used)

    def wait_until_left(self, seconds: float) -> bool:
        """The driver can take a while to tear down the context of a process that has died."""
        deadline = time.monotonic() + seconds
        while _processes(self._handle).keys() - self._others or (self._used() or 0) > _SLACK:
            if time.monotonic() > deadline:
                return False
            time.sleep(SAMPLE_SECONDS / 5)
        return True

    def _used(self) -> int | None:
        now = self._unclaimed()
        return None if now is None or self._before is None else max(now - self._before, 0)

    def _unclaimed(self) -> int | None:
        """The memory in use, less that of the processes that were there first."""
        try:
            used = int(nvml.nvmlDeviceGetMemoryInfo(self._handle).used)
        except nvml.NVMLError:
            return None
        sizes = _processes(self._handle)
        return used - sum(sizes.get(pid, 0) for pid in self._others)


def _cards() -> list[tuple[Gpu, list[Gpu]]]:
    """Each card that this process may use, in PCI order, with its MIG instances or else itself."""
    handles = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError):  # another job's, which CUDA does not count either
            handles.append(nvml.nvmlDeviceGetHandleByIndex(index))
    with suppress(nvml.NVMLError):  # some virtual machines hide the bus
        handles = sorted(handles, key=lambda handle: nvml.nvmlDeviceGetPciInfo(handle).busId)
    return [(_gpu(handle), [_gpu(part) for part in _parts(handle)]) for handle in handles]


def _parts(card: Any) -> list[Any]:
    try:
        divided = nvml.nvmlDeviceGetMigMode(card)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    except nvml.NVMLError:
        divided = False
    if not divided:
        return [card]
    parts = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(nvml.NVMLError):  # an empty place, or another job's instance
            parts.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return parts


def _gpu(handle: Any) -> Gpu:
    return Gpu(nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle))


def _check_order(cards: Sequence[Gpu], environment: Mapping[str, str]) -> None:
    """CUDA numbers cards fastest first, which NVML cannot tell, and equal ones in PCI order."""
    unlike = len({card.name for card in cards}) > 1
    if unlike and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        raise InputError(
            "this host has different kinds of GPU, which CUDA and nvidia-smi may number "
            "differently: set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs from `nvidia-smi -L` "
            "in CUDA_VISIBLE_DEVICES"
        )


def _occupied(gpu: Gpu) -> bool:
    with _explained():
        return bool(_processes(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)))


def _processes(handle: Any) -> dict[int, int]:
    """Bytes by process. Sandboxes show every process as 0 or 1, which tells none from another."""
    try:
        listed = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except nvml.NVMLError:
        return {}
    return {process.pid: process.usedGpuMemory or 0 for process in listed if process.pid > 1}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except nvml.NVMLError as error:
        raise InputError(f"--device cuda: cannot reach an NVIDIA GPU: {error}") from error
