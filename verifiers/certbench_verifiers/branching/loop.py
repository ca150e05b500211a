"""The loop of every branch and bound: take a batch of subproblems, and put back their parts."""

import math
from abc import ABC, abstractmethod

import torch

from certbench.sdk import Answer, Verdict
from certbench_verifiers.branching.frontier import Batch, Frontier, count
from certbench_verifiers.numerics.batches import BatchSizes
from certbench_verifiers.numerics.effort import Effort


class Branching(ABC):
    """Subproblems wait in one frontier for each type that they are to be bounded in."""

    def __init__(self, effort: Effort, sizes: BatchSizes, roots: Batch, batch_size: int) -> None:
        self._sizes = sizes
        self._effort, self._roots, self._batch_size = effort, roots, max(1, batch_size)
        self._frontiers = {torch.float32: Frontier(), torch.float64: Frontier()}
        self.abandoned = Frontier()  # those that could be neither refuted nor divided
        self.boxes = 0
        self._start_over()

    def _start_over(self) -> None:
        for frontier in (*self._frontiers.values(), self.abandoned):
            frontier.clear()
        self._frontiers[torch.float32].push(self._roots)

    def run(self, boxes: float = math.inf) -> Answer | None:
        """Search on for about so many boxes. None means that there is more to do."""
        stop = self.boxes + boxes
        rough, precise = self._frontiers.values()
        while rough or precise:
            if self._effort.exhausted or self.boxes >= stop:
                return None
            is_precise = not rough or len(precise) >= self._batch_size
            dtype = torch.float64 if is_precise else torch.float32
            batch = self._frontiers[dtype].pop(self._effort.affordable(self._next_size()))
            self._effort.spent += count(batch)
            self.boxes += count(batch)
            if (answer := self._step(batch, dtype)) is not None:
                return answer
        if self.abandoned:
            if self._effort.exhausted:  # which may be why they were
                return None
            return Answer(Verdict.UNKNOWN, reason="at some input the margin is within rounding")
        return Answer(Verdict.UNSAT)

    def _next_size(self) -> int:
        waiting = sum(frontier.bytes for frontier in self._frontiers.values())
        return self._sizes.beside_waiting(self._batch_size, waiting)

    @abstractmethod
    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        """Bound a batch, and divide what remains. Gives `sat` if it finds a witness."""
