"""A network as nodes in the order of evaluation. Node 0 is the input, and the last the output."""

from dataclasses import dataclass

from certbench.network.primitives import Array, Primitive


@dataclass(frozen=True, eq=False)
class Node:
    operation: Primitive | None  # None for the input
    sources: tuple[int, ...]  # the numbers of earlier nodes
    size: int


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]

    def __call__(self, inputs: Array) -> Array:
        """From … × inputs to … × outputs, in the inputs' floating-point type."""
        values = [inputs]
        for node in self.nodes:
            if node.operation is not None:
                values.append(node.operation(*(values[source] for source in node.sources)))
        return values[-1]
