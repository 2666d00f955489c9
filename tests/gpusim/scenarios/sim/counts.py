"""The simulator's own counts for this process, in the terms of the tracer's summary."""

import os
from typing import Any

from .arguments import api_of
from .library import LIB, Library


def _if_loaded(path: str) -> Library | None:
    try:
        return Library(path, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def _report(library: Library | None, symbol: str) -> dict[str, Any]:
    return library.report(symbol) if library else {}


def _by_api(library: Library | None) -> dict[str, dict[str, int]]:
    merged: dict[str, dict[str, int]] = {}
    for symbol, figures in _report(library, "gpusimCalls").items():
        known = merged.get(api_of(symbol), {})
        merged[api_of(symbol)] = {name: figure + known.get(name, 0) for name, figure in figures.items()}
    return merged


def read_counts() -> dict[str, Any]:
    driver = _if_loaded("libcuda.so.1")
    model = _if_loaded(str(LIB / "libgpusim-model.so")) or driver
    return {
        "calls": _by_api(driver),
        "runtime_calls": _by_api(_if_loaded("libcudart.so.13")),
        "nccl_calls": _by_api(_if_loaded("libnccl.so.2")),
        "copies": _report(model, "gpusimCopies"),
        "kernels": _report(model, "gpusimKernels"),
    }


def counts_since(before: dict[str, Any]) -> dict[str, Any]:
    """Rows that have not changed are left out."""
    return {
        table: {
            name: _minus(row, before[table].get(name))
            for name, row in rows.items()
            if row != before[table].get(name) and (any(row.values()) if isinstance(row, dict) else row)
        }
        for table, rows in read_counts().items()
    }


def _minus(row: Any, earlier: Any) -> Any:
    if earlier is None:
        return row
    return {name: figure - earlier[name] for name, figure in row.items()} if isinstance(row, dict) else row - earlier
