"""Finds the one logit on which a classifier of two classes decides."""

from typing import NamedTuple

import onnx
from onnx import numpy_helper

from certbench.problem.network import Port

_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")
_LINEAR_LAYERS = ("Gemm", "MatMul", "Conv")
# What may follow a linear layer and leave a logit, if the other operands are constants.
_ADJUSTING = (
    *("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization", "ArrayFeatureExtractor"),
    *("GlobalAveragePool", "AveragePool", "ReduceMean", "QuantizeLinear", "DequantizeLinear"),
)
_PRECISE = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)


class LoneScore(NamedTuple):
    logit: str  # the tensor's name
    is_probability: bool  # whether a Sigmoid follows it


def lone_score(graph: onnx.GraphProto, scores: Port) -> LoneScore | None:
    """For the outputs z, sigmoid(z) and [1 − sigmoid(z), sigmoid(z)]. None for any other.

    A lone output is a logit only if it comes from a linear layer: a ReLU, a clipped value or a
    mean of probabilities shows no threshold. As softmax([0, z]) is the last of those three forms,
    it can stand for a Sigmoid. The lead that a proof needs before a Softmax is a third more than
    any z whose Sigmoid the runtime's error can bring down to a half in float32.
    """
    if scores.size > 2 or scores.element_type not in ("float32", "float64"):
        return None
    tracer = _Tracer(graph)
    last = tracer.source(scores.name)
    if scores.size == 2:
        if last.op_type != "Concat" or len(last.input) != 2:
            return None
        rest, last = map(tracer.source, last.input)
        if rest.op_type != "Sub" or len(rest.input) != 2 or not tracer.is_one(rest.input[0]):
            return None
        if tracer.source(rest.input[1]) != last:
            return None
    if last.op_type == "Sigmoid" and last.input:
        return LoneScore(last.input[0], True)
    while last.op_type in _ADJUSTING:
        varying = [name for name in last.input if name in tracer.varying]
        if len(varying) != 1 or (
            last.op_type not in ("Add", "Sub", "Mul") and varying != last.input[:1]
        ):
            return None
        last = tracer.source(varying[0])
    is_logit = scores.size == 1 and (last.op_type in _LINEAR_LAYERS or _gives_raw_scores(last))
    return LoneScore(scores.name, False) if is_logit else None


def _gives_raw_scores(node: onnx.NodeProto) -> bool:
    transforms = {item.s for item in node.attribute if item.name == "post_transform"}
    return node.op_type == "LinearClassifier" and transforms <= {b"NONE"}


class _Tracer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers: dict[str, onnx.NodeProto] = {
            name: node for node in graph.node for name in node.output if name
        }
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.varying = {value.name for value in graph.input} - self._weights.keys()
        for node in graph.node:
            if not self.varying.isdisjoint(node.input):
                self.varying.update(filter(None, node.output))

    def source(self, name: str) -> onnx.NodeProto:
        """The node that computes these values, before any reshaping; or else an empty one."""
        while (node := self._makers.get(name)) and node.domain in ("", "ai.onnx", "ai.onnx.ml"):
            keeps = node.op_type == "Cast" and any(
                item.name == "to" and item.i in _PRECISE for item in node.attribute
            )
            if not (
                (keeps or node.op_type in _RESHAPING) and node.input and name == node.output[0]
            ):
                return node
            name = node.input[0]
        return onnx.NodeProto()

    def is_one(self, name: str) -> bool:
        tensor = self._weights.get(name)
        if (node := self.source(name)).op_type == "Constant":
            tensor = next((item.t for item in node.attribute if item.name == "value"), None)
        return tensor is not None and numpy_helper.to_array(tensor).ravel().tolist() == [1]
