"""Matches the shape of a sample with the tensor that a network takes."""

import math

from certbench.errors import InputError
from certbench.problem.network import Network, Port, describe_ports
from certbench.problem.requirement import CLASS_STAYS, Requirement

Shape = tuple[int, ...]

MAX_CHANNELS = 4  # an axis of at most this size may be the channels; a longer one is taken not to


def squeeze(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def same_elements(declared: Port, actual: Port) -> bool:
    """Axes of size 1 and flattening keep each element's place; another order of axes does not."""
    first, second = squeeze(declared.shape), squeeze(actual.shape)
    return declared.size == actual.size and (first == second or 1 in (len(first), len(second)))


def image_shape(network: Network) -> Shape | None:
    """Channels, height and width, if the network's input shows them."""
    taken = squeeze(network.inputs[0].shape)
    if len(taken) == 2:
        return 1, *taken
    if len(taken) == 3 and (taken[0] <= MAX_CHANNELS) != (taken[2] <= MAX_CHANNELS):
        return taken if taken[0] <= MAX_CHANNELS else (taken[2], *taken[:2])
    return None


def check_classifier(network: Network, requirement: Requirement = CLASS_STAYS) -> None:
    """Refuse a network that does not take one sample, of a known size, to the outputs required."""
    port, *others = network.inputs
    if others:
        raise InputError(
            f"{network.path} has the inputs {describe_ports(network.inputs)},"
            " but a classifier takes one tensor"
        )
    declared = next(value for value in network.model.graph.input if value.name == port.name)
    if sum(axis.dim_value <= 0 for axis in declared.type.tensor_type.shape.dim[1:]) > 1:
        raise InputError(
            f"{network.path} leaves the height and width of its input open;"
            " export it with the batch as its only dynamic axis"
        )
    batch, scores = math.prod(port.shape[:1]), network.outputs[0].shape
    if batch > 1 and (len(port.shape) == 4 or (len(scores) == 2 and scores[0] == batch)):
        raise InputError(
            f"{network.path} takes batches of {batch} ({describe_ports([port])});"
            " export it with a batch of one, or with a dynamic batch axis"
        )
    requirement.check_network(network)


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
