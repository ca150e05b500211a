"""Differentiable bounds for certified training. They ignore rounding, so they prove nothing.

Each gives, for every input and class, an upper bound over a ball on that class's score minus the
label's score.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call

# Takes the model, the inputs, the labels and the ball's radius.
MarginBound = Callable[[nn.Sequential, Tensor, Tensor, float], Tensor]


def linf_margins(model: nn.Sequential, inputs: Tensor, labels: Tensor, radius: float) -> Tensor:
    """Interval propagation (Gowal et al., 2018), for images in [0, 1]."""
    *hidden, last = model
    lower, upper = (inputs - radius).clamp(min=0), (inputs + radius).clamp(max=1)
    for layer in hidden:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            absolute = {"weight": layer.weight.abs(), "bias": torch.zeros(len(layer.weight))}
            centre = layer((upper + lower) / 2)
            spread = functional_call(layer, absolute, (upper - lower) / 2)
            lower, upper = centre - spread, centre + spread
        else:  # ReLU and Flatten are monotone
            lower, upper = layer(lower), layer(upper)
    weights, biases = _against_label(last, labels)
    return (
        _apply(weights, (upper + lower) / 2) + _apply(weights.abs(), (upper - lower) / 2) + biases
    )


def l2_margins(model: nn.Sequential, inputs: Tensor, labels: Tensor, radius: float) -> Tensor:
    """ReLUs between parallel lines (Wong and Kolter, 2018), for dense networks.

    With W the first layer's weights, a layer's values are centre + gains @ W @ δ + errors @ η,
    for some ‖δ‖₂ ≤ radius and ‖η‖∞ ≤ 1.
    """
    first, *middle, last = (layer for layer in model if isinstance(layer, nn.Linear))
    gram = first.weight @ first.weight.T  # ‖gW‖² = g · gram · g, without a pass over the inputs

    def spread(gains: Tensor, errors: Tensor) -> Tensor:
        squares = (gains @ gram * gains).sum(dim=-1)
        return radius * squares.clamp(min=1e-12).sqrt() + errors.abs().sum(dim=-1)

    centre: Tensor = first(inputs.flatten(1))
    gains, errors = torch.eye(len(gram)), torch.zeros(*centre.shape, 0)
    for weights, biases in [*((m.weight, m.bias) for m in middle), _against_label(last, labels)]:
        reach = spread(gains, errors)
        below, above = (reach - centre).relu(), (reach + centre).relu()
        slope = above / (above + below).clamp(min=1e-12)
        # On [−below, above], slope · z ≤ relu(z) ≤ slope · (z + below).
        half_gap = slope * below / 2
        sloped = weights * slope[:, None]
        centre = _apply(weights, slope * centre + half_gap) + biases
        gains = sloped @ gains
        errors = torch.cat([sloped @ errors, weights * half_gap[:, None]], dim=-1)
    return centre + spread(gains, errors)


def _against_label(last: nn.Module, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each input, the weights and biases that give every score minus the label's."""
    weights, biases = last.get_parameter("weight"), last.get_parameter("bias")
    return weights - weights[labels, None], biases - biases[labels, None]


def _apply(weights: Tensor, values: Tensor) -> Tensor:
    return (weights * values[:, None]).sum(dim=-1)
