"""Runs a network in float64, as a stand-in for real arithmetic."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx
from onnx import TensorProto, helper

from certbench.errors import InputError
from certbench.network.runtime import Runtime, split_flat
from certbench.problem.arrays import Floats
from certbench.problem.network import Network, Port
from certbench.text import grouped

# A difference of less than this share of the largest value may be float64's own rounding.
NOISE = 2**-48
_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
# Functions that rise strictly, and the limits that they approach but never reach.
_SATURATING = {
    "Sigmoid": (0.0, 1.0),
    "Tanh": (-1.0, 1.0),
    "Softmax": (0.0, 1.0),
    "LogSoftmax": (-math.inf, 0.0),
}


class WideRuntime:
    """The same weights and operators, without the rounding of the inputs or of float32.

    Even float64 rounds sigmoid(40) to 1. So where the last function saturates, its results are
    put back in the order of its arguments, and inside its limits.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._narrow, self.network = runtime, runtime.network
        model = _widened(self.network.model)
        self._last = [_last_function(model, port.name) for port in self.network.outputs]
        self.saturates = any(node is not None for node in self._last)
        outputs = list(self.network.outputs)
        for port, node in zip(self.network.outputs, self._last, strict=True):
            if node is not None:
                name = f"{port.name}/argument"
                model.graph.node.append(helper.make_node("Identity", node.input, [name]))
                model.graph.output.append(
                    helper.make_tensor_value_info(name, TensorProto.DOUBLE, None)
                )
                outputs.append(replace(port, name=name))
        inputs = tuple(map(_wide_port, self.network.inputs))
        self._wide = Network(self.network.path, model, inputs, tuple(outputs))

    @cached_property
    def _session(self) -> Runtime | None:
        try:
            return Runtime(self._wide)
        except InputError:  # it has many operators in float32 only, such as Conv
            return None

    @cached_property
    def _run(self) -> Callable[[Floats], Floats]:
        return self._session or _reference(self._wide)

    def __call__(self, inputs: Floats) -> Floats:
        parts = split_flat(self._run(inputs), (port.size for port in self._wide.outputs))
        arguments = iter(parts[len(self._last) :])
        functions = zip(self._last, parts, strict=False)
        ports = [(node.op_type, part, next(arguments)) for node, part in functions if node]
        # All outputs of one elementwise function keep one order, and each softmax its own.
        for alike in grouped(ports, lambda p: id(p) if "Softmax" in p[0] else p[0]).values():
            names, results, inner = zip(*alike, strict=True)
            ordered = _unsaturated(names[0], np.concatenate(results), np.concatenate(inner))
            for part in results:
                part[:], ordered = ordered[: len(part)], ordered[len(part) :]
        return np.concatenate(parts[: len(self._last)])

    def is_faithful(self, inputs: Floats) -> bool:
        """Whether a difference from onnxruntime is due to the type, and not to the evaluator."""
        if self._session is not None:
            return True
        ours, theirs = _reference(self.network)(inputs), self._narrow(inputs)
        return bool(np.abs(ours - theirs).max() <= 1e-3 * max(np.abs(theirs).max(), 1))


def _reference(network: Network) -> Callable[[Floats], Floats]:
    """ONNX's own evaluator, in NumPy."""
    from onnx.reference import ReferenceEvaluator  # only now, as few runs need it
    from onnx.reference.op_run import OpRun

    class BatchNormalization(OpRun):
        """Its own mixes in the batch's statistics under opsets 9 to 13, as in training."""

        def _run(self, x: Floats, *stored: Floats, **attributes: float) -> tuple[Floats]:
            scale, bias, mean, variance = (one.reshape(-1, *[1] * (x.ndim - 2)) for one in stored)
            return ((x - mean) / np.sqrt(variance + attributes["epsilon"]) * scale + bias,)

    evaluator = ReferenceEvaluator(network.model, new_ops=[BatchNormalization])
    sizes = [port.size for port in network.inputs]

    def run(inputs: Floats) -> Floats:
        parts = zip(network.inputs, split_flat(inputs, sizes), strict=True)
        with np.errstate(all="ignore"):
            feed = {p.name: part.reshape(p.shape).astype(p.element_type) for p, part in parts}
            outputs = evaluator.run(None, feed)
        return np.concatenate([np.ravel(output) for output in outputs], dtype=np.float64)

    return run


def _wide_port(port: Port) -> Port:
    return replace(port, element_type="float64") if "float" in port.element_type else port


def _widened(original: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(original)
    graph = model.graph
    del graph.value_info[:]
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in original.graph.input if value.name not in stored]
    del graph.input[:], graph.node[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    for value in [*graph.input, *graph.output]:
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE

    def narrowed(name: str) -> str:
        """A new name for the narrow values, from which a Cast gives the old one."""
        cast = helper.make_node("Cast", [f"{name}/narrow"], [name], to=TensorProto.DOUBLE)
        graph.node.append(cast)
        return f"{name}/narrow"

    for tensor in graph.initializer:
        if tensor.data_type in _NARROW:
            tensor.name = narrowed(tensor.name)
    for source in original.graph.node:
        graph.node.append(source)
        node = graph.node[-1]
        if node.op_type == "Constant":
            stored.update(node.output)
        if not _makes_narrow_values(node):
            continue
        if node.op_type == "Cast" and node.input[0] not in stored:
            next(item for item in node.attribute if item.name == "to").i = TensorProto.DOUBLE
        else:  # a constant keeps its value, which a Cast of a stored weight rounds
            node.output[0] = narrowed(node.output[0])
    return model


def _makes_narrow_values(node: onnx.NodeProto) -> bool:
    if node.op_type not in ("Cast", "Constant", "ConstantOfShape"):
        return False
    return not node.attribute or any(
        item.name.startswith("value_float")
        or (item.name == "to" and item.i in _NARROW)
        or (item.name == "value" and item.t.data_type in _NARROW)
        for item in node.attribute
    )


def _last_function(model: onnx.ModelProto, name: str) -> onnx.NodeProto | None:
    """The saturating function whose results are this output, if there is one."""
    for node in reversed(model.graph.node):
        if name not in node.output:
            continue
        if node.op_type not in _RESHAPING:
            return node if node.op_type in _SATURATING else None
        if node.op_type == "Cast" and all(item.i != TensorProto.DOUBLE for item in node.attribute):
            return None
        name = node.input[0]
    return None


def _unsaturated(function: str, results: Floats, arguments: Floats) -> Floats:
    """Moves the results by the fewest steps of float64 that make them rise with the arguments."""
    if "Softmax" in function:
        total = (np.exp(results) if function == "LogSoftmax" else results).sum()
        if len(results) == 1 or total > 1.5:  # several softmaxes keep no order between them
            return results
    order = arguments.argsort()
    # Arguments that differ by float64's own rounding may well be equal.
    rises = np.diff(arguments[order], prepend=-math.inf) > NOISE * np.abs(arguments).max()
    first, places = order[rises], (rises.cumsum() - 1)[order.argsort()]
    values: list[float] = results[first].tolist()
    least, greatest = _SATURATING[function]
    for number, value in enumerate(values):
        values[number] = least = max(value, math.nextafter(least, math.inf))
    for number, value in reversed(list(enumerate(values))):
        values[number] = greatest = min(value, math.nextafter(greatest, -math.inf))
    return np.array([values[place] for place in places])
