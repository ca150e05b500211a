"""Orders and trims the nodes of an ONNX graph."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

import onnx


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the names that its subgraphs take from outside."""
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            inner = attribute.g
            own = {value.name for values in (inner.input, inner.initializer) for value in values}
            own.update(name for each in inner.node for name in each.output)
            used = [name for each in inner.node for name in reads(each)]
            used += [output.name for output in inner.output]
            yield from (name for name in used if name not in own)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, unless all are. Raises graphlib's CycleError."""
    maker = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    sources = {
        at: [maker[name] for name in reads(node) if name in maker]
        for at, node in enumerate(graph.node)
    }
    if any(source >= at for at, own in sources.items() for source in own):
        nodes = [graph.node[at] for at in TopologicalSorter(sources).static_order()]
        graph.ClearField("node")
        graph.node.extend(nodes)


def keep_outputs(graph: onnx.GraphProto, outputs: Sequence[onnx.ValueInfoProto]) -> None:
    """Make these the outputs of a sorted graph, and drop the nodes and weights that none needs."""
    graph.ClearField("output")
    graph.output.extend(outputs)
    needed = {output.name for output in outputs}
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[at].output):
            del graph.node[at]
        else:
            needed.update(filter(None, reads(graph.node[at])))
    unread = {tensor.name for tensor in graph.initializer} - needed
    for values in (graph.initializer, graph.input):
        for at in reversed(range(len(values))):
            if values[at].name in unread:
                del values[at]
