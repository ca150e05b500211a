"""An image as a function of the plane, with bounds on it and on its gradient over rectangles."""

from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from certbench.sdk import Geometric, Renderer
from certbench_verifiers.geometry.arithmetic import SLACK, Linear, Span

# Covers the rounding of a look-up. Its position errs by a few roundings of the table's size, which
# is far below this for any image, and neighbouring entries differ by at most 2.
LOOK_UP_SLACK = 1e-9

Limits = tuple[Tensor, Tensor]


class Canvas:
    """Coordinates are float64, from the image's centre. Pixels are numbered channel by channel."""

    def __init__(self, question: Geometric, device: str | torch.device) -> None:
        self.question = question
        image = torch.tensor(question.sample.values, dtype=torch.float64, device=device)
        self.channels, self.height, self.width = image.shape
        rows, columns = (torch.arange(n).to(image) - (n - 1) / 2 for n in image.shape[1:])
        self.y, self.x = (part.flatten() for part in torch.meshgrid(rows, columns, indexing="ij"))
        self.every_channel = torch.arange(self.channels, device=device)[:, None]
        # A frame of three leaves a flat cell all round, which stands for everything further out.
        framed = functional.pad(image, [3] * 4, value=question.fill)
        self._values = framed.flatten(0, 1)
        self._across = (framed.roll(-1, 2) - framed).flatten(0, 1)
        self._down = (framed.roll(-1, 1) - framed).flatten(0, 1)
        self.darkest, self.brightest = float(framed.min()), float(framed.max())

    def _on_grid(self, x: Tensor, y: Tensor) -> Limits:
        return x + (self.width - 1) / 2, y + (self.height - 1) / 2

    def _look_up(self, table: Tensor, channel: Tensor, column: Tensor, row: Tensor) -> Tensor:
        """Bilinear. The channels lie one below the other in the table."""
        column = column.clamp(-2, self.width + 1).add_(3)
        row = row.clamp(-2, self.height + 1) + (3 + channel * (self.height + 6))
        column.mul_(2 / (table.shape[1] - 1)).sub_(1)
        row.mul_(2 / (table.shape[0] - 1)).sub_(1)
        grid = torch.stack(torch.broadcast_tensors(column, row), -1)
        found = functional.grid_sample(
            table.to(grid.dtype)[None, None], grid.view(1, 1, -1, 2), align_corners=True
        )
        return found.view(grid.shape[:-1])

    def value(self, channel: Tensor, x: Tensor, y: Tensor) -> Tensor:
        column, row = self._on_grid(x, y)
        smooth = self._look_up(self._values, channel, column, row)
        if self.question.interpolation == "bilinear":
            return smooth
        # The steps have no gradient, so an attack is given that of the bilinear image.
        steps = self._look_up(self._values, channel, (column + 0.5).floor(), (row + 0.5).floor())
        return smooth + (steps - smooth).detach()

    def render(
        self,
        channel: Tensor,
        x: Tensor,
        y: Tensor,
        parameters: Sequence[Tensor],
        noise: Tensor | None = None,
    ) -> Tensor:
        """Transformed pixels, with gradients. All the tensors broadcast together."""
        interpolate = partial(self.value, channel)
        return Renderer(self.question, torch, x, y, parameters, interpolate, noise).render()

    def enclose(self, x: Linear, y: Linear) -> tuple[Linear, Limits]:
        """All channels at positions shaped boxes × 1 × pixels: a linear bound, and limits."""
        x, y = x + (self.width - 1) / 2, y + (self.height - 1) / 2
        is_nearest = self.question.interpolation == "nearest"
        columns, rows = (
            _breakpoints(*axis.limits(), size, is_nearest)
            for axis, size in [(x, self.width), (y, self.height)]
        )

        def line(row: Tensor) -> Tensor:
            return self._look_up(self._values, self.every_channel, columns, row)

        # Any slopes are sound. These are the mean differences from side to side.
        top, bottom = line(rows[0]), line(rows[-1])
        across = (top[-1] - top[0] + bottom[-1] - bottom[0]) / (2 * (columns[-1] - columns[0]))
        down = (bottom[0] - top[0] + bottom[-1] - top[-1]) / (2 * (rows[-1] - rows[0]))
        across, down = (s.nan_to_num().clamp(-1, 1) * (not is_nearest) for s in (across, down))

        # In each cell the image less a plane is bilinear, so its extremes are at the breakpoints.
        tilt = across * (columns - x.centre)
        lows, highs, rest_lows, rest_highs = [], [], [], []
        for number, row in enumerate(rows):
            values = top if number == 0 else bottom if number == len(rows) - 1 else line(row)
            rest, shift = values - tilt, down * (row - y.centre)
            lows.append(values.amin(0))
            highs.append(values.amax(0))
            rest_lows.append(rest.amin(0) - shift)
            rest_highs.append(rest.amax(0) - shift)
        lower, low = (reduce(torch.minimum, parts) for parts in (lows, rest_lows))
        upper, high = (reduce(torch.maximum, parts) for parts in (highs, rest_highs))
        slack = LOOK_UP_SLACK + SLACK * (x.magnitude + y.magnitude)
        middle, remainder = (low + high) / 2, slack + (high - low) / 2
        linear = x.along(middle, across, remainder) + y.along(torch.zeros_like(middle), down, 0.0)
        # A position that overflowed could be anywhere.
        lost = ~slack.isfinite()
        lower = (lower - LOOK_UP_SLACK).masked_fill(lost, 0).clamp(min=self.darkest)
        upper = (upper + LOOK_UP_SLACK).masked_fill(lost, 1).clamp(max=self.brightest)
        return linear, (lower, upper)

    def gradient(self, channel: Tensor, x: Span, y: Span) -> tuple[Span, Span]:
        """Intervals of the bilinear image's derivatives over every cell that a rectangle touches.

        A cell that is entered by less than `LOOK_UP_SLACK` does not count, so that a rectangle
        which ends on a line of the grid keeps its cell. Continuing that cell's formula so far
        changes the value by at most eight times that slack, which the caller has to allow for.
        """
        column, row = self._on_grid(x.middle, y.middle)
        across = self._derivative(self._across, channel, (column, x.radius), (row, y.radius), False)
        return across, self._derivative(
            self._down, channel, (row, y.radius), (column, x.radius), True
        )

    def _derivative(
        self, table: Tensor, channel: Tensor, along: Limits, beside: Limits, swapped: bool
    ) -> Span:
        # It is constant along its own axis within a cell, and piecewise linear along the other.
        first = (along[0] - along[1] + LOOK_UP_SLACK / 2).floor()
        last = (along[0] + along[1] - LOOK_UP_SLACK / 2).floor()
        start, end = beside[0] - beside[1], beside[0] + beside[1]
        bend = (start.floor() + 1).minimum(end)
        cells, places = torch.stack([first, last])[:, None], torch.stack([start, bend, end])
        found = self._look_up(table, channel, *((places, cells) if swapped else (cells, places)))
        lower, upper = found.flatten(0, 1).amin(0), found.flatten(0, 1).amax(0)
        # Over more than two cells each way, fall back on what holds everywhere.
        is_small = (
            (last - first <= 1) & (end - bend <= 1) & (along[0].abs() + beside[0].abs() < 1e4)
        )
        radius = ((upper - lower) / 2).where(is_small, 1.0) + 4 * LOOK_UP_SLACK
        return Span(((lower + upper) / 2).where(is_small, 0.0), radius)


def _breakpoints(lower: Tensor, upper: Tensor, size: int, is_nearest: bool) -> Tensor:
    """Along one axis: both ends, and the lines of the grid between them, repeated to one count."""
    if is_nearest:
        lower, upper = (
            (lower + (0.5 - LOOK_UP_SLACK)).floor(),
            (upper + (0.5 + LOOK_UP_SLACK)).floor(),
        )
    lower, upper = lower.nan_to_num(0.0), upper.nan_to_num(0.0)
    # The image is flat beyond the lines −1 and `size`.
    first, last = (lower.floor() + 1).clamp(-1, size + 1), (upper.ceil() - 1).clamp(-2, size)
    count = max(0, int((last - first).max()) + 1)
    return torch.stack(
        [lower, *((first + step).clamp(lower, upper) for step in range(count)), upper]
    )
