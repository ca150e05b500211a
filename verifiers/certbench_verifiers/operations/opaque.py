"""A whole network as one operation without bounds, which serves attacks only.

onnx2torch gives it a gradient, if that is installed and can run it. Otherwise it is a black box.
"""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Self

import onnx
import onnx.inliner
import onnx.version_converter
import torch
from torch import Tensor

from certbench.sdk import Network, Port
from certbench_verifiers.operations.base import Operation
from certbench_verifiers.operations.black_box import BlackBox
from certbench_verifiers.operations.convolution import Convolution
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.staircase import Staircase

# Without batches, the calls for one point take as long as computing so many values.
_CALL_COST = 4096


@dataclass(frozen=True, eq=False)
class Opaque(Operation):
    """From flat inputs to flat outputs, computed in the network's own types."""

    module: torch.nn.Module
    ports: tuple[Port, ...]
    inner_size: int  # how many values the module computes for one input
    is_batched: bool

    def _single(self, point: Tensor) -> Tensor:
        parts = point.split([port.size for port in self.ports])
        # Copies, as some of onnx2torch's operators work in place.
        outputs = self.module(
            *(
                part.reshape(port.shape).to(getattr(torch, port.element_type), copy=True)
                for part, port in zip(parts, self.ports, strict=True)
            )
        )
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        return torch.cat([output.flatten().to(point.dtype) for output in outputs])

    def __call__(self, *values: Tensor) -> Tensor:
        points = values[0].reshape(-1, values[0].shape[-1])
        # Shapes in the file may fix a batch of one, so the module never sees a larger one.
        if self.is_batched:
            outputs = torch.vmap(self._single)(points)
        else:
            outputs = torch.stack([self._single(point) for point in points])
        if points.requires_grad and not outputs.requires_grad:  # as after an ArgMax
            outputs = outputs + 0 * points[:, :1]
        return outputs.reshape(*values[0].shape[:-1], -1)

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        if torch.device(device).type == "cpu":
            return self
        return replace(self, module=copy.deepcopy(self.module).to(device))


@dataclass(frozen=True, eq=False)
class OpaqueNetwork(Network):
    """A network that is lowered to this operation, which leaves out a final softmax."""

    operation: Opaque | BlackBox


def evaluated_size(graph: Graph) -> int:
    """How many values the graph computes for one point, those inside opaque nodes included."""
    inner = (n.operation.inner_size for n in graph.nodes if isinstance(n.operation, Opaque))
    return graph.total_size + sum(inner) + _CALL_COST * (not has_gradient(graph))


def has_gradient(graph: Graph) -> bool:
    return not any(isinstance(node.operation, BlackBox) for node in graph.nodes)


def may_be_flat(graph: Graph) -> bool:
    """Whether a gradient, if it has one, may be made up or zero where its outputs can change."""
    return any(isinstance(node.operation, Opaque | BlackBox | Staircase) for node in graph.nodes)


def input_shape(operation: Operation | None) -> tuple[int, ...]:
    """That of a convolution or of an opaque network's first input, or else ()."""
    if isinstance(operation, Convolution):
        return operation.input_shape
    if isinstance(operation, BlackBox):
        return operation.single.network.inputs[0].shape
    return operation.ports[0].shape if isinstance(operation, Opaque) else ()


def convert(
    model: onnx.ModelProto, ports: tuple[Port, ...], check: Callable[[Opaque], None]
) -> Opaque | None:
    """The first way of running the model that has a gradient, and on which `check` is silent."""
    try:
        import_module("onnx2torch")  # only now, as it takes seconds
    except Exception:  # it is missing, or torchvision was built for another torch
        return None
    for opset, is_batched in itertools.product((None, 17, 13), (True, False)):
        # Neither onnx's, onnx2torch's nor torch's errors share a narrower base.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            operation = _measured(Opaque(_module(model, opset), ports, 0, is_batched))
            check(operation)
            return operation
    return None


def _module(model: onnx.ModelProto, opset: int | None) -> torch.nn.Module:
    import onnx2torch

    if opset is not None:
        model = onnx.version_converter.convert_version(model, opset)
    # ONNX defines some operators, such as Gelu, by simpler ones, which may be defined so in turn.
    for _ in range(3):
        if missing := [("", operator) for operator in _unconvertible(model)]:
            model = onnx.inliner.inline_selected_functions(
                onnx.shape_inference.infer_shapes(model), missing, inline_schema_functions=True
            )
    return onnx2torch.convert(model).eval().requires_grad_(False)


def _unconvertible(model: onnx.ModelProto) -> Iterator[str]:
    """The operators that onnx2torch lacks, once older revisions stand in for newer ones.

    Those mostly just add types, and the comparison with onnxruntime catches a real difference.
    """
    from onnx2torch.node_converters.registry import add_converter, get_converter

    def converters(operator: str, opset: int) -> Iterator[object]:
        for version in range(opset, 0, -1):
            with suppress(NotImplementedError):
                yield get_converter(operator, version)

    opset = max((item.version for item in model.opset_import if not item.domain), default=0)
    for operator in {node.op_type for node in model.graph.node if not node.domain}:
        if (newest := next(converters(operator, opset), None)) is None:
            yield operator
            continue
        with suppress(ValueError):  # it has its own
            add_converter(operator, onnx.defs.get_schema(operator, opset).since_version)(newest)


def _measured(operation: Opaque) -> Opaque:
    """With its `inner_size`. This also tries the backward pass."""
    sizes: list[int] = []

    def note(_module: object, _inputs: object, output: object) -> None:
        sizes.append(output.numel() if isinstance(output, Tensor) else 0)

    hooks = [part.register_forward_hook(note) for part in operation.module.children()]
    point = torch.zeros(1, sum(port.size for port in operation.ports), requires_grad=True)
    torch.autograd.grad(operation(point).sum(), point)
    for hook in hooks:
        hook.remove()
    return replace(operation, inner_size=sum(sizes) + (0 if operation.is_batched else _CALL_COST))
