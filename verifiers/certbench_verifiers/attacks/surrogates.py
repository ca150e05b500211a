"""Graphs with the same values as a goal's, whose gradients suit an attack better."""

from dataclasses import dataclass, replace

from torch import Tensor

from certbench_verifiers.operations.affine import Scale
from certbench_verifiers.operations.base import Operation
from certbench_verifiers.operations.graph import Graph, Node
from certbench_verifiers.operations.piecewise import Rectifier, Sign
from certbench_verifiers.operations.staircase import with_soft_gradient


@dataclass(frozen=True, eq=False)
class _Leaking(Operation):
    """A ReLU whose gradient does not vanish, and so points off a plateau of dead neurons."""

    leaks: Tensor  # points × 1

    def __call__(self, *values: Tensor) -> Tensor:
        (value,) = values
        return value.relu().addcmul(self.leaks, (below := value.clamp(max=0)) - below.detach())


@dataclass(frozen=True, eq=False)
class _Step(Operation):
    """A sign with the gradient of a soft step of this width."""

    width: float
    is_zero_positive: bool = False

    def __call__(self, *values: Tensor) -> Tensor:
        signs = values[0].detach().sign()
        signs = signs.add_(0.5).sign_() if self.is_zero_positive else signs
        return with_soft_gradient(signs, values[0], self.width)


def leaking(graph: Graph, leaks: Tensor) -> Graph:
    leaky = _Leaking(leaks)
    return graph.mapped(lambda o: leaky if isinstance(o, Rectifier) and not o.leak else o)


def has_signs(graph: Graph) -> bool:
    return any(isinstance(node.operation, Sign) for node in graph.nodes)


def with_fitted_signs(graph: Graph, probes: Tensor) -> Graph:
    """Each sign's soft step as wide as its inputs spread on these points of the region.

    The gradient then comes from the neurons that the region can flip. In a small one they are few.
    """
    nodes, values = [graph.nodes[0]], [probes]
    for node in graph.nodes[1:]:
        assert node.operation is not None
        inputs = [values[source] for source in node.sources]
        values.append(node.operation(*inputs))
        is_sign = isinstance(node.operation, Sign)
        if is_sign and (merged := _merged(nodes, node)):
            node = merged
        elif is_sign and (spread := float(inputs[0].var(0).mean().sqrt())) > 1e-12:
            node = replace(node, operation=_Step(spread))
        nodes.append(node)
    return _pruned(Graph(tuple(nodes)))


def _pruned(graph: Graph) -> Graph:
    """Without the nodes that the output does not need."""
    nodes = graph.nodes
    numbers = {old: new for new, old in enumerate(graph.needed_for(graph.output))}
    return Graph(
        tuple(
            replace(nodes[index], sources=tuple(numbers[i] for i in nodes[index].sources))
            for index in numbers
        )
    )


def _merged(nodes: list[Node], outer: Node) -> Node | None:
    """sign(sign(x) + 0.1), which is how Larq exports a sign that is never 0, as one step."""
    middle = nodes[outer.sources[0]]
    if not isinstance(scale := middle.operation, Scale):
        return None
    inner = nodes[middle.sources[0]]
    if not isinstance(step := inner.operation, _Step):
        return None
    if not bool(((scale.bias > 0) & (scale.bias < scale.factor)).all()):
        return None
    return replace(inner, operation=replace(step, is_zero_positive=True))
