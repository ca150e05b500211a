"""Splits a run into parts that separate machines can work on without talking."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass

from certbench.errors import InputError
from certbench.problem.suite import Instance


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    def take(self, instances: Sequence[Instance]) -> list[Instance]:
        """Longest first, each instance goes to the shard with the least worst-case time so far.

        Whole instances are dealt, so that rivals meet each one on the same machine.
        """
        loads = [(0.0, number) for number in range(1, min(self.count, len(instances)) + 1)]
        ours = set()
        for instance in sorted(instances, key=lambda one: (-one.timeout, one.benchmark, one.index)):
            load, number = loads[0]
            heapq.heapreplace(loads, (load + instance.timeout, number))
            if number == self.number:
                ours.add(instance)
        return [instance for instance in instances if instance in ours]


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard {text}: write it as I/N with I from 1 to N, such as 1/8")
    return Shard(int(found[1]), int(found[2]))
