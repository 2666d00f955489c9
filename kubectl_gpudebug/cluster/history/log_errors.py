"""Picks the GPU errors out of a container's log. Recordings hold what it keeps, so it keeps nothing else."""

import re
from collections.abc import Callable, Iterable

from kubectl_gpudebug.analysis.catalog.log_signatures import LOG_SIGNATURES
from kubectl_gpudebug.records.pod import LogError, LogErrorKind

MAX_ERRORS = 12
MAX_TEXT = 300

_MATCHERS = [(signature, re.compile(signature.pattern)) for signature in LOG_SIGNATURES]
_CLUES = tuple({signature.clue for signature in LOG_SIGNATURES})
_NUMBERS = re.compile(r"\d+")


def find_errors(lines: Iterable[str], age_of: Callable[[str], float | None], *, previous: bool) -> list[LogError]:
    """Each line starts with its timestamp. The first errors are kept as the likely cause, and the latest as the end."""
    found: dict[str, LogError] = {}
    for line in lines:
        stamp, _, message = line.partition(" ")
        if (error := _error_in(message)) is None:
            continue
        kind, text = error
        key = text if kind == "xid" else _NUMBERS.sub("0", text)
        if key not in found and len(found) >= MAX_ERRORS:
            del found[list(found)[MAX_ERRORS // 2]]
        count = found[key].count + 1 if key in found else 1
        found[key] = LogError(kind, text, count, age_of(stamp), previous)
    return list(found.values())


def _error_in(message: str) -> tuple[LogErrorKind, str] | None:
    if not any(clue in message for clue in _CLUES):  # many times faster than the patterns
        return None
    matches = [(each.kind, match.start()) for each, matcher in _MATCHERS if (match := matcher.search(message))]
    if not matches:
        return None
    kind, start = min(match for match in matches if match[0] == matches[0][0])
    # A progress bar follows a carriage return, and a JSON logger puts its other fields after a quote.
    return kind, re.split(r'\r|\\n|", ?"', message[start : start + MAX_TEXT])[0].strip()
