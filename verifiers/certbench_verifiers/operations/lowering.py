"""Turns a network into a graph of torch operations, and checks that against onnxruntime."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench import sdk
from certbench.sdk import Network, Probes, Variable, final_softmax
from certbench_verifiers.numerics.precision import use_ieee_arithmetic
from certbench_verifiers.operations.base import Operation
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.opaque import Opaque, OpaqueNetwork, convert
from certbench_verifiers.operations.translation import Builder, as_primitive

# How far onnx2torch may be from onnxruntime, as a share of the largest output. There is no float64
# run to show the rounding, but no proof rests on this comparison.
_OPAQUE_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class _Softmax(Operation):
    """It has no bounds."""

    kind: str

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].softmax(-1) if self.kind == "Softmax" else values[0].log_softmax(-1)


def append_network(
    builder: Builder, network: Network, inputs: Variable, *, order_only: bool
) -> Variable:
    """As the sdk's, for an opaque network too. `goals.softmax` pays for a softmax left out."""
    if not isinstance(network, OpaqueNetwork):
        return sdk.append_network(builder, network, inputs, order_only=order_only)
    outputs = builder.add(as_primitive(network.operation), [inputs], (network.output_size,))
    if order_only or (last := final_softmax(network)) is None:
        return outputs
    return builder.add(as_primitive(_Softmax(last.op_type)), [outputs], outputs.shape)


def lower(network: Network) -> Graph:
    """Without a final softmax."""
    builder = Builder(network.input_size)
    return builder.translated(append_network(builder, network, builder.input, order_only=True))


def check_lowering(network: Network) -> None:
    """Raise `UnsupportedError` unless the torch graph computes what onnxruntime does."""
    probes = Probes(network)
    points = torch.from_numpy(probes.points)
    use_ieee_arithmetic(points.device)
    graph = lower(network)
    probes.check(graph(points.double()).numpy(), graph.to(torch.float32, "cpu")(points).numpy())


def opaque(network: Network) -> OpaqueNetwork:
    """The network as onnx2torch runs it, once that is seen to agree with onnxruntime."""
    probes = Probes(network)
    model = copy.deepcopy(network.model)
    if (last := final_softmax(network)) is not None:  # it flattens the gradient
        node = next(node for node in model.graph.node if node.output == last.output)
        node.op_type = "Identity"
        del node.attribute[:]

    def check(operation: Opaque) -> None:
        outputs = operation(torch.from_numpy(probes.points)).numpy()
        probes.check(outputs, outputs, _OPAQUE_TOLERANCE)

    operation = convert(model, network.inputs, check)
    return OpaqueNetwork(network.path, network.model, network.inputs, network.outputs, operation)
