"""Refuses YAML that would take far more time or memory to load than its size suggests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kubectl_gpudebug.errors import GpuDebugError

_MAX_DEPTH = 64
_MAX_CHARACTERS = 64 << 20
_NEXT_STEP = "No ordinary file is like this. Check where it came from, and remove that part or write it out plainly."


@dataclass
class _Size:
    """Of a value, with its aliases expanded."""

    values: int = 0
    characters: int = 0
    depth: int = 0

    def add(self, member: "_Size") -> None:
        self.values += member.values
        self.characters += member.characters
        self.depth = max(self.depth, member.depth)


def check_limits(path: Path, text: str | bytes, loader: Any, max_values: int) -> None:
    """Reads only the parser's events, so nothing recurses or expands. Raises the parser's errors too."""
    total = _Size()
    anchors: dict[str | None, _Size | None] = {}  # None until the value ends
    inside: list[tuple[str | None, _Size]] = [(None, _Size())]
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = None
            inside.append((event.anchor, _Size(1)))
            size = _Size(1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size = inside.pop()
            size.depth += 1
            anchors[anchor] = size
            inside[-1][1].add(size)
            continue
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = _Size(1, len(event.value))
            inside[-1][1].add(size)
        elif isinstance(event, yaml.AliasEvent):
            if (named := anchors.get(event.anchor, _Size())) is None:  # the loader reports one that is unknown
                raise _refusal(path, event, "an alias is inside the value that it names")
            size = named
            inside[-1][1].add(size)
        else:
            continue
        total.add(size)
        if len(inside) + size.depth > _MAX_DEPTH + 1:
            raise _refusal(path, event, f"it is nested more than {_MAX_DEPTH} deep")
        if total.values > max_values or total.characters > _MAX_CHARACTERS:
            limit = f"{max_values:,} values" if total.values > max_values else f"{_MAX_CHARACTERS >> 20} MiB"
            how = "its aliases expand to" if isinstance(event, yaml.AliasEvent) else "it holds"
            raise _refusal(path, event, f"{how} more than {limit}")


def _refusal(path: Path, event: yaml.Event, cause: str) -> GpuDebugError:
    line = f", line {event.start_mark.line + 1}" if event.start_mark else ""
    return GpuDebugError(f"{path}{line}: {cause}", _NEXT_STEP)
