"""What a Python stack says that its thread is doing, by the libraries and the functions in it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kubectl_gpudebug.analysis.catalog.stack_signs import ANY_DEPTH, STACK_SIGNS, Meaning
from kubectl_gpudebug.analysis.model.stacks import Site, Stack, is_python

_RUNNING_A_CELL = re.compile(r":(?:\w+\.)?(?:run_cell|run_code|runcode)$", re.MULTILINE)
_PATTERNS = tuple((meaning, depth, re.compile(pattern, re.MULTILINE)) for meaning, depth, pattern in STACK_SIGNS)
# A web server's own frames lie well outside the event loop that it sleeps in.
_ASLEEP_IN_A_SERVER = re.compile(r"\A.*/(?:selectors|asyncio/runners|uvloop/__init__)\.py:(?s:.*)/(?:uvicorn|aiohttp)/")


@lru_cache(maxsize=256)
def meaning_of(stack: Stack) -> Meaning:
    # A profile's paths are relative, and its operators and annotations would push Python's frames out of reach.
    lines = [f"/{frame.file}:{frame.function}" for frame in sorted(stack, key=lambda frame: not is_python(frame))]
    whole = "\n".join(lines)
    for meaning, depth, pattern in _PATTERNS:
        in_a_cell = meaning == "prompt" and depth is ANY_DEPTH and _RUNNING_A_CELL.search(whole)
        if not in_a_cell and pattern.search("\n".join(lines[:depth])):
            return meaning
    return "requests" if _ASLEEP_IN_A_SERVER.match(whole) else "other"


def share_pct(sites: Iterable[Site], *meanings: Meaning) -> float:
    return sum(site.share_pct for site in sites if meaning_of(site.stack) in meanings)
