"""An exact solver for small ReLU perceptrons, to take expected answers from."""

import numpy as np
from onnx.numpy_helper import to_array
from scipy.optimize import Bounds, LinearConstraint, milp

_LARGE = 100.0  # above every value in the tests' networks


def layers_of(model):
    arrays = [to_array(tensor).astype(float) for tensor in model.weights]
    return [(weight.T, bias) for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)]


def least_greatest(model, lower, upper, rows):
    """The minimum over the box of the greatest of rows·output, by mixed-integer programming."""
    *hidden, (last_weight, last_bias) = layers_of(model)
    inputs, neurons = len(lower), sum(len(bias) for _, bias in hidden)
    unit = np.eye(inputs + 2 * neurons + 1)
    values, start, constraints = unit[:inputs], inputs, []
    for weight, bias in hidden:
        before = weight @ values
        values, active = (unit[at : at + len(bias)] for at in (start, start + neurons))
        constraints += [
            LinearConstraint(values - before, lb=bias),
            LinearConstraint(values - before + _LARGE * active, ub=bias + _LARGE),
            LinearConstraint(values - _LARGE * active, ub=0),
        ]
        start += len(bias)
    constraints.append(
        LinearConstraint(unit[-1] - rows @ last_weight @ values, lb=rows @ last_bias)
    )
    limits = Bounds(
        [*lower, *[0] * 2 * neurons, -np.inf], [*upper, *[np.inf] * neurons, *[1] * neurons, np.inf]
    )
    integral = [0] * (inputs + neurons) + [1] * neurons + [0]
    options = {"mip_rel_gap": 0}
    return milp(
        unit[-1], constraints=constraints, bounds=limits, integrality=integral, options=options
    ).fun
