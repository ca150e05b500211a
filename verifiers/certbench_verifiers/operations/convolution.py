"""Two-dimensional convolution, by kernels that are plain sums of products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from certbench_verifiers.operations.base import Affine
from certbench_verifiers.operations.kernels import suits_onednn

Pair = tuple[int, int]
_FEW_CHANNELS = 4  # up to here, a matrix product is quicker than a transposed convolution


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
    def fan(self) -> Pair:
        outputs, inputs, height, width = self.weight.shape
        # Along an axis, the cells of the kernel that can meet one input lie a period apart.
        periods = [s // math.gcd(s, d) for s, d in zip(self.stride, self.dilation, strict=True)]
        cells = math.ceil(height / periods[0]) * math.ceil(width / periods[1])
        return inputs * height * width, outputs // self.groups * cells

    @property
    def window(self) -> tuple[tuple[int, ...], Pair, Pair, Pair]:
        return tuple(self.weight.shape[2:]), self.dilation, self.padding, self.stride

    def _as_matrices(self, weight: Tensor) -> Tensor:
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        weight = self.weight.abs() if absolute else self.weight
        images = values[0].reshape(-1, *self.input_shape)
        # cuDNN may choose Winograd or FFT, whose errors are not bounded by |W|·|x|.
        if suits_onednn(images):
            result = functional.conv2d(
                images, weight, None, self.stride, self.padding, self.dilation, self.groups
            )
        else:
            # `unfold` loops over a batch but not over channels, so the batch goes in as those.
            windows = functional.unfold(images.flatten(0, 1)[None], *self.window)
            matrices = self._as_matrices(weight)
            result = matrices @ windows.view(-1, self.groups, matrices.shape[2], windows.shape[2])
        return result.reshape(*values[0].shape[:-1], -1)

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        images = coefficients.reshape(-1, *self.output_shape)
        kernel, is_plain = self.weight.shape[1:], self.groups == 1 and self.padding == (0, 0)
        if is_plain and self.input_shape == kernel:  # a single window, as in a patch
            result = images.flatten(1) @ self.weight.flatten(1)
        # oneDNN is slow with few channels, or with a kernel of one cell, as in a shortcut.
        elif suits_onednn(images) and kernel[0] > _FEW_CHANNELS and kernel[1:] != (1, 1):
            spare = [
                (size + 2 * padding - dilation * (cells - 1) - 1) % stride
                for size, cells, dilation, padding, stride in zip(
                    self.input_shape[1:], *self.window, strict=True
                )
            ]
            result = functional.conv_transpose2d(
                images,
                self.weight,
                None,
                self.stride,
                self.padding,
                spare,
                self.groups,
                self.dilation,
            )
        else:
            matrices = self._as_matrices(self.weight)
            windows = matrices.mT.contiguous() @ images.reshape(
                len(images), *matrices.shape[:2], -1
            )
            windows = windows.reshape(1, -1, windows.shape[-1])
            result = functional.fold(windows, self.input_shape[1:], *self.window)
        return (result.reshape(*coefficients.shape[:-1], -1),)
