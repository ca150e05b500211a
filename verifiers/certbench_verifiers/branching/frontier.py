"""The subproblems that a branch and bound has still to solve."""

from collections.abc import Iterator

import torch
from torch import Tensor

Batch = dict[str | int, Tensor]  # every tensor has one entry for each subproblem


def pick(batch: Batch, chosen: Tensor | slice) -> Batch:
    return {key: values[chosen] for key, values in batch.items()}


def count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


class Frontier:
    """A stack. Going depth first keeps it about as large as one batch times the tree's depth."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []

    def __len__(self) -> int:
        return sum(map(count, self._batches))

    def __bool__(self) -> bool:
        return bool(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)

    @property
    def bytes(self) -> int:
        """A slice keeps all of the tensor that it was cut from."""
        return sum(part.untyped_storage().nbytes() for batch in self for part in batch.values())

    def clear(self) -> None:
        self._batches.clear()

    def push(self, batch: Batch) -> None:
        if count(batch):
            self._batches.append(batch)

    def pop(self, most: int) -> Batch:
        """The top of the stack, down to where its entries hold other things, as roots may."""
        taken: list[Batch] = []
        keys = self._batches[-1].keys()
        while self._batches and most and self._batches[-1].keys() == keys:
            batch = self._batches.pop()
            if count(batch) > most:
                self._batches.append(pick(batch, slice(-most)))
                batch = pick(batch, slice(-most, None))
            taken.append(batch)
            most -= count(batch)
        return {key: torch.cat([batch[key] for batch in reversed(taken)]) for key in taken[0]}
