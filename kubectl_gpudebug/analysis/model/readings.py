"""Readings that may be missing or absurd, as those of a recording or a sick driver are."""

import math
from dataclasses import dataclass


def plausible(reading: float | None, limit: float = 1e18) -> float | None:
    return reading if reading is not None and math.isfinite(reading) and 0 <= reading <= limit else None


@dataclass(slots=True)
class Mean:
    total: float = 0.0
    weight: float = 0.0

    def add(self, reading: float | None, weight: float = 1.0) -> None:
        if reading is not None:
            self.total += reading * weight
            self.weight += weight

    def merge(self, other: "Mean") -> None:
        self.total += other.total
        self.weight += other.weight

    @property
    def value(self) -> float | None:
        return round(self.total / self.weight, 2) if self.weight else None
