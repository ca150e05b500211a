"""DeepG's pixel planes (Balunović et al., 2019): sampled, fitted by LP, then made sound."""

from dataclasses import dataclass

import torch
from torch import Tensor

from certbench.sdk import Deadline
from certbench_verifiers.bounds.regions import Planes
from certbench_verifiers.geometry.arithmetic import SLACK
from certbench_verifiers.geometry.canvas import LOOK_UP_SLACK, Canvas
from certbench_verifiers.geometry.envelope import planes_below
from certbench_verifiers.geometry.lipschitz import Crossings, greatest
from certbench_verifiers.geometry.pixels import PixelEnclosure, half_widths
from certbench_verifiers.numerics.batches import BatchSizes
from certbench_verifiers.numerics.interval import Interval


@dataclass(frozen=True, eq=False)
class Fitting:
    canvas: Canvas
    points: Tensor  # samples × parameters, in [−1, 1]
    tolerance: float
    deadline: Deadline

    def __call__(self, boxes: Interval) -> Planes:
        canvas = self.canvas
        enclosure = PixelEnclosure(canvas, boxes)
        rough = enclosure.planes()
        lower, upper = (end.flatten() for end in enclosure.unshaded)
        pixels, area = rough.middle.shape[2], len(canvas.x)

        # A pixel that sweeps one value only depends on nothing else, so one stands for all such.
        # The levels are within 2.5 slacks of the values.
        is_level = upper - lower <= 3 * LOOK_UP_SLACK
        levels = ((lower + upper) / (2 * LOOK_UP_SLACK)).round().long()
        numbers = torch.arange(len(lower), device=lower.device)
        keys = torch.where(is_level, -1 - levels - numbers // pixels * 2**31, numbers)
        keys, owners = keys.unique(return_inverse=True)
        chosen = torch.empty_like(keys).scatter_(0, owners, numbers)
        box, pixel = chosen // pixels, chosen % pixels
        level = (levels.double() * LOOK_UP_SLACK).where(is_level, torch.nan)[chosen]

        centre, width = boxes.centre[box].T, half_widths(boxes)[box].T
        where = pixel // area, canvas.x[pixel % area], canvas.y[pixel % area]
        below, above = self._fit(boxes, box, *where)
        twice = (torch.cat([part, part], -1) for part in (centre, width, *where, level))
        sign = torch.cat([torch.ones_like(level), -torch.ones_like(level)])
        planes = torch.cat([below, above]).T.contiguous()
        shift = greatest(canvas, Crossings(planes, sign, *twice), self.tolerance, self.deadline)
        planes[0] -= sign * shift
        below, above = (
            part[:, owners].unflatten(1, (-1, pixels)).transpose(0, 1)
            for part in planes.chunk(2, 1)
        )
        spread = (above - below) / 2
        spread[:, 0] += SLACK * (1 + below.abs() + above.abs()).sum(1)
        return Planes(rough.hull, ((below + above) / 2).contiguous(), spread.contiguous())

    def _fit(
        self, boxes: Interval, box: Tensor, channel: Tensor, x: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Planes below and above the samples, pixels × (1 + k). Float32 is enough for a guess."""
        points = self.points
        sampled = (boxes.centre[:, None] + half_widths(boxes)[:, None] * points).float()
        chunk = BatchSizes(x.device).fitted_pixels(len(points))
        below, above = [], []
        for part in torch.arange(len(box), device=box.device).split(chunk):
            parameters = list(sampled.permute(2, 0, 1)[:, box[part]])
            where = channel[part, None], x[part, None].float(), y[part, None].float()
            values = self.canvas.render(*where, parameters).expand(-1, len(points))
            low, negated_high = planes_below(points, torch.cat([values, -values])).chunk(2)
            below.append(low)
            above.append(-negated_high)
        return torch.cat(below), torch.cat(above)
