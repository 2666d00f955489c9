"""What all records have in common.

Recordings store records by field name, so a field or a tag is never renamed, and a new field has a default.
Every `*_ns` instant is on the traced machine's CLOCK_MONOTONIC. `None` means "could not be seen", never zero.
"""

import re

import msgspec


def _tag(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value inside a record."""


class Record(Part, frozen=True, tag_field="type", tag=_tag):
    """A message that travels in a frame of its own."""
