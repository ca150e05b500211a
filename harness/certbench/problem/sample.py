"""A labelled input, and the way from it to the tensor that a network takes."""

from dataclasses import dataclass

import numpy as np

from certbench.problem.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Sample:
    """An image (channels × height × width, in [0, 1]) or a feature vector, with its class.

    Perturbations act on `values`. The network then gets (perturbed − mean) / std, with one mean
    and deviation per channel (or feature), or one for all.
    """

    values: Floats
    label: int
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channels_last: bool = False  # whether the network takes height × width × channels

    def spread(self, per_channel: tuple[float, ...]) -> Floats:
        """One number per channel as a flat array with one number per value."""
        return np.repeat(np.array(per_channel, float), self.values.size // len(per_channel))

    def network_order(self) -> Indices:
        """For each of the network's flat inputs, its flat position in `values`."""
        positions = np.arange(self.values.size).reshape(self.values.shape)
        return (np.moveaxis(positions, 0, -1) if self.channels_last else positions).ravel()

    def network_input(self, perturbed: Floats) -> Floats:
        normalised = (perturbed.ravel() - self.spread(self.mean)) / self.spread(self.std)
        return normalised[self.network_order()]

    def margin(self, scores: Floats) -> float:
        """The label's score less its best rival's. A tie, at zero, counts as a violation."""
        return float(scores[self.label] - np.delete(scores, self.label).max())
