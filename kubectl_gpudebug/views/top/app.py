"""`top`'s keys and its clock."""

import threading
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, GpuNode, GpuPod, PendingPod
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.live.canvas import CanvasApp
from kubectl_gpudebug.views.live.dialogs import FilterPrompt, Notice
from kubectl_gpudebug.views.top import dialogs, screen
from kubectl_gpudebug.views.top.fields import PODS
from kubectl_gpudebug.views.top.state import TABLES, State

_REFRESH_S, _SLOW_REFRESH_S = 0.25, 1.0
_MANY_PODS = 200  # a snapshot of thousands takes a tenth of a second
_FAR = 1_000_000


class TopApp(CanvasApp[GpuPod]):
    """Ends with the pod to attach to, or with None. `state` outlives it, so that a new one carries on."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c,ctrl+q", "quit", priority=True),
        Binding("q", "quit"),
        Binding("question_mark,h", "help"),
        Binding("n", "notes"),
        Binding("s", "sort(1)"),
        Binding("S", "sort(-1)"),
        Binding("r", "reverse"),
        Binding("slash", "filter"),
        Binding("d", "details"),
        Binding("enter", "choose"),
        Binding("escape", "leave"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,g", f"move(-{_FAR})"),
        Binding("end,G", f"move({_FAR})"),
        *(Binding(str(index + 1), f"show({index})") for index in range(len(TABLES))),
    ]

    class Read(Message):
        def __init__(self, outcome: Fleet | Exception) -> None:
            super().__init__()
            self.outcome = outcome

    def __init__(
        self,
        state: State,
        read: Callable[[], Fleet],
        attach_command: Callable[[GpuPod], str],
        *,
        from_node: bool = False,
    ) -> None:
        """`attach_command` says what attaching would run, or raises why it cannot."""
        super().__init__()
        self.failure: Exception | None = None
        self._state = state
        self._read = read
        self._attach_command = attach_command
        self._from_node = from_node
        self._reading = False

    def on_mount(self) -> None:
        self.set_interval(_SLOW_REFRESH_S if len(self._state.fleet.pods) > _MANY_PODS else _REFRESH_S, self.tick)
        self.tick()

    def tick(self) -> None:
        """Reads in a thread, so that keys are answered meanwhile. While a read hangs, the figures grow old."""
        if self._reading:
            self._redraw()
        else:
            self._reading = True
            threading.Thread(target=self._read_once, name="snapshot", daemon=True).start()

    def on_top_app_read(self, message: Read) -> None:
        self._reading = False
        if isinstance(message.outcome, Fleet):
            self._state.take(message.outcome)
        elif isinstance(message.outcome, GpuDebugError):
            self._state.failure = message.outcome.cause
        else:
            self.failure = message.outcome
            self.exit()
        self._redraw()

    def action_help(self) -> None:
        self.push_screen(dialogs.help_notice())

    def action_notes(self) -> None:
        self.push_screen(dialogs.notes_notice(self._state.failure, self._state.fleet.notes))

    def action_sort(self, step: int) -> None:
        if not self._state.detailed:
            self._state.step_sort(step)
            self._redraw()

    def action_reverse(self) -> None:
        if not self._state.detailed:
            self._state.turn_round()
            self._redraw()

    def action_filter(self) -> None:
        if not self._state.detailed:
            self.push_screen(FilterPrompt(self._state.filter), self._set_filter)

    def action_details(self) -> None:
        self._state.set_detailed(not self._state.detailed)
        self._redraw()

    def action_leave(self) -> None:
        if self._state.detailed:
            self._state.set_detailed(False)
        elif self._state.filter:
            self._state.set_filter("")
        self._redraw()

    def action_move(self, step: int) -> None:
        self._state.move(step)
        self._redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self._canvas.size.height - 8))

    def action_show(self, index: int) -> None:
        self._state.show(TABLES[index])
        self._redraw()

    def action_choose(self) -> None:
        match self._state.row:
            case GpuNode() as node:
                self._state.show(PODS)
                self._set_filter(f"node={node.name}")
            case PendingPod():
                self.push_screen(Notice("Cannot attach", Text("The pod is Pending, so it has no process to trace.")))
            case GpuPod() as pod:
                self._state.move(0)
                self._offer_attach(pod)

    def _offer_attach(self, pod: GpuPod) -> None:
        try:
            command = self._attach_command(pod)
        except GpuDebugError as error:
            self.push_screen(Notice("Cannot attach", Text(f"{printable(error.cause)}\n{printable(error.next_step)}")))
        else:
            question = dialogs.Confirmation(pod, command, from_node=self._from_node)
            self.push_screen(question, lambda agreed: self.exit(pod) if agreed else None)

    def _set_filter(self, text: str | None) -> None:
        self._state.set_filter(text or "")
        self._redraw()

    def _read_once(self) -> None:
        try:
            outcome: Fleet | Exception = self._read()
        except Exception as error:
            outcome = error
        self.post_message(self.Read(outcome))

    def _lines(self, width: int, height: int) -> Sequence[Text]:
        return screen.draw(self._state, width, height)
