"""What the live view and `top` share: a screen that is one canvas of lines, in our colours."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.app import App, ComposeResult
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.theme import Theme
from textual.widget import Widget
from textual.widgets import Input

Result = TypeVar("Result")

_THEME = Theme("gpu-debug", primary="#5fc8d8", foreground="#d8dee9", background="#11161d", surface="#1a212b")
PALETTE = TerminalTheme(
    background=(17, 22, 29),
    foreground=(216, 222, 233),
    normal=[
        (17, 22, 29),
        (245, 115, 115),
        (135, 200, 110),
        (230, 190, 100),
        (110, 165, 245),
        (195, 145, 235),
        (95, 200, 216),
        (216, 222, 233),
    ],
)


class Canvas(Widget):
    """Shows lines that are already laid out, and repaints only those that changed."""

    ALLOW_SELECT = False

    class Resized(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self._shown: Sequence[Text] = ()

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def show(self, lines: Sequence[Text]) -> None:
        old, self._shown = self._shown, lines
        for y, line in enumerate(lines):
            if y >= len(old) or old[y] != line or old[y].style != line.style:
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = self._shown[y] if y < len(self._shown) else Text()
        strip = Strip(Text.assemble(line).render(self.app.console)).adjust_cell_length(self.size.width)
        return strip.apply_style(self.rich_style)


class CanvasApp(App[Result]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Canvas { width: 100%; height: 100%; padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__()
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.ansi_theme_dark = PALETTE
        self._canvas = Canvas()

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_canvas_resized(self) -> None:
        self._redraw()

    def on_input_changed(self, event: Input.Changed) -> None:
        self._set_filter(event.value)

    def _redraw(self) -> None:
        width, height = self._canvas.size
        if width and height:
            self._canvas.show(self._lines(width, height))

    @abstractmethod
    def _lines(self, width: int, height: int) -> Sequence[Text]: ...

    @abstractmethod
    def _set_filter(self, text: str | None) -> None: ...
