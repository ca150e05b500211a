"""The shapes of the networks."""

from itertools import pairwise

from torch import nn


def dense(*widths: int) -> nn.Sequential:
    """Fully connected layers with ReLUs between them. The first width is the input's size."""
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def convolutional(first: int, second: int, hidden: int) -> nn.Sequential:
    """Two convolutions that each halve a 28 × 28 image, and two dense layers to ten classes."""
    return nn.Sequential(
        nn.Conv2d(1, first, kernel_size=4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(first, second, kernel_size=4, stride=2, padding=1),
        nn.ReLU(),
        *dense(second * 7 * 7, hidden, 10),
    )
