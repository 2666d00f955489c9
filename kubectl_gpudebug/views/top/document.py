"""`top -o json`. Its fields are a contract, in docs/top.md."""

import json
import re

import msgspec
from msgspec.structs import asdict

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.views.top.fields import NODES, PENDING, PODS

SCHEMA = "gpu-debug/top/v1"


def document_text(fleet: Fleet, sort: str) -> str:
    tables = {
        "pods": PODS.sorted(fleet.pods, sort),
        "pending": PENDING.sorted(fleet.pending, sort),
        "nodes": NODES.sorted(fleet.nodes, sort),
    }
    # The standard library indents in Python, which takes seconds for a large cluster.
    text = msgspec.json.format(msgspec.json.encode({"schema": SCHEMA, **asdict(fleet), **tables})).decode()
    # ASCII only, so that a name cannot steer the terminal that shows it.
    if not text.isascii() or "\x7f" in text:
        text = re.sub(r"[^\n -~]+", lambda match: json.dumps(match[0])[1:-1], text)
    return text + "\n"
