"""How each ONNX operator is written with the graph's operations."""

from certbench_verifiers.operations.operators import (
    activations,
    arithmetic,
    constants,
    layers,
    movement,
)
from certbench_verifiers.operations.operators.call import Rule

OPERATORS: dict[str, Rule] = {
    **activations.OPERATORS,
    **arithmetic.OPERATORS,
    **constants.OPERATORS,
    **constants.ON_CONSTANTS,
    **layers.OPERATORS,
    **movement.OPERATORS,
}
