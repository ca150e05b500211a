"""How much to bound at once: enough to fill a processor's cache or a GPU, if memory allows."""

import math

import torch
from torch import Tensor

from certbench_verifiers.operations.graph import Graph

_LIBRARIES = 320 * 2**20  # what a job holds before it bounds anything
_BYTES_PER_COEFFICIENT = 256  # across the nodes of a traced pass, in float64, with temporaries


def spare_bytes(graph: Graph, like: Tensor) -> float:
    if like.is_cuda:  # a job has its device to itself
        return torch.cuda.get_device_properties(like.device).total_memory / 2
    return math.inf if graph.memory is None else graph.memory - _LIBRARIES


def coefficient_allowance(graph: Graph, like: Tensor) -> int:
    """How many coefficients to hold at one node."""
    affordable = max(2**16, spare_bytes(graph, like) / _BYTES_PER_COEFFICIENT)
    return int(min(2**26 if like.is_cuda else 2**21, affordable))
