"""What a rule finds."""

from typing import Literal

import msgspec

Severity = Literal["info", "warning", "critical"]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    severity: Severity
    title: str
    evidence: tuple[str, ...]
    fix: str
    cost_pct: float | None = None  # the share of wall time that it is thought to cost
