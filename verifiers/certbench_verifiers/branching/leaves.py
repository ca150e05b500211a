"""Decides a subproblem whose rectifiers are all settled. It is then exactly a linear program."""

from functools import cached_property

import torch

from certbench.sdk import UnsupportedError
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.clauses import Domain, Outcome, clause_of
from certbench_verifiers.programs.layers import Layers, count_neurons, layers_of
from certbench_verifiers.programs.linear.triangles import refute_leaf

_MOST_NEURONS = 50_000  # beyond this, one program would take longer than the rest of the search


class Leaves:
    def __init__(self, goal: Goal, case: int) -> None:
        self._goal, self._case = goal, case

    @cached_property
    def _layers(self) -> Layers | None:
        try:
            graph = self._goal.precise_graph
            return layers_of(graph) if count_neurons(graph) <= _MOST_NEURONS else None
        except UnsupportedError:
            return None

    def solve(self, propagation: Propagation, region: int, clause: int, effort: Effort) -> Outcome:
        """The propagation is in float64, and its intervals hold the region's splits."""
        if self._layers is None:
            return Outcome(False, -torch.inf)
        hull, sphere = propagation.region.hull, self._goal.sphere
        lower, upper = (end[region].cpu().numpy() for end in (hull.lower, hull.upper))
        bounds = self._layers.neuron_bounds(propagation, region)
        domain = Domain(self._layers, lower, upper, *bounds, sphere and sphere.on_cpu())
        return refute_leaf(domain, *clause_of(self._goal, self._case, clause), effort)
