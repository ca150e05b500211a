"""An exact solver for tiny dense ReLU networks. It shares no code with certbench's verifiers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

Floats = NDArray[np.float64]
Layers = Sequence[tuple[Floats, Floats]]  # the weights and biases of each


def read_layers(path: Path) -> Layers:
    """The layers of a network made by `architectures.dense`."""
    graph = onnx.load(path).graph
    tensors = {t.name: onnx.numpy_helper.to_array(t).astype(float) for t in graph.initializer}
    return [(tensors[n.input[1]], tensors[n.input[2]]) for n in graph.node if n.op_type == "Gemm"]


def greatest_lead(layers: Layers, lower: Floats, upper: Floats, differences: Floats) -> float:
    """The maximum over a box of the least entry of `differences` @ scores.

    The variables of the mixed-integer program are the inputs, each ReLU's output, each ReLU's
    on/off switch, and the lead.
    """
    *hidden, (last_weights, last_biases) = layers
    widths = [len(biases) for _, biases in hidden]
    sizes = [len(lower), *widths, *widths, 1]
    *blocks, lead = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    values, switches = blocks[: len(hidden) + 1], blocks[len(hidden) + 1 :]

    constraints = [LinearConstraint(values[0], lower, upper)]
    for (weights, biases), before, after, on in zip(
        hidden, values[:-1], values[1:], switches, strict=True
    ):
        centre = weights @ (lower + upper) / 2 + biases
        spread = np.abs(weights) @ (upper - lower) / 2
        least, most = centre - spread, centre + spread
        surplus = after - weights @ before
        # With z = weights @ before + biases in [least, most], after = max(z, 0) exactly when
        # after ≥ 0, after ≥ z, after ≤ z − least · (1 − on) and after ≤ most · on.
        constraints += [
            LinearConstraint(after, lb=0),
            LinearConstraint(surplus, lb=biases),
            LinearConstraint(surplus - least[:, None] * on, ub=biases - least),
            LinearConstraint(after - most[:, None] * on, ub=0),
            LinearConstraint(on, 0, 1),
        ]
        lower, upper = least.clip(min=0), most.clip(min=0)
    constraints.append(
        LinearConstraint(
            lead - differences @ last_weights @ values[-1], ub=differences @ last_biases
        )
    )
    solution = milp(
        -lead[0],
        constraints=constraints,
        integrality=np.vstack(switches).sum(axis=0),
        bounds=Bounds(-np.inf, np.inf),
    )
    if not solution.success:
        raise RuntimeError(solution.message)
    return float(-solution.fun)
