"""What floating-point arithmetic can lose, and how to pay for it. See docs/soundness.md."""

import math
from functools import cache

import torch
from torch import Tensor


def unit_roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


@cache
def gamma(roundings: int, dtype: torch.dtype) -> float:
    """Bounds the relative error of so many roundings in a row, such as a dot product's.

    It holds for any order of summation (Higham, Accuracy and Stability of Numerical Algorithms,
    lemma 3.1).
    """
    total = roundings * unit_roundoff(dtype)
    return total / (1 - total) if total < 0.5 else math.inf


def inflation(roundings: int, dtype: torch.dtype) -> float:
    """A factor that makes up for so many roundings in computing a slack, and for its own."""
    return 1 + gamma(2 * roundings + 16, dtype)


@cache
def underflow(dtype: torch.dtype) -> float:
    """Exceeds what 10¹⁸ products can lose by underflowing, yet is itself far from subnormal."""
    return math.sqrt(torch.finfo(dtype).tiny)


def step_down(values: Tensor) -> Tensor:
    return torch.nextafter(values, values.new_tensor(-math.inf))


def step_up(values: Tensor) -> Tensor:
    return torch.nextafter(values, values.new_tensor(math.inf))


def cast_down(values: Tensor, dtype: torch.dtype) -> Tensor:
    if values.dtype == dtype:
        return values
    cast = values.to(dtype)
    return torch.where(cast > values, step_down(cast), cast)


def cast_up(values: Tensor, dtype: torch.dtype) -> Tensor:
    return -cast_down(-values, dtype)


def trusted(lower_bound: Tensor) -> Tensor:
    """A NaN or an infinity comes from overflow, and proves nothing."""
    return lower_bound.nan_to_num(nan=-math.inf, posinf=-math.inf, neginf=-math.inf)
