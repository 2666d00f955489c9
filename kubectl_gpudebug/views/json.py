"""`-o json`: one summary."""

import json
from typing import Any, TextIO

import msgspec
from msgspec.structs import asdict

from kubectl_gpudebug.analysis.summary import Summary


def print_json(summary: Summary, out: TextIO) -> None:
    # ASCII only, so that a name from the target cannot steer the terminal that shows it.
    out.write(json.dumps(summary_document(summary), indent=2, ensure_ascii=True) + "\n")
    out.flush()


def summary_document(summary: Summary) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(summary)
    # On the wire a record has a tag and omits its defaults. Here every field is present.
    return document | {"target": asdict(summary.target), "end": asdict(summary.end) if summary.end else None}
