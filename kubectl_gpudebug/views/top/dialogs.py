"""What opens over `top`."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from kubectl_gpudebug.analysis.fleet.snapshot import GpuPod, Note
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.live.dialogs import Notice, keys_notice
from kubectl_gpudebug.views.top import cells

KEYS = (
    ("up, down", "choose a row; also page up, page down, home and end"),
    ("enter", "attach, after asking; on a node, list its pods"),
    ("d", "show the pod's GPUs, processes, findings and sources"),
    ("1, 2, 3", "list pods, nodes or Pending pods"),
    ("s, S, r", "sort by the next column or the one before; reverse"),
    ("/", "filter by name, node, model, status or finding"),
    ("n", "show what is missing, and how to get it"),
    ("esc", "leave the details, or clear the filter"),
    ("q, ctrl+c", "quit"),
)
_IN_THE_POD = (
    "This adds a privileged ephemeral container to the pod, or reuses one of ours, and puts probes on its CUDA calls. "
    "The pod is not restarted. The container uses about 100 MiB of the pod's memory.\n\n"
    "It exits by itself, but its entry stays in the pod's spec until the pod is deleted."
)
_FROM_THE_NODE = (
    "This starts a privileged pod on the same node, which puts probes on this pod's CUDA calls and is deleted "
    "afterwards. This pod is neither changed nor restarted."
)


class Confirmation(ModalScreen[bool]):
    """Only y agrees: a second Enter may be a key that bounced."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)"), Binding("n,escape,q", "dismiss(False)")]
    DEFAULT_CSS = Notice.DEFAULT_CSS.replace("Notice", "Confirmation")

    def __init__(self, pod: GpuPod, command: str, *, from_node: bool) -> None:
        super().__init__()
        self._body = Text.assemble(
            (printable(f"{pod.namespace}/{pod.name}"), "bold"),
            f"\n\n{_FROM_THE_NODE if from_node else _IN_THE_POD}\n\n",
            (printable(command), "dim"),
        )

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title = "Attach?"
            box.border_subtitle = "y attaches, n cancels"
            yield Static(self._body)


def help_notice() -> Notice:
    marks = ", ".join(f"{mark} {meaning}" for mark, meaning in cells.MARKS.items())
    return keys_notice(KEYS, f"Marks on a figure: {marks}. n/a means that no source has it.")


def notes_notice(failure: str, notes: Sequence[Note]) -> Notice:
    parts = [Text(printable(failure), "bold red")] if failure else []
    for note in notes:
        next_step = "\n".join(map(printable, note.next_step.splitlines()))
        parts.append(Text.assemble((printable(note.cause), "yellow"), "\n", next_step))
    return Notice("Notes", Text("\n\n").join(parts or [Text("Nothing is missing.")]))
