"""docs/tracing.md lists the functions in the table. UPDATE_DOCS=1 rewrites its list."""

import os
from pathlib import Path

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS

PAGE = Path(__file__).parents[2] / "docs/tracing.md"
HEADER = "| Operation | Driver or NCCL | Runtime |\n| --- | --- | --- |\n"


def table():
    def names(operation, *layers):
        return ", ".join(f"`{api.name}`" for api in APIS if api.operation == operation and api.layer in layers)

    operations = dict.fromkeys(api.operation for api in APIS if api.operation != "other")
    return "".join(f"| {each} | {names(each, 'driver', 'nccl')} | {names(each, 'runtime')} |\n" for each in operations)


def test_the_manual_lists_every_traced_function():
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + HEADER + table())

    assert PAGE.read_text().partition(HEADER)[2] == table()
