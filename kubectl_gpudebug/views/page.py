"""Sections of text, printed at the width of the terminal."""

from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

from kubectl_gpudebug.text.safe import printable

_WIDTH = 120
_MEASURER = Console()  # wrapping asks for one; nothing is printed on it

Section = Sequence[Text]


def print_page(sections: Callable[[int], Iterable[Section]], out: TextIO) -> None:
    """`sections` is given the width. Empty ones are left out, and a blank line parts the others."""
    console = Console(file=out)
    width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    lines = [line for section in sections(width) if section for line in (Text(), *section)][1:]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)
    out.flush()


def titled(title: str, lines: Iterable[Text], note: str = "") -> list[Text]:
    """Nothing, if there are no lines."""
    body = list(lines)
    return [Text.assemble((title, "bold cyan"), (f"  {note}", "dim")), *body] if body else []


def labelled(label: str, text: str, width: int, label_style: str = "dim", style: str = "") -> list[Text]:
    """`text`, made printable and wrapped so that it hangs beside its label."""
    pieces = Text(printable(text)).wrap(_MEASURER, max(10, width - len(label)))
    return [
        Text.assemble((" " * len(label) if index else label, label_style), (piece.plain.rstrip(), style))
        for index, piece in enumerate(pieces)
    ]


def entry(label: str, text: str, width: int, style: str = "") -> list[Text]:
    return labelled(f"  {label:8} ", text, width, style=style)


def bullets(texts: Iterable[str], width: int) -> list[Text]:
    return [line for text in texts for line in labelled("  - ", text, width)]
