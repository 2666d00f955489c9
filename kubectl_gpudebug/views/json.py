"""`-o json`: one document."""

import json
from typing import Any, TextIO

import msgspec
from msgspec.structs import asdict

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.model.time_split import TimeSplit


def print_json(result: msgspec.Struct, out: TextIO) -> None:
    # ASCII only, so that a name from the target cannot steer the terminal that shows it.
    out.write(json.dumps(_plain(result), indent=2, ensure_ascii=True) + "\n")
    out.flush()


def summary_document(summary: Summary) -> dict[str, Any]:
    document: dict[str, Any] = _plain(summary)
    return document


def _plain(value: object) -> Any:
    """On the wire a record has a tag and omits its defaults. Here every field is present."""
    if isinstance(value, TimeSplit) and not value.measured:
        # Programs add up an estimate's values, so it keeps to the three that make 100.
        return {name: getattr(value, name) for name in ("gpu_busy_pct", "host_stall_pct", "between_calls_pct")}
    if isinstance(value, msgspec.Struct):
        value = asdict(value)
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items() if not name.startswith("_")}
    return [_plain(each) for each in value] if isinstance(value, tuple | list) else value
