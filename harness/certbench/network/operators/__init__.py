"""How each ONNX operator is written with the graph's primitives."""

from certbench.network.operators import activations, arithmetic, constants, layers, movement
from certbench.network.operators.call import Rule

# Under the headings that the manual gives them.
GROUPS: dict[str, dict[str, Rule]] = {
    "Layers": layers.OPERATORS,
    "Activations": activations.OPERATORS,
    "Arithmetic": arithmetic.OPERATORS,
    "Moving values": movement.OPERATORS,
    "Constants": constants.OPERATORS,
    "On constants only": constants.ON_CONSTANTS,
}
OPERATORS = {name: rule for group in GROUPS.values() for name, rule in group.items()}
