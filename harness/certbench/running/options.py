"""The limits and hardware that every job of a command gets."""

import re
from dataclasses import dataclass, replace

from certbench.errors import InputError
from certbench.running.slots import Slot, default_memory, make_slots

_LONGEST_TIMEOUT = 1e6


@dataclass(frozen=True)
class Options:
    timeout: float | None = None  # seconds, in place of each instance's own
    jobs: int = 1
    memory: int | None = None  # bytes for each job; by default, its share of the machine's
    seed: int = 0
    budget: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout <= _LONGEST_TIMEOUT:
            raise InputError(
                f"the timeout must be above 0 and at most {_LONGEST_TIMEOUT:,.0f} seconds, "
                f"not {self.timeout:g}"
            )
        if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", self.device):
            raise InputError(f"the device must be cpu, cuda or cuda:N, not {self.device!r}")

    def slots(self) -> list[Slot]:
        return [replace(slot, device=self.device) for slot in make_slots(self.jobs)]

    def memory_limit(self) -> int:
        return self.memory or default_memory(self.jobs)
