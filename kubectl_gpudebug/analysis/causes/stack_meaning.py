"""What a Python stack says that its thread is doing, by the libraries and the functions in it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from kubectl_gpudebug.analysis.model.stacks import Site, Stack

Meaning = Literal["compile", "collective", "sync", "checkpoint", "input", "prompt", "requests", "lock", "other"]

_INNERMOST, _NEAR, _ANY = 1, 6, None
_RUNNING_A_CELL = re.compile(r":(?:\w+\.)?(?:run_cell|run_code|runcode)$", re.MULTILINE)
# The meaning, how far from the innermost frame to look, and a pattern for "file:function". The first match wins.
_SIGNS: tuple[tuple[Meaning, int | None, str], ...] = (
    ("prompt", _NEAR, r"/(?:i?pdb|bdb)\.py:"),
    ("collective", _NEAR, r"/torch/distributed/(?:distributed_c10d|_functional_collectives)\.py:|/horovod/"),
    ("sync", _INNERMOST, r"[:.](?:synchronize|query|block_until_ready)$"),
    (
        "compile",
        _NEAR * 3,
        r"/torch/_inductor/(?:compile_fx|async_compile|scheduler|graph|lowering)\.py:|/torch/_dynamo/convert_frame\.py:"
        r"|/triton/compiler/|/torch/utils/cpp_extension\.py:|/jax/_src/compiler\.py:|/flashinfer/jit/",
    ),
    (
        "checkpoint",
        _ANY,
        r"/torch/serialization\.py:_?(?:legacy_)?save|/distributed/checkpoint/state_dict_saver\.py:|/orbax/"
        r"|[:.]_?save_(?:checkpoint|pretrained|model|file|state)$",
    ),
    (
        "input",
        _ANY,
        r"/torch/utils/data/|/(?:webdataset|datasets|fsspec|botocore|urllib3|nvidia/dali)/|/http/client\.py:"
        r"|[:.](?:__getitem__|(?:get|next|load|read|fetch)_batch)$",
    ),
    ("prompt", _ANY, r"/ipykernel/|/IPython/terminal/|/_pyrepl/|/code\.py:(?:\w+\.)?interact$"),
    (
        "requests",
        _NEAR,
        r"[:.](?:serve_forever|accept|wait_for_termination)$|/(?:uvicorn|gunicorn|hypercorn|tornado|waitress)/"
        r"|/aiohttp/web\.py:|/vllm/.*[:.](?:_process_input_queue|worker_busy_loop|acquire_read|run_engine_loop)$"
        r"|/sglang/.*[:.](?:recv_requests|event_loop_\w+|check_memory|maybe_sleep\w*)$",
    ),
    ("lock", _INNERMOST, r"/(?:threading|queue|multiprocessing/\w+|concurrent/futures/_base)\.py:|[:.]acquire$"),
)
_PATTERNS = tuple((meaning, depth, re.compile(pattern, re.MULTILINE)) for meaning, depth, pattern in _SIGNS)
# A web server's own frames lie well outside the event loop that it sleeps in.
_ASLEEP_IN_A_SERVER = re.compile(r"\A.*/(?:selectors|asyncio/runners|uvloop/__init__)\.py:(?s:.*)/(?:uvicorn|aiohttp)/")


@lru_cache(maxsize=256)
def meaning_of(stack: Stack) -> Meaning:
    lines = [f"{frame.file}:{frame.function}" for frame in stack]
    whole = "\n".join(lines)
    for meaning, depth, pattern in _PATTERNS:
        in_a_cell = meaning == "prompt" and depth is _ANY and _RUNNING_A_CELL.search(whole)
        if not in_a_cell and pattern.search("\n".join(lines[:depth])):
            return meaning
    return "requests" if _ASLEEP_IN_A_SERVER.match(whole) else "other"


def share_pct(sites: Iterable[Site], *meanings: Meaning) -> float:
    return sum(site.share_pct for site in sites if meaning_of(site.stack) in meanings)
