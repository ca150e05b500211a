"""How each ONNX operator is written with the graph's operations."""

from certbench_verifiers.network.operators import arithmetic, layers, movement
from certbench_verifiers.network.operators.call import Rule

OPERATORS: dict[str, Rule] = arithmetic.OPERATORS | layers.OPERATORS | movement.OPERATORS
