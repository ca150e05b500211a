"""Training on images that are transformed at random within a geometric range."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from certbench.problem.geometric import Geometric, Step
from certbench.problem.sample import Sample

from .losses import Loss


@dataclass(frozen=True)
class Augmented:
    """Another loss, after giving each image its own uniformly drawn parameters."""

    steps: tuple[Step, ...]
    loss: Loss

    def __call__(
        self, model: nn.Sequential, inputs: Tensor, labels: Tensor, progress: float
    ) -> Tensor:
        geometry = Geometric(Sample(np.zeros(inputs.shape[1:]), label=0), self.steps)
        lower, upper = torch.tensor(geometry.ranges, dtype=inputs.dtype).T
        parameters = torch.lerp(lower, upper, torch.rand(len(inputs), len(lower)))
        return self.loss(model, transformed(inputs, geometry, parameters), labels, progress)


def transformed(images: Tensor, geometry: Geometric, parameters: Tensor) -> Tensor:
    """`Geometric.render` for a batch, bilinear with zeros outside: a row of parameters an image."""
    count, _, height, width = images.shape
    per_image = list(parameters.T[..., None, None])
    x = (torch.arange(width) - (width - 1) / 2).expand(count, height, width)
    y = (torch.arange(height) - (height - 1) / 2)[:, None].expand(count, height, width)
    x, y = geometry.source(torch, x, y, per_image)
    grid = torch.stack([2 * x / width, 2 * y / height], dim=-1)  # ±1 is the image's outer edge
    moved = grid_sample(images, grid, align_corners=False)
    shaded: Tensor = geometry.shade(moved, [values[:, None] for values in per_image])
    return shaded.clamp(0, 1)
