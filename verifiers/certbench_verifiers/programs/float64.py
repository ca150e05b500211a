"""What the programs allow for rounding, all of it in float64. Proofs rest on it."""

import torch

from certbench_verifiers.numerics.rounding import gamma

# Either exceeds what any sum here can lose by underflowing, and even its square is a normal number.
UNDERFLOW, TINY = 1e-150, 1e-100


def gamma64(roundings: int) -> float:
    return gamma(roundings, torch.float64)
