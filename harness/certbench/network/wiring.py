"""Which nodes of an ONNX graph a result needs, in which order, and of which element types."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx.shape_inference import InferenceError, infer_node_outputs

from certbench.errors import UnsupportedError

ML_DOMAIN = "ai.onnx.ml"


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    """The standard domain has two names. This gives the empty one."""
    return "" if item.domain == "ai.onnx" else str(item.domain)


def opset_of(model: onnx.ModelProto, domain: str = "") -> int:
    return max((i.version for i in model.opset_import if domain_of(i) == domain), default=0)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its subgraphs read."""
    yield from filter(None, node.input)
    for item in node.attribute:
        if item.type == item.GRAPH:
            yield from (output.name for output in item.g.output)
            for inner in item.g.node:
                yield from names_read(inner)


def needed_nodes(graph: onnx.GraphProto, results: Iterable[str]) -> list[int]:
    """The numbers of the nodes that these results need, each after those that it reads."""
    makers = {name: number for number, node in enumerate(graph.node) for name in node.output}
    sources: dict[int, list[int]] = {}
    pending = [makers[name] for name in results if name in makers]
    while pending:
        if (number := pending.pop()) not in sources:
            sources[number] = [makers[n] for n in names_read(graph.node[number]) if n in makers]
            pending += sources[number]
    if all(source < number for number in sources for source in sources[number]):
        return sorted(sources)
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError:
        raise UnsupportedError("the network's nodes form a cycle") from None


def result_types(node: onnx.NodeProto, opset: int, types: Mapping[str, int]) -> dict[str, int]:
    """The element types of a node's results, given those of its inputs.

    Old and composite operators have no inference of their own, and keep their first input's type.
    """
    known = {name: types.get(name, 0) for name in node.input if name}
    given = {name: onnx.helper.make_tensor_type_proto(kind, None) for name, kind in known.items()}
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, domain_of(node))
        found = infer_node_outputs(schema, node, given)
    except (InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError):
        found = {}
    inferred = {name: kind.tensor_type.elem_type for name, kind in found.items()}
    first = next(iter(known.values()), onnx.TensorProto.FLOAT)
    return {name: inferred.get(name) or first for name in node.output if name}
