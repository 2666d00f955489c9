"""`top -o json`. Its fields are a contract, in docs/top.md."""

import msgspec
from msgspec.structs import asdict

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.views.ascii_json import in_ascii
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
    return in_ascii(text) + "\n"
