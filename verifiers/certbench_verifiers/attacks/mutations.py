"""The random moves of `evolution`. Points are families × children × inputs, in float64."""

import math

import torch
from torch import Tensor

from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.opaque import input_shape

_MANY_INPUTS = 64  # from here on, the best points are near corners
# The largest block, as a share of many inputs, at the first step and the last. Others are up to so
# many times smaller.
_FIRST_BLOCK, _LAST_BLOCK, _BLOCK_RANGE = 0.05, 0.005, 16
# Of the children, with many inputs and with few: those that go to a face, and those not fine moves.
_TO_FACE_OF_MANY, _TO_FACE, _FAR = 0.9, 0.15, 0.4
_BALL_STEPS, _GUIDED_BALL_STEPS = (0.25, 0.05), (2.0, 0.06)  # the longest and shortest, in radii
_BACK_SHARE = 0.1  # of the children in a ball
_LEAST_GAIN = 0.05  # beside the greatest, for an input to join a guided step
_SHORTEST_STEP = 1e-4  # as a share of the box's width
_MOST_CHANNELS = 4  # an axis that is no longer than this has no neighbourhoods


class Mutations:
    def __init__(self, goal: Goal, boxes: Interval, effort: Effort) -> None:
        self._lower, self._upper = boxes.lower[:, None].double(), boxes.upper[:, None].double()
        self._sphere, self._effort = goal.sphere, effort
        self._is_free = self._lower < self._upper
        self.widths = (self._upper - self._lower).where(self._is_free, 1.0)
        self._free = max(1, int(self._is_free.sum(2).max()))
        self._shape = _image_shape(goal) if 2 * self._free > self.widths.shape[2] else None

    def _uniform(self, *shape: int) -> Tensor:
        return self._effort.uniform(self.widths.new_empty(()).expand(len(self.widths), *shape))

    def _between(self, first: float, last: float, count: int) -> Tensor:
        """One number for each child, uniform in its logarithm."""
        return first * (last / first) ** self._uniform(count, 1)

    def _fine(self, count: int) -> Tensor:
        """Lengths of all scales, of which most are long."""
        return _SHORTEST_STEP ** self._uniform(count, 1).square()

    def _inside(self, points: Tensor) -> Tensor:
        points = points.clamp(self._lower, self._upper)
        return points if self._sphere is None else self._sphere.project(points)

    def anywhere(self) -> Tensor:
        shares = 1.4 * self._uniform(1, self.widths.shape[2]) - 0.2
        return self._inside(self._lower + shares * self.widths)

    def blind(self, parents: Tensor, count: int, progress: float) -> Tensor:
        """Each child moves a block of inputs: to a face of the box, anywhere, or a little way."""
        size, kind = parents.shape[2], self._uniform(count, 1)
        is_many, largest, least = self._free >= _MANY_INPUTS, 1.0, 1 / self._free
        if is_many:
            largest = max(least, _FIRST_BLOCK * (_LAST_BLOCK / _FIRST_BLOCK) ** progress)
            least = max(least, largest / _BLOCK_RANGE)
        share = self._between(largest, least, count)
        if self._shape is None:
            draws = self._uniform(count, size) + ~self._is_free
            block = draws <= share.maximum(draws.amin(2, keepdim=True))
            signs = 2 * self._uniform(count, size) - 1
        else:
            block, signs = self._squares(share)
        if self._sphere is not None:
            length = self._sphere.radius * self._between(*_BALL_STEPS, count)
            step = _unit(block * signs.sign()) * length
            # Drawing back towards the centre frees room in the ball for other inputs.
            back = (self._sphere.centre - parents) * block
            return self._inside(parents + back.where(kind < _BACK_SHARE, step))
        if is_many and self._shape is None:
            signs = self._lower + self._upper - 2 * parents + 1e-6 * self.widths * signs
        face = self._upper.where(signs > 0, self._lower)
        near = parents + signs * self.widths * self._fine(count)
        fresh = self._lower + self.widths * (signs + 1) / 2
        if is_many:
            part_way = parents + signs.sign() * self.widths * self._uniform(count, 1)
            moved = face.where(kind < _TO_FACE_OF_MANY, part_way)
        else:
            moved = face.where(kind < _TO_FACE, fresh.where(kind < _FAR, near))
        return self._inside(moved.where(block, parents))

    def _squares(self, share: Tensor) -> tuple[Tensor, Tensor]:
        """Masks of about this share of an image, and signs that are alike within a channel."""
        assert self._shape is not None
        count, axes = share.shape[1], sum(size > _MOST_CHANNELS for size in self._shape)
        block, channels = torch.ones_like(share, dtype=torch.bool), []
        for size in self._shape:
            inside = block.new_ones(1, 1, size)
            if size > _MOST_CHANNELS:
                side = (size * share ** (1 / axes)).round().clamp(min=1)
                start = (self._uniform(count, 1) * (size - side + 1)).floor()
                places = torch.arange(size, device=share.device)
                inside = (start <= places) & (places < start + side)
            block = (block[..., None] & inside[:, :, None]).flatten(2)
            channels.append(1 if size > _MOST_CHANNELS else size)
        signs = 2 * self._uniform(count, *channels) - 1
        return block, signs.expand(-1, -1, *self._shape).flatten(2)

    def guided(self, parents: Tensor, slopes: Tensor, count: int) -> Tensor:
        """Steps of several lengths down the slopes, which are per width of the box."""
        if self._sphere is not None:
            blocked = torch.where(slopes > 0, parents <= self._lower, parents >= self._upper)
            length = self._sphere.radius * self._between(*_GUIDED_BALL_STEPS, count)
            return self._inside(parents - length * _unit(slopes / self.widths * ~blocked))
        room = (self._lower.where(slopes > 0, self._upper) - parents) / self.widths
        gains = -slopes * room
        if self._free >= _MANY_INPUTS:
            # To their faces go the inputs that promise most.
            cutoff = gains.amax(2, keepdim=True) * self._between(1, _LEAST_GAIN, count)
            return self._inside(parents + room * self.widths * (gains > cutoff))
        return self._inside(parents - _unit(slopes * (gains > 0)) * self.widths * self._fine(count))


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=2, eps=1e-300)


def _image_shape(goal: Goal) -> tuple[int, ...] | None:
    nodes = goal.precise_graph.nodes
    for operation in (node.operation for node in nodes):
        shape = input_shape(operation)
        if math.prod(shape) == nodes[0].size >= _MANY_INPUTS:
            return shape if sum(size > _MOST_CHANNELS for size in shape) > 1 else None
    return None
