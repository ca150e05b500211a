"""Matches the shape of a sample with the tensor that a network takes."""

import math

from certbench.errors import InputError
from certbench.problem.network import Network

Shape = tuple[int, ...]


def squeeze(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def fits(shape: Shape, channels_last: bool, network: Network) -> bool:
    """Whether the network takes a channels-first `shape` in the given order, or flattened."""
    if len(network.inputs) != 1 or network.input_size != math.prod(shape):
        return False
    given = squeeze((*shape[1:], shape[0]) if channels_last else shape)
    taken = squeeze(network.inputs[0].shape)
    return given == taken or 1 in (len(given), len(taken))


def check_fit(subject: str, shape: Shape, channels_last: bool, network: Network) -> None:
    if not fits(shape, channels_last, network):
        given = [*shape[1:], shape[0]] if channels_last else list(shape)
        taken = " and ".join(str(list(port.shape)) for port in network.inputs)
        raise InputError(f"{subject} has shape {given}, but {network.path} takes {taken}")
