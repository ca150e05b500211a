"""Runs networks in onnxruntime, which has the last word on what they compute."""

from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np
import onnxruntime

from certbench.errors import InputError
from certbench.problem.arrays import Floats
from certbench.problem.network import Network


class Evaluator(Protocol):
    network: Network

    def __call__(self, inputs: Floats) -> Floats: ...


class Runtime:
    """A network in onnxruntime, on flat float64 vectors."""

    def __init__(self, network: Network) -> None:
        options = onnxruntime.SessionOptions()
        # One thread and no rewriting of the graph: results are then the same wherever it runs.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        self.network = network
        try:
            self._session = onnxruntime.InferenceSession(
                network.model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{network.path}: onnxruntime cannot load it: {error}") from error

    def __call__(self, inputs: Floats) -> Floats:
        ports = self.network.inputs
        parts = split_flat(inputs, (port.size for port in ports))
        with np.errstate(over="ignore"):
            feed = {
                port.name: values.reshape(port.shape).astype(port.element_type)
                for port, values in zip(ports, parts, strict=True)
            }
        try:
            outputs = self._session.run(None, feed)
        except Exception as error:
            raise InputError(f"{self.network.path}: onnxruntime cannot run it: {error}") from error
        flat = np.concatenate([np.ravel(output) for output in outputs], dtype=np.float64)
        if flat.size != self.network.output_size:
            raise InputError(
                f"{self.network.path}: it declares {self.network.output_size} outputs, "
                f"but computes {flat.size}"
            )
        return flat


def evaluate(runtimes: Mapping[str, Evaluator], inputs: Floats) -> Floats:
    """The flat outputs of all networks, from the flat inputs of all."""
    parts = split_flat(inputs, (runtime.network.input_size for runtime in runtimes.values()))
    return np.concatenate([run(part) for run, part in zip(runtimes.values(), parts, strict=True)])


def split_flat(values: Floats, sizes: Iterable[int]) -> list[Floats]:
    return np.split(values, np.cumsum(list(sizes))[:-1])
