"""Random graphs of many tiny nodes, each with its values to a hundred digits."""

import mpmath
import numpy as np
from onnx.numpy_helper import to_array

from tests.verifiers.models import Model

EXACT = mpmath.mp.clone()
EXACT.dps = 100
exactly = np.vectorize(lambda number: EXACT.mpf(float(number)), otypes=[object])

_FUNCTIONS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "MatMul": np.matmul,
    "Relu": np.frompyfunc(lambda value: max(value, EXACT.zero), 1, 1),
    "Sin": np.frompyfunc(EXACT.sin, 1, 1),
    "Cos": np.frompyfunc(EXACT.cos, 1, 1),
    "Tanh": np.frompyfunc(EXACT.tanh, 1, 1),
}


def tangle(seed, decades=0):
    """Two inputs and two outputs. Constants are scaled by up to so many powers of ten."""
    m, values = Model((1, 2), seed, np.float64), ["x"]
    random = m.random

    def constant(*shape):
        return m.normal(*shape) * 10 ** random.uniform(-decades, decades)

    for _ in range(10):
        a, b = values[-1], values[random.integers(len(values))]
        match random.integers(9):
            case 0:
                value = m.Mul(a, b)
            case 1:
                value = m.Add(m.MatMul(m.Mul(a, m.Add(b, constant(2))), m.normal(2, 2)), b)
            case 2:
                near = m.Add(a, m.Mul(b, 1e-6))
                value = m.Add(m.Sub(m.Mul(near, near), m.Mul(a, a)), b)
            case 3:
                value = m.Div(a, m.Add(m.Mul(b, b), abs(constant(2))))
            case 4:
                large = m.Mul(b, constant(2))
                value = m.Sub(m.Add(large, a), large)
            case 5:
                value = m.Mul(a, m.Cos(m.Add(m.Sub(b, b), constant(2))))
            case _:
                function = getattr(m, random.choice(["Relu", "Sin", "Cos", "Tanh"]))
                value = m.Add(function(m.Add(m.MatMul(a, constant(2, 2)), constant(2))), b)
        values.append(value)
    return m


def exact_outputs(model, point):
    values = {weight.name: exactly(to_array(weight)) for weight in model.weights}
    values["x"] = exactly([point])
    for node in model.nodes:
        values[node.output[0]] = _FUNCTIONS[node.op_type](*(values[name] for name in node.input))
    return values[model.nodes[-1].output[0]][0]
