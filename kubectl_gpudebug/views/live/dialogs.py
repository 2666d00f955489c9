"""What opens over the live view."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from kubectl_gpudebug.analysis.model.summary import KernelSummary
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable

KEYS = (
    ("f", "show all findings, with their evidence and fixes"),
    ("space", "pause the view; the trace goes on"),
    ("s", "sort by count, rate, host time or name"),
    ("/", "filter by call, kernel, direction, error or PID"),
    ("p", "split the tables by process, or merge them"),
    ("1 to 8", "enlarge GPUs, calls, kernels, copies, errors,"),
    ("", "processes, blind spots or the trace"),
    ("up, down", "choose a kernel, or scroll an enlarged panel"),
    ("enter", "show the chosen kernel's full name"),
    ("esc", "leave an enlarged panel, or clear the filter"),
    ("q, ctrl+c", "detach and quit; again to leave without waiting"),
)
_NOTES = (
    "The verdict is for the last minute at most, and rates for the last two seconds traced; "
    "counts and percentiles for the whole trace. "
    "Host time is how long the caller waited, not how long the GPU ran. n/a means that it cannot be seen."
)


class Notice(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter,q,question_mark", "dismiss")]
    DEFAULT_CSS = """
    Notice { align: center middle; }
    Notice > VerticalScroll {
        width: 90%; max-width: 110; height: auto; max-height: 90%;
        padding: 0 2; border: round $primary; background: $surface;
    }
    """

    def __init__(self, title: str, body: Text) -> None:
        super().__init__()
        self._heading = title
        self._body = body

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title = self._heading
            box.border_subtitle = "esc closes"
            yield Static(self._body)


class FilterPrompt(ModalScreen[str]):
    """`Input.Changed` goes on to the app, which filters as the user types."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss('')")]
    DEFAULT_CSS = """
    FilterPrompt { background: transparent; }
    FilterPrompt > Input { dock: bottom; padding: 0 1; }
    """

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield Input(self._text, placeholder="filter: enter keeps it, esc clears it", compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


def help_notice() -> Notice:
    return keys_notice(KEYS, _NOTES)


def keys_notice(keys: Sequence[tuple[str, str]], notes: str) -> Notice:
    body = Text()
    for key, meaning in keys:
        body += Text.assemble((f"{key:11}", "bold cyan"), meaning, "\n")
    return Notice("Keys", body + Text(f"\n{notes}", "dim"))


def kernel_notice(kernel: KernelSummary) -> Notice:
    notes = [units.counted(kernel.count, "launch", "launches")]
    if kernel.captured:
        notes.append(f"{kernel.captured:,} more captured into graphs")
    if not kernel.named:
        notes.append("its name could not be read")
    return Notice("Kernel", Text.assemble(printable(kernel.name), "\n\n", (", ".join(notes), "dim")))
