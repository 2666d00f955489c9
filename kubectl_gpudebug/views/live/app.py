"""The live view's keys and its clock."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from kubectl_gpudebug.analysis.live.watch import Watch
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.session.playback import Playback
from kubectl_gpudebug.views.live import dialogs, layout, rows
from kubectl_gpudebug.views.live.canvas import CanvasApp
from kubectl_gpudebug.views.live.feed import Feed

_TICK_S = 0.25
_QUIET_TICKS = 12  # six intervals are overdue
_PAGE = 10


def run_live(source: RecordSource, watch: Watch | None = None) -> Summary:
    feed = Feed(source, watch)
    try:
        # Without the mouse, the terminal's own selection can copy a name.
        LiveApp(feed, source if isinstance(source, Playback) else None).run(mouse=False)
    finally:
        summary = feed.summary()
        if summary.end is None:
            source.stop()
    if feed.failure:
        raise feed.failure
    return summary


class LiveApp(CanvasApp[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c,ctrl+q", "detach", priority=True),
        Binding("q", "detach"),
        Binding("question_mark,h", "help"),
        Binding("f", f"zoom({rows.PANELS.index('findings')})"),
        Binding("space", "pause"),
        Binding("s", "sort"),
        Binding("slash", "filter"),
        Binding("p", "split"),
        Binding("enter", "full_name"),
        Binding("escape", "leave"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", f"move(-{_PAGE})"),
        Binding("pagedown", f"move({_PAGE})"),
        *(Binding(str(index + 1), f"zoom({index})") for index in range(len(rows.PANELS))),
    ]

    class SourceEnded(Message):
        pass

    def __init__(self, feed: Feed, playback: Playback | None = None) -> None:
        super().__init__()
        self._feed = feed
        self._playback = playback
        self._snapshot = feed.snapshot()
        self._choices = rows.Choices()
        self._last_position = 0
        self._intervals_seen = -1
        self._quiet_ticks = 0
        self._paused = False
        self._detaching = False

    def on_mount(self) -> None:
        self._feed.start(on_end=lambda: self.post_message(self.SourceEnded()))
        self.set_interval(_TICK_S, self._tick)

    def on_live_app_source_ended(self) -> None:
        self.exit()

    def action_detach(self) -> None:
        if self._detaching:
            self.exit()
            return
        self._detaching = True
        self._feed.stop()
        self._redraw()

    def action_help(self) -> None:
        self.push_screen(dialogs.help_notice())

    def action_pause(self) -> None:
        self._paused = not self._paused
        if self._playback:
            self._playback.paused = self._paused
        if not self._paused:
            self._snapshot = self._feed.snapshot()
        self._redraw()

    def action_sort(self) -> None:
        self._choices.sort = rows.SORTS[(rows.SORTS.index(self._choices.sort) + 1) % len(rows.SORTS)]
        self._redraw_from_top()

    def action_filter(self) -> None:
        self.push_screen(dialogs.FilterPrompt(self._choices.filter), self._set_filter)

    def action_split(self) -> None:
        self._choices.by_process = not self._choices.by_process
        self._redraw_from_top()

    def action_zoom(self, index: int) -> None:
        self._choices.zoom = None if self._choices.zoom == rows.PANELS[index] else rows.PANELS[index]
        self._redraw_from_top()

    def action_leave(self) -> None:
        if self._choices.zoom:
            self._choices.zoom = None
        else:
            self._choices.filter = ""
        self._redraw_from_top()

    def action_move(self, step: int) -> None:
        # The trace's position counts back from the newest call, which is at the bottom.
        position = self._choices.position + (-step if self._choices.zoom == "trace" else step)
        self._choices.position = max(0, min(position, self._last_position))
        self._redraw()

    def action_full_name(self) -> None:
        kernels = rows.kernels(self._snapshot, self._choices)
        if kernels and self._choices.zoom in (None, "kernels"):
            _, kernel = kernels[min(self._choices.position, len(kernels) - 1)]
            self.push_screen(dialogs.kernel_notice(kernel))

    def _set_filter(self, text: str | None) -> None:
        self._choices.filter = text or ""
        self._redraw_from_top()

    def _tick(self) -> None:
        news = self._feed.intervals != self._intervals_seen
        self._intervals_seen = self._feed.intervals
        self._quiet_ticks = 0 if news else self._quiet_ticks + 1
        if not self._paused and (news or self._quiet_ticks == _QUIET_TICKS):
            self._snapshot = self._feed.snapshot()
            self._redraw()

    def _status(self) -> Text:
        if self._playback:
            return Text(self._playback.status, "bold magenta")
        if self._detaching:
            return Text("DETACHING (q leaves now)", "bold yellow")
        if self._paused:
            return Text("VIEW PAUSED", "bold yellow")
        if self._quiet_ticks >= _QUIET_TICKS:
            return Text("NO DATA since", "bold red")
        return Text("● TRACING", "bold green")

    def _redraw_from_top(self) -> None:
        self._choices.position = 0
        self._redraw()

    def _lines(self, width: int, height: int) -> Sequence[Text]:
        lines, self._last_position = layout.draw(self._snapshot, self._choices, self._status(), width, height)
        return lines
