"""Max pooling written with ReLUs, which can be tuned, split and put in a linear program."""

from functools import partial
from operator import itemgetter

import numpy as np

from certbench_verifiers.network.builder import Builder, Variable
from certbench_verifiers.network.graph import Graph
from certbench_verifiers.network.operations.maximum import Maximum
from certbench_verifiers.network.operations.piecewise import Rectifier


def without_maxima(graph: Graph) -> Graph:
    """The same function, from a float64 graph on the CPU, by max(a, b) = b + relu(a − b)."""
    builder = Builder(graph.nodes[0].size)
    values = [builder.input]
    for node in graph.nodes[1:]:
        assert node.operation is not None
        sources = [Variable(values[i].node, (values[i].size,)) for i in node.sources]
        if not isinstance(node.operation, Maximum):
            values.append(builder.add(node.operation, sources, (node.size,)))
            continue
        rivals = builder.move(sources[0], partial(np.take, indices=node.operation.windows.numpy()))
        while (count := rivals.shape[1]) > 1:
            half = (count + 1) // 2  # of an odd number, the middle one plays twice
            first, second = (
                builder.move(rivals, itemgetter(np.s_[:, start : start + half]))
                for start in (0, count - half)
            )
            lead = builder.sum(first, second, subtract=True)
            rivals = builder.sum(second, builder.add(Rectifier(), [lead], lead.shape))
        values.append(rivals)
    return builder.finish(values[-1])
