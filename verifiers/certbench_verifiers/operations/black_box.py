"""A whole network as one operation that onnxruntime computes. It has no gradient and no bounds."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from certbench.sdk import Floats, Indices, InputError, Network, Port, Runtime
from certbench_verifiers.operations.base import Operation

_BATCH = 32  # points in one call, if the network takes several


@dataclass(frozen=True, eq=False)
class BlackBox(Operation):
    """From flat inputs to flat outputs, which are NaN where onnxruntime fails."""

    single: Runtime
    batched: Runtime | None

    def __call__(self, *values: Tensor) -> Tensor:
        points = values[0].detach().reshape(-1, values[0].shape[-1]).double().cpu().numpy()
        ports = self.single.network.inputs
        is_whole = np.repeat([port.is_whole for port in ports], [port.size for port in ports])
        points = np.where(is_whole, points.round(), points)
        parts = [self._run(points[i : i + _BATCH]) for i in range(0, len(points), _BATCH)]
        return torch.from_numpy(np.vstack(parts)).to(values[0]).view(*values[0].shape[:-1], -1)

    def _run(self, points: Floats) -> Floats:
        if self.batched is not None and 2 * len(points) > _BATCH:
            with suppress(InputError):
                return self.run_together(points)
        outputs = np.full((len(points), self.single.network.output_size), np.nan)
        for number, point in enumerate(points):
            with suppress(InputError):
                outputs[number] = self.single(point)
        return outputs

    def run_together(self, points: Floats) -> Floats:
        assert self.batched is not None
        network, filled = self.single.network, np.resize(points, (_BATCH, points.shape[1]))
        inputs = np.split(filled, _ends(network.inputs), 1)
        flat = self.batched(np.concatenate(inputs, None))
        outputs = np.split(flat, _BATCH * _ends(network.outputs))
        return np.hstack([part.reshape(_BATCH, -1) for part in outputs])[: len(points)]


def _ends(ports: tuple[Port, ...]) -> Indices:
    return np.cumsum([port.size for port in ports])[:-1]


def black_box(network: Network, points: Floats) -> BlackBox:
    """It runs in batches if that gives the same results on these points."""
    plain = BlackBox(Runtime(network), None)
    if any(port.shape[:1] != (1,) for port in network.inputs):
        return plain
    with suppress(InputError):
        batched = replace(plain, batched=Runtime(_with_batches(network)))
        points = points[-_BATCH:]
        apart = plain(torch.from_numpy(points)).numpy()
        if not np.ptp(apart, axis=0).any():  # a plateau, as of a forest
            points = points * np.random.default_rng(0).uniform(0, 2, points.shape)
            apart = plain(torch.from_numpy(points)).numpy()
        together = batched.run_together(points)
        # A network that mixes its rows must not pass because the points are all alike.
        spread, size = np.ptp(apart, axis=0), np.abs(apart).max(0)
        if spread.any() and (np.abs(together - apart) <= 0.01 * spread + 1e-6 * size).all():
            return batched
    return plain


def _with_batches(network: Network) -> Network:
    model = copy.deepcopy(network.model)
    del model.graph.value_info[:]
    for value in [*model.graph.input, *model.graph.output]:
        if value.name in {port.name for port in network.inputs + network.outputs}:
            for dimension in value.type.tensor_type.shape.dim[:1]:
                dimension.dim_param = "batch"
    inputs = tuple(replace(port, shape=(_BATCH, *port.shape[1:])) for port in network.inputs)
    outputs = tuple(replace(port, shape=(_BATCH, port.size)) for port in network.outputs)
    return replace(network, model=model, inputs=inputs, outputs=outputs)
