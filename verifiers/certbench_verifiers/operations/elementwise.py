"""The activation that bounds each of the harness's elementwise functions."""

from collections.abc import Callable

from certbench.sdk import Elementwise
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.piecewise import Clip, Rectifier, Sign
from certbench_verifiers.operations.smooth import Reciprocal, Sigmoid, Square, Tanh, Wave

_OWN_RULES: dict[str, Callable[..., Activation]] = {
    "rectifier": Rectifier,
    "clip": Clip,
    "sign": Sign,
    "square": Square,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
    "reciprocal": Reciprocal,
    "sine": lambda **error: Wave(False, **error),
    "cosine": lambda **error: Wave(True, **error),
}


def activation_of(function: Elementwise) -> Activation:
    return _OWN_RULES[function.name](*function.parameters, runtime_error=function.runtime_unit)
