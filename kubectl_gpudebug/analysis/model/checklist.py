"""What `doctor` found."""

from typing import Literal

import msgspec

Status = Literal["pass", "unknown", "warn", "fail"]


class Check(msgspec.Struct, frozen=True):
    id: str
    status: Status
    detail: str
    fix: str = ""  # a line that is indented is a command


class Checklist(msgspec.Struct, frozen=True):
    ok: bool  # whether no check failed
    context: str | None
    namespace: str | None
    pod: str | None
    checks: tuple[Check, ...]
    next_command: str
