"""What all records have in common.

Recordings store records by field name, so a field or a tag is never renamed, and a new field has a default.
Every `*_ns` instant is on the traced machine's CLOCK_MONOTONIC. `None` means "could not be seen", never zero.
"""

import re
from collections.abc import Iterable
from typing import ClassVar, TypeVar

import msgspec


def _tag(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value inside a record."""


class Record(Part, frozen=True, tag_field="type", tag=_tag):
    """A message that travels in a frame of its own. Any subclass in this package is framed and recorded."""

    may_hold_secrets: ClassVar[bool] = False  # its text is masked before it is recorded


class Fact(Record, frozen=True):
    """A record that is sent once, and holds until a later one of its type and `key` replaces it."""

    def key(self) -> tuple[int | None, object]:
        """The process that it is about, if any, and what tells it from others of its type."""
        return None, None


_Fact = TypeVar("_Fact", bound=Fact)


def latest(facts: Iterable[Fact], kind: type[_Fact]) -> _Fact | None:
    return next((fact for fact in facts if isinstance(fact, kind)), None)
