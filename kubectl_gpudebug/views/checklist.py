"""`doctor`'s checklist, as text and as JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

import msgspec
from rich.text import Text

from kubectl_gpudebug.analysis.model.checklist import Check, Checklist
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.page import Section, labelled, print_page

SCHEMA = "gpu-debug/doctor/v1"

_STYLES = {"fail": "bold red", "warn": "yellow", "unknown": "dim", "pass": "green"}
_MARGIN = " " * 23


def print_json(checklist: Checklist, out: TextIO) -> None:
    print(json.dumps({"schema": SCHEMA, **msgspec.to_builtins(checklist)}, indent=2), file=out, flush=True)


def print_text(checklist: Checklist, out: TextIO) -> None:
    def sections(width: int) -> Iterator[Section]:
        first_with = {check.fix: check.id for check in reversed(checklist.checks)}
        yield [line for check in checklist.checks for line in _lines(check, first_with[check.fix], width)]
        counts = Counter[str](check.status for check in checklist.checks)
        tally = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
        yield [Text(f"{tally}. Nothing was changed. Next:"), Text(f"  {printable(checklist.next_command)}", "bold")]

    print_page(sections, out)


def _lines(check: Check, first_with_fix: str, width: int) -> Iterator[Text]:
    fix = check.fix and (check.fix if first_with_fix == check.id else f"As for {first_with_fix}.")
    label = f"{check.status if check.status != 'fail' else 'FAIL':8} {check.id}".ljust(len(_MARGIN))
    for index, text in enumerate(check.detail.split("\n")):
        yield from labelled(_MARGIN if index else label, text, width, _STYLES[check.status])
    for index, text in enumerate(fix.split("\n") if fix else ()):
        if text.startswith("  "):  # unwrapped, so that it can be pasted
            yield Text(_MARGIN + printable(text), "cyan")
        else:
            yield from labelled(_MARGIN if index else "Fix  ".rjust(len(_MARGIN)), text, width, "bold")
