"""A share of some instances, with its counts and its confidence interval."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from certbench.text import percent

LEGEND = "A rate is followed by its counts and its 95% Wilson confidence interval."
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Rate:
    count: int
    total: int

    @property
    def share(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, at 95%: the shares p with (count − total·p)² ≤ z²·total·p·(1 − p)."""
        count, total = self.count, self.total
        if not total:
            return None
        centre, scale = count + _Z**2 / 2, total + _Z**2
        reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
        return (
            (centre - reach) / scale if count else 0.0,
            (centre + reach) / scale if count < total else 1.0,
        )

    def __str__(self) -> str:
        if self.interval is None:
            return "-"
        low, high = (percent(end).removesuffix("%") for end in self.interval)
        return f"{percent(self.share)} ({self.count}/{self.total}) [{low}, {high}]"

    def fields(self, name: str) -> dict[str, object]:
        low, high = self.interval or (None, None)
        return {
            name: self.share,
            f"{name}_count": self.count,
            f"{name}_total": self.total,
            f"{name}_low": low,
            f"{name}_high": high,
        }
