"""The GPUs' gauges and sparklines, in as much detail as there is room for."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.live.drawing import BAR, fitted, gauge, heading, side_by_side, sparkline, spread
from kubectl_gpudebug.views.live.feed import Snapshot

_CHART_ROWS = 4
_WIDE = 140
_NEARLY_FULL = 0.97


class _Meter(NamedTuple):
    label: str
    values: Sequence[float | None]
    full: float | None
    figure: str
    style: str

    def gauge(self, width: int) -> Text:
        return gauge(self.values[-1], self.full, width, self.style)

    def sparkline(self, width: int, rows: int = 1) -> list[Text]:
        return sparkline(self.values, self.full, width, self.style, rows)


class _Gpu:
    def __init__(self, gpu: GpuSummary, snapshot: Snapshot) -> None:
        samples = snapshot.gpu_samples.get(gpu.uuid) or (GpuSample(gpu.uuid, 0),)
        now = samples[-1]
        self.number = wording.gpu_number(gpu, snapshot.summary.gpus)
        self.name = printable((gpu.name or gpu.uuid)[:100])
        self.temperature = units.reading(now.temperature_c, "°C")
        self.clock = units.reading(now.sm_clock_mhz, " MHz")
        self.pcie = f"PCIe in {units.throughput(now.pcie_rx_bytes_per_s)}"
        self.pcie += f", out {units.throughput(now.pcie_tx_bytes_per_s)}"
        self.readings = {"temp": self.temperature, "clock": self.clock, "PCIe": self.pcie}
        alarms = [*wording.xids(gpu), *(f"slowed by {reason}" for reason in wording.slowdowns(now.throttle_reasons))]
        self.alarm = Text(printable(", ".join(alarms)[:200]), "bold red" if gpu.xids else "yellow")
        self.missing = "MIG hides utilisation" if gpu.mig else "NVML gives no reading"
        self.used = units.size(now.memory_used_bytes)

        used, total = now.memory_used_bytes, gpu.memory_total_bytes
        utilization = [sample.utilization_pct for sample in samples]
        self.utilization = _Meter("util", utilization, 100, units.percent(now.utilization_pct), "green")
        memory_style = "yellow" if used and total and used > _NEARLY_FULL * total else "blue"
        memory = [sample.memory_used_bytes for sample in samples]
        self.memory = _Meter("memory", memory, total, units.memory(used, total), memory_style)
        power = [sample.power_w for sample in samples]
        self.power = _Meter("power", power, gpu.power_limit_w, units.reading(now.power_w, " W"), "magenta")

    def history(self, meter: _Meter, width: int, rows: int = 1) -> list[Text]:
        if any(value is not None for value in meter.values):
            return meter.sparkline(width, rows)
        reason = self.missing if meter is self.utilization else "NVML gives no reading"
        return [fitted(Text(reason, "dim"), width), *[Text()] * (rows - 1)]


def gpu_lines(snapshot: Snapshot, width: int, height: int, *, scrolls: bool = False) -> list[Text]:
    """At most `height` lines, unless the panel `scrolls`."""
    gpus = [_Gpu(gpu, snapshot) for gpu in snapshot.summary.gpus]
    if not gpus:
        reasons = [text for key, text in snapshot.blind_spots.items() if "nvml" in key.lower()]
        return [heading("GPU", Text(printable(f"n/a: {reasons[0] if reasons else 'no readings from NVML'}")), width)]
    if len(gpus) * (2 + _CHART_ROWS) <= height and width >= _WIDE:
        return [line for gpu in gpus for line in _charts(gpu, width)]
    if len(gpus) * 3 <= height or scrolls:
        return [line for gpu in gpus for line in _meters(gpu, width)]
    rows = max(1, height - 1)
    if len(gpus) <= rows:
        return [_shared_heading(gpus, 0, width), *(_row(gpu, width) for gpu in gpus)]
    rows = min(rows, (len(gpus) + 1) // 2)
    half = (width - 2) // 2
    columns = [[_row(gpu, half) for gpu in gpus[first : first + rows]] for first in (0, rows)]
    return [_shared_heading(gpus, len(gpus) - 2 * rows, width), *side_by_side(columns, (half, half), 2)]


def _own_heading(gpu: _Gpu, by_label: dict[str, str], width: int) -> Text:
    title = Text.assemble((f"GPU {gpu.number}", "bold cyan"), "  ", gpu.alarm, "  " if gpu.alarm else "", gpu.name)
    readings = [f"{label} {figure}" if figure == units.NA else figure for label, figure in by_label.items()]
    while len(readings) > 2 and title.cell_len + len("  ".join(readings)) >= width:
        readings.pop()
    return fitted(spread(title, Text("  ".join(readings)), width), width, BAR)


def _charts(gpu: _Gpu, width: int) -> list[Text]:
    gap = 4
    quarter = (width - 2 * gap) // 4
    widths = (width - 2 * gap - 2 * quarter, quarter, quarter)
    blocks = []
    for meter, room in zip((gpu.utilization, gpu.memory, gpu.power), widths, strict=True):
        label = Text.assemble((f"{meter.label} ", "dim"), (f"{meter.figure:>4} ", "bold"))
        blocks.append([label + meter.gauge(room - label.cell_len), *gpu.history(meter, room, _CHART_ROWS)])
    return [_own_heading(gpu, gpu.readings, width), *side_by_side(blocks, widths, gap)]


def _meters(gpu: _Gpu, width: int) -> list[Text]:
    lines = [_own_heading(gpu, {"power": gpu.power.figure} | gpu.readings, width)]
    for meter in (gpu.utilization, gpu.memory):
        start = Text.assemble((f"{meter.label:7}", "dim"), meter.gauge(width // 4), (f" {meter.figure:13} ", "bold"))
        lines.append(start + gpu.history(meter, width - start.cell_len)[0])
    return lines


def _shared_heading(gpus: Sequence[_Gpu], hidden: int, width: int) -> Text:
    notes = [Text(f"{hidden} more on key 1", "dim")] if hidden > 0 else []
    notes += [Text.assemble(f"GPU {gpu.number}: ", gpu.alarm) for gpu in gpus if gpu.alarm]
    notes += [Text(name) for name in dict.fromkeys(gpu.name for gpu in gpus)]
    return heading(f"{len(gpus)} GPUS" if len(gpus) > 1 else "GPU", Text("  ").join(notes), width)


def _row(gpu: _Gpu, width: int) -> Text:
    start = Text.assemble(
        (f"{gpu.number}{'!' if gpu.alarm else ''}".ljust(3), gpu.alarm.style if gpu.alarm else "dim"),
        gpu.utilization.gauge(width // 8),
        (f" {gpu.utilization.figure:>4} ", "bold"),
    )
    if width < 70:
        end = Text(f" {gpu.used:>8} {gpu.temperature:>4}")
    else:
        end = Text.assemble("  ", gpu.memory.gauge(width // 10), f" {gpu.memory.figure:>13}")
        end.append(f" {gpu.power.figure:>6} {gpu.temperature:>5}")
    if width >= _WIDE:
        end.append(f" {gpu.clock:>9}  {gpu.pcie:36}")
    return start + gpu.history(gpu.utilization, width - start.cell_len - end.cell_len)[0] + end
