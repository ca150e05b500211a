"""Compares a reading of a network with what onnxruntime computes."""

import numpy as np

from certbench.errors import UnsupportedError
from certbench.network.builder import Builder
from certbench.network.graph import Graph
from certbench.network.lowering import append_network, final_softmax
from certbench.network.primitives import Array
from certbench.network.runtime import Runtime
from certbench.problem.network import Network


class Probes:
    """`points` (8 × inputs, float32) of several scales, and what onnxruntime makes of them.

    Make these before lowering, so that a broken file is reported as such.
    """

    def __init__(self, network: Network) -> None:
        runtime, random, size = Runtime(network), np.random.default_rng(0), (2, network.input_size)
        samples = [random.random(size), random.normal(size=size), random.normal(0, 10, size)]
        self.points = np.concatenate([*samples, random.uniform(0, 255, size)]).astype(np.float32)
        self._expected = [runtime(point.astype(np.float64)) for point in self.points]
        self._softmax = final_softmax(network)

    @np.errstate(all="ignore")
    def check(self, precise: Array, rough: Array, share: float = 1e-4) -> None:
        """Raise `UnsupportedError` unless onnxruntime agrees, to this share of its largest output.

        Both are 8 × outputs, before any final softmax: one computed in float64, one in float32.
        """
        if self._softmax is not None:
            precise, rough = (_softmax(self._softmax.op_type, part) for part in (precise, rough))
        compared = 0
        for ours, single, theirs in zip(precise, rough, self._expected, strict=True):
            if ours.shape != theirs.shape:
                raise UnsupportedError("our reading of the network gives another number of outputs")
            if not np.isfinite([single, theirs]).all():
                continue
            compared += 1
            # Our own loss in float32 shows how far rounding can move onnxruntime's result.
            tolerance = share * np.abs(theirs).max() + 16 * np.abs(ours - single).max() + 1e-6
            difference = np.abs(ours - theirs).max()
            if not difference <= tolerance:
                raise UnsupportedError(
                    f"our reading of the network differs from onnxruntime's by {difference:.3g}"
                )
        if not compared:
            raise UnsupportedError("the network overflows on every input that we tried it on")


def _softmax(operator: str, logits: Array) -> Array:
    shifted: Array = logits - logits.max(-1, keepdims=True)
    total: Array = np.exp(shifted).sum(-1, keepdims=True)
    return np.exp(shifted) / total if operator == "Softmax" else shifted - np.log(total)


def graph_of(network: Network, *, order_only: bool = False) -> Graph:
    """The graph from its flat inputs to its flat outputs, once that agrees with onnxruntime.

    Raises `UnsupportedError` if there is none. A final softmax has no graph, so it is left out if
    only the order of the outputs matters. A runtime may then tie outputs whose logits are close.
    """
    probes, builder = Probes(network), Builder(network.input_size)
    graph = builder.finish(append_network(builder, network, builder.input, order_only=order_only))
    with np.errstate(all="ignore"):
        probes.check(graph(probes.points.astype(np.float64)), graph(probes.points))
    return graph
