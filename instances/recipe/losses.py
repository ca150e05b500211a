"""The kinds of training. Each is the loss of one batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .margins import MarginBound

# Takes the model, the inputs, the labels, and the share of the training that is done.
Loss = Callable[[nn.Sequential, Tensor, Tensor, float], Tensor]


def plain(model: nn.Sequential, inputs: Tensor, labels: Tensor, progress: float) -> Tensor:
    return cross_entropy(model(inputs), labels)


@dataclass(frozen=True)
class Adversarial:
    """The loss at images found by projected gradient ascent in an l∞ ball (Madry et al., 2018)."""

    epsilon: float
    steps: int

    def __call__(
        self, model: nn.Sequential, inputs: Tensor, labels: Tensor, progress: float
    ) -> Tensor:
        # Starting at the full radius can leave a small network constant.
        radius = self.epsilon * min(1.0, 4 * progress)
        lower, upper = (inputs - radius).clamp(min=0), (inputs + radius).clamp(max=1)
        worst = torch.lerp(lower, upper, torch.rand_like(inputs))
        for _ in range(self.steps):
            worst.requires_grad_()
            (gradient,) = torch.autograd.grad(plain(model, worst, labels, progress), worst)
            step = 2 * radius / self.steps * gradient.sign()
            worst = (worst.detach() + step).clamp(lower, upper)
        return plain(model, worst, labels, progress)


@dataclass(frozen=True)
class Certified:
    """The mean of the plain loss and of a bound on the loss throughout a ball."""

    margins: MarginBound
    epsilon: float

    def __call__(
        self, model: nn.Sequential, inputs: Tensor, labels: Tensor, progress: float
    ) -> Tensor:
        # An untrained network's bounds are so loose that the full radius would switch it off.
        radius = self.epsilon * min(1.0, 2 * progress)
        worst = cross_entropy(self.margins(model, inputs, labels, radius), labels)
        return (plain(model, inputs, labels, progress) + worst) / 2
