"""Symmetric matrices whose inputs' block is diagonal: arrows. No proof rests on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certbench.sdk import Floats
from certbench_verifiers.programs import cholesky


@dataclass(frozen=True, eq=False)
class Arrow:
    rows: Floats  # (head, head + inputs): the first rows, whole
    diagonal: Floats  # (inputs,): of the other rows

    @property
    def head(self) -> int:
        return len(self.rows)

    def plus(self, other: Arrow, factor: float) -> Arrow:
        return Arrow(self.rows + factor * other.rows, self.diagonal + factor * other.diagonal)

    def after(self, left: Floats) -> Floats:
        """left·self"""
        head = self.head
        product = left[:, :head] @ self.rows
        product[:, :head] += left[:, head:] @ self.rows[:, head:].T
        product[:, head:] += left[:, head:] * self.diagonal
        return product

    def inverse(self) -> LowRank | None:
        """Through the Schur complement of the diagonal. None unless positive definite."""
        if not (self.diagonal > 0).all():
            return None
        corner, side = np.split(self.rows, [self.head], 1)
        coupling = side / self.diagonal
        if (whitening := _inverse_factor(corner - coupling @ side.T)) is None:
            return None
        root = np.c_[whitening, -whitening @ coupling]
        return LowRank(1 / self.diagonal, root, root)

    def completion(self) -> LowRank | None:
        """The definite matrix with the greatest determinant that agrees on the arrow, if any."""
        if (whitening := _inverse_factor(self.rows[:, : self.head])) is None:
            return None
        root = whitening @ self.rows
        spare = self.diagonal - (root[:, self.head :] ** 2).sum(0)
        return LowRank(spare, root, root) if (spare > 0).all() else None


@dataclass(frozen=True, eq=False)
class LowRank:
    """leftᵀ·right, plus a diagonal in the inputs' block."""

    diagonal: Floats  # (inputs,)
    left: Floats  # (rank, head + inputs), as is `right`
    right: Floats

    @property
    def head(self) -> int:
        return self.left.shape[1] - len(self.diagonal)

    @cached_property
    def arrow(self) -> Arrow:
        """The symmetric part's entries on the arrow."""
        head, left, right = self.head, self.left, self.right
        rows = (left[:, :head].T @ right + right[:, :head].T @ left) / 2
        return Arrow(rows, self.diagonal + np.einsum("ij,ij->j", left, right)[head:])

    def on_inputs(self) -> Floats:
        block = self.left[:, self.head :].T @ self.right[:, self.head :]
        block.flat[:: len(block) + 1] += self.diagonal
        return block

    def after(self, left: Floats) -> Floats:
        """left·self"""
        product = left @ self.left.T @ self.right
        product[:, self.head :] += left[:, self.head :] * self.diagonal
        return product

    def times(self, middle: Arrow, last: LowRank) -> LowRank:
        """self·middle·last"""
        crossed = middle.after(last.left) * np.r_[np.zeros(self.head), self.diagonal]
        return LowRank(
            self.diagonal * middle.diagonal * last.diagonal,
            np.r_[crossed, self.left],
            np.r_[last.right, last.after(middle.after(self.right))],
        )


def _inverse_factor(matrix: Floats) -> Floats | None:
    try:
        return cholesky.inverse_factor(matrix.T)
    except np.linalg.LinAlgError:
        return None
