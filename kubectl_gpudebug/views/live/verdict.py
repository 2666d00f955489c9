"""The answer at the top of the live view."""

from rich.text import Text

from kubectl_gpudebug.analysis.live.watch import CurrentVerdict
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.findings import finding_lines, fix_lines, status_lines, title_lines, why_lines
from kubectl_gpudebug.views.live.drawing import fitted, heading, spread
from kubectl_gpudebug.views.live.feed import Snapshot
from kubectl_gpudebug.views.noise import notable_blind_spots

_PARTS = (("GPU busy", "green"), ("host stalls", "yellow"), ("between calls", "blue"))
_LEAST_BAR = 8
_LONGEST_BAR = 40


def banner(snapshot: Snapshot, width: int, *, roomy: bool) -> list[Text]:
    """Lines are cut rather than wrapped, so that the panels stay put as the figures change."""
    current = snapshot.current
    lines = _cut(_status(snapshot, width), 1, width)
    if current.findings:
        top = current.findings[0]
        others = len(current.findings) - 1
        hint = Text(f"f: {others} more" if others else "" if roomy else "f: why", "bold cyan")
        room = width - hint.cell_len - 1
        lines.append(spread(_cut(title_lines(top, room), 1, room)[0], hint, width))
        if roomy:
            for index, text in enumerate(top.evidence[:3]):
                lines += _cut(why_lines([text], width, continued=index > 0), 1, width)
        elif top.place:
            lines.append(fitted(Text.assemble(("  Where  ", "dim"), printable(top.place)), width))
        if current.verdict == "problem" or roomy:
            lines += _cut(fix_lines(top.fix, width), 3 if roomy else 2, width)
    return [*lines, _time(current, width)]


def all_findings(snapshot: Snapshot, width: int) -> list[Text]:
    scope = f"slowdowns in the last {snapshot.current.window_s:.0f} s; faults and risks since the trace began"
    blocks = [_status(snapshot, width), *(finding_lines(finding, width) for finding in snapshot.current.findings)]
    lines = [line for block in blocks if block for line in (*block, Text())]
    return [heading("FINDINGS", Text(scope, "dim"), width), *lines, _time(snapshot.current, width)]


def _status(snapshot: Snapshot, width: int) -> list[Text]:
    current = snapshot.current
    return status_lines(
        current.verdict, current.inconclusive_reason, bool(notable_blind_spots(snapshot.summary.blind_spots)), width
    )


def _cut(lines: list[Text], most: int, width: int) -> list[Text]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], fitted(lines[most - 1] + Text("…"), width)]


def _time(current: CurrentVerdict, width: int) -> Text:
    window = Text(f"last {current.window_s:2.0f} s", "dim")
    time = current.time
    shares = (time.gpu_busy_pct, time.host_stall_pct, time.between_calls_pct)
    line = Text.assemble(("  Time   ", "dim"))
    if time.gpu_busy_pct is None:
        return spread(line + Text(units.NA, "dim"), window, width)
    for (label, style), share in zip(_PARTS, shares, strict=True):
        line += Text.assemble((f"{label} ", style), (f"{units.percent(share):3} ", "bold"))
    line.append("(est.) ", "dim")
    cells = min(_LONGEST_BAR, width - line.cell_len - window.cell_len - 2)
    if cells >= _LEAST_BAR:
        drawn, so_far_pct = 0, 0.0
        for (_, style), share in zip(_PARTS, shares, strict=True):
            so_far_pct += share or 0
            line.append("━" * (round(cells * so_far_pct / 100) - drawn), style)
            drawn = round(cells * so_far_pct / 100)
    line.rstrip()
    return spread(line, window, width)
