"""Turns points that look like violations into witnesses that are sure to replay."""

from functools import cached_property

import torch
from torch import Tensor

from certbench.sdk import Floats, Runtime, Task, replay
from certbench_verifiers.goals.goal import Goal

_TRIES = 3


class WitnessCheck:
    def __init__(self, task: Task) -> None:
        self._task = task
        ports = [port for network in task.networks.values() for port in network.inputs]
        is_single = all(port.element_type == "float32" for port in ports)
        # Searching in the network's own type comes closest to what the replay will see.
        self.dtype = torch.float32 if is_single else torch.float64

    @cached_property
    def _runtimes(self) -> dict[str, Runtime]:
        return {name: Runtime(network) for name, network in self._task.networks.items()}

    def confirms(self, witness: Floats) -> bool:
        return replay(self._runtimes, self._task.question, witness).valid

    def among(self, goal: Goal, points: Tensor, cases: Tensor) -> tuple[Floats | None, Tensor]:
        """A witness from these points, if one replays, and each point's least margin."""
        points = points.to(self.dtype)
        margins = goal.condition.margins(goal.graph(self.dtype)(points), cases).amin(1)
        return self.best(goal, points, cases, margins), margins

    def best(self, goal: Goal, points: Tensor, cases: Tensor, margins: Tensor) -> Floats | None:
        """A witness from the points whose margins are lowest, if one replays."""
        if not (margins <= 0).any():
            return None
        for number in margins.nan_to_num(1.0).argsort()[:_TRIES]:
            if margins[number] <= 0:
                witness = goal.witness(points[number], int(cases[number]))
                if self.confirms(witness):
                    return witness
        return None
