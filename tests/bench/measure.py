"""A figure beside its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    what: str
    value: float
    unit: str
    at_most: float | None = None
    basis: str = ""

    @property
    def missed(self):
        return self.at_most is not None and self.value > self.at_most

    def __str__(self):
        verdict = "" if self.at_most is None else "MISSED" if self.missed else "ok"
        target = "" if self.at_most is None else f"<= {self.at_most:g}"
        return f"{self.what:<66} {self.value:>8.2f} {self.unit:<3} {target:<8} {verdict:<6} {self.basis}".rstrip()
