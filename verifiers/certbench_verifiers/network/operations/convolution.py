"""Two-dimensional convolution, by kernels that are plain sums of products."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional, grad

from certbench_verifiers.network.operations.base import Affine

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    weight: Tensor  # output channels × input channels per group × height × width
    input_shape: tuple[int, int, int]
    output_shape: tuple[int, int, int]
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    @property
    def fan(self) -> int:
        outputs, inputs, height, width = self.weight.shape
        return max(inputs, outputs // self.groups) * height * width

    @property
    def _library_is_direct(self) -> bool:
        # cuDNN and Arm's kernels may choose Winograd or FFT, whose errors are not bounded by
        # |W|·|x|. There, and in float64, the image's windows are multiplied as a matrix.
        is_single = self.weight.dtype == torch.float32
        return is_single and self.weight.is_cpu and platform.machine() == "x86_64"

    @property
    def _window(self) -> tuple[tuple[int, ...], Pair, Pair, Pair]:
        return tuple(self.weight.shape[2:]), self.dilation, self.padding, self.stride

    def _as_matrices(self, weight: Tensor) -> Tensor:
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        weight = self.weight.abs() if absolute else self.weight
        images = values[0].reshape(-1, *self.input_shape)
        if self._library_is_direct:
            result = functional.conv2d(
                images, weight, None, self.stride, self.padding, self.dilation, self.groups
            )
        else:
            # `unfold` loops over a batch but not over channels, so the batch goes in as those.
            windows = functional.unfold(images.flatten(0, 1)[None], *self._window)
            matrices = self._as_matrices(weight)
            result = matrices @ windows.view(-1, self.groups, matrices.shape[2], windows.shape[2])
        return result.reshape(*values[0].shape[:-1], -1)

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        images = coefficients.reshape(-1, *self.output_shape)
        if self._library_is_direct:
            result = grad.conv2d_input(
                (len(images), *self.input_shape),
                self.weight,
                images,
                self.stride,
                self.padding,
                self.dilation,
                self.groups,
            )
        else:
            matrices = self._as_matrices(self.weight)
            windows = matrices.mT @ images.reshape(len(images), *matrices.shape[:2], -1)
            windows = windows.reshape(1, -1, windows.shape[-1])
            result = functional.fold(windows, self.input_shape[1:], *self._window)
        return (result.reshape(*coefficients.shape[:-1], -1),)

    def scaled(self, factor: Tensor) -> Self | None:
        by_channel = factor.view(len(self.weight), -1)
        if not bool((by_channel == by_channel[:, :1]).all()):
            return None
        return replace(self, weight=self.weight * by_channel[:, 0, None, None, None])
