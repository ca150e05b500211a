"""Tightens every unstable neuron of one region, layer by layer, with choices of its own."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from certbench_verifiers.bounds.propagation import Propagation, Tuner
from certbench_verifiers.bounds.regions import Region
from certbench_verifiers.bounds.undecided import Undecided
from certbench_verifiers.heuristics.lagrangian import Lagrangian
from certbench_verifiers.heuristics.lagrangian_ascent import ascend, best_touch
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Nonlinear, Slopes, unit_rows
from certbench_verifiers.operations.graph import Graph

_STEPS, _PACE = 6, 2  # of ascent: few long steps, as there are two bounds for every neuron
_MOST_WORK = 2**27  # a layer's undecided values times all values before them: a few seconds
_GPU_SPEEDUP = 32
# Behind products every value is undecided, and the widest few matter most. A layer is left once a
# batch gains less than this share of its width, or of the best batch's gain.
_LEAST_GAIN, _LEAST_OF_BEST = 0.05, 0.4


class Refinement(Propagation):
    def __init__(
        self, graph: Graph, region: Region, known: Mapping[int, Interval], effort: Effort
    ) -> None:
        self._effort = effort
        super().__init__(graph, region, Slopes.ADAPTIVE, known)

    def _tighten(self, index: int, reader: Nonlinear, tuner: Tuner | None) -> None:
        size = sum(node.size for node in self.graph.nodes[: index + 1])
        work = size * int(reader.undecided(self.intervals[index]).sum())
        most = _MOST_WORK * (_GPU_SPEEDUP if self._peaks.is_cuda else 1)
        if work > most or not self._needs_substitution(index, reader):
            return
        super()._tighten(index, reader, tuner)
        if not self.graph.depths[index]:
            return
        interval, before = self.intervals[index], Undecided(self, index)
        dual = Lagrangian(self, before)
        lower, upper = interval.lower.clone(), interval.upper.clone()
        undecided = reader.undecided(interval)[0].nonzero()[:, 0]
        if dual.planes:
            undecided = undecided[interval.radius[0, undecided].argsort(descending=True)]
        best = 0.0
        for chosen in undecided.split(self.batch_sizes.regions(size)):
            if self._effort.exhausted or not len(chosen):
                break
            self._effort.spent += len(chosen)
            units = unit_rows(chosen, lower)
            weights = torch.cat([units, -units])
            point = dual.point(dual.root, weights, best_touch(dual, weights))
            if dual.is_rectifier.any():
                point = ascend(dual, dual.root, point, _STEPS, pace=_PACE)[0]
            found = before.confirm(self, replace(point, weights=weights))
            lower[0, chosen], negated_upper = found.chunk(2)
            upper[0, chosen] = -negated_upper
            if dual.planes:
                left = float((Interval(lower, upper) & interval).radius[0, chosen].sum())
                best = max(best, gain := float(interval.radius[0, chosen].sum()) - left)
                if gain < max(_LEAST_GAIN * left, _LEAST_OF_BEST * best):
                    break
        self.intervals[index] = Interval(lower, upper) & interval
