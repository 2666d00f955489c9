"""Set UPDATE_SCREENS=1 to rewrite the expected screens."""

import asyncio
import contextlib
import functools
import os
import queue
from dataclasses import replace as replace_field
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.text import Text

from kubectl_gpudebug.analysis.live.watch import CurrentVerdict
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.records.totals import CallTotals
from kubectl_gpudebug.records.trace import BlindSpot, TraceEnd
from kubectl_gpudebug.views.live.app import LiveApp, run_live
from kubectl_gpudebug.views.live.feed import Feed
from kubectl_gpudebug.views.live.layout import draw
from kubectl_gpudebug.views.live.rows import PANELS, Choices
from tests.unit import traces
from tests.unit.traces import HOSTILE, Source, interval, launches, start, totals, training

SCREENS = Path(__file__).parent / "screens"


def in_event_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class Viewer:
    def __init__(self, pilot, feed):
        self.app, self.feed, self._pilot = pilot.app, feed, pilot

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()) + "\n"

    async def press(self, *keys):
        await self._pilot.press(*keys)
        await self._pilot.pause()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)

    async def sees(self, text):
        await self.until(lambda: text in self.screen)


@pytest.fixture(autouse=True)
def _patient_with_a_source_that_has_run_dry(monkeypatch):
    monkeypatch.setattr("kubectl_gpudebug.views.live.app._QUIET_TICKS", 10_000)


@pytest.fixture(autouse=True)
def _one_rule_so_that_screens_do_not_follow_the_wording_of_all(monkeypatch):
    def check(evidence):
        if any(gpu.xids for gpu in evidence.summary.gpus):
            fix = "Cordon the node and restart the job on another. " * 4
            yield Finding(id="xid", severity="critical", title="GPU 0 reported Xid 79", evidence=("Once",), fix=fix)

    monkeypatch.setattr(
        "kubectl_gpudebug.analysis.diagnosis.all_rules", lambda: {"xid": Rule("xid", Kind.FAULT, check)}
    )


@contextlib.asynccontextmanager
async def viewing(source, clock):
    feed = Feed(source)
    try:
        async with LiveApp(feed).run_test(size=(80, 24)) as pilot:
            viewer = Viewer(pilot, feed)
            await viewer.sees(f"TRACING {clock}")
            yield viewer
    finally:
        source.ended.set()


def snapshot_of(records):
    feed = Feed(source := traces.finished(records))
    feed.start(on_end=source.ended.set)
    assert source.ended.wait(60)
    return feed.snapshot()


def drawn(snapshot, width=100, height=40, **choices):
    return [line.plain for line in draw(snapshot, Choices(**choices), Text("status"), width, height).lines]


def half_blind():
    yield from (traces.TARGET, Gpu("MIG-1", "Example GPU MIG 1g", mig=True), traces.process())
    yield from (start("perf", return_probes=False), BlindSpot("returns", "Calls have no durations or return codes."))
    for number in range(20):
        yield GpuSample("MIG-1", 0, memory_used_bytes=3 << 30)
        seen = totals(traced_ns=traces.HALF // 5, calls=[CallTotals(traces.LAUNCH, 100)])
        yield interval(number, seen, dropped_events=3)


def nothing_to_see():
    yield from (traces.TARGET, start("none"), BlindSpot("nvml", "NVML is not in the container."))
    yield from map(interval, range(20))


@pytest.mark.parametrize(
    ("screen", "records"),
    [
        ("one-gpu", training),
        ("eight-gpus", lambda: [Xid("GPU-0", 0, 79), *training(gpus=8, processes=8)]),
        ("half-blind", half_blind),
        ("nothing-to-see", nothing_to_see),
    ],
)
@in_event_loop
async def test_the_screen_at_80_by_24(screen, records):
    expected = SCREENS / f"{screen}.txt"
    async with viewing(Source(records()), "0:10") as viewer:
        if os.environ.get("UPDATE_SCREENS"):
            expected.write_text(viewer.screen)
        assert viewer.screen == expected.read_text()


@in_event_loop
async def test_pause_freezes_the_view_while_the_source_is_still_read():
    records = queue.Queue()
    for record in (start(), interval(0), interval(1)):
        records.put(record)
    async with viewing(Source(iter(records.get, None)), "0:01") as viewer:
        await viewer.press("space")
        records.put(interval(2, launches(h1=7)))
        records.put(interval(3))
        await viewer.until(lambda: viewer.app._intervals_seen == 4)
        assert "VIEW PAUSED 0:01" in viewer.screen
        assert "cuLaunchKernel" not in viewer.screen

        await viewer.press("space")
        assert "TRACING 0:02" in viewer.screen
        assert "cuLaunchKernel" in viewer.screen
    records.put(None)


@in_event_loop
async def test_keys_sort_filter_split_and_show_full_names():
    async with viewing(Source(training(processes=2)), "0:10") as viewer:
        await viewer.press("s", "s")
        assert viewer.screen.index("cuStreamSynchronize") < viewer.screen.index("cuLaunchKernel")

        await viewer.press("down", "enter")
        assert "example_gemm_128x64_tn  " in viewer.screen
        assert "36,000 launches" in viewer.screen

        await viewer.press("escape", "/", "q", "backspace", *"gelu", "enter")
        assert "GeluBackward" in viewer.screen
        assert "example_gemm" not in viewer.screen

        await viewer.press("p")
        assert "41 r0" in viewer.screen
        assert "42 r1" in viewer.screen

        await viewer.press("enter")
        assert "GeluBackwardCUDAKernelImpl" in viewer.screen

        await viewer.press("escape", "escape", "?")
        assert "pause the view" in viewer.screen
        await viewer.press("escape", "3")
        assert "unnamed in libcublas.so.12" in viewer.screen
        assert "COPIES" not in viewer.screen
        await viewer.press("f")
        assert "FINDINGS  slowdowns in the last 10 s" in viewer.screen


@pytest.mark.parametrize("keys", [["q"], ["ctrl+c"], ["/", "ctrl+c"]])
@in_event_loop
async def test_quitting_stops_the_source_and_waits_for_its_end(keys):
    source = Source(training(2), obeys_stop=False)
    async with viewing(source, "0:01") as viewer:
        await viewer.press(*keys)
        await viewer.sees("DETACHING")
        assert (source.stops, viewer.app.return_code) == (1, None)

        source.ended.set()
        await viewer.until(lambda: viewer.app.return_code == 0)
        assert viewer.feed.summary().end == TraceEnd("stopped")


@in_event_loop
async def test_a_second_press_leaves_without_waiting():
    async with viewing(Source(training(2), obeys_stop=False), "0:01") as viewer:
        await viewer.press("q", "q")
        await viewer.until(lambda: viewer.app.return_code == 0)
        assert viewer.feed.summary().end is None


@in_event_loop
async def test_a_silent_source_is_not_shown_as_live(monkeypatch):
    async with viewing(Source(training(2)), "0:01") as viewer:
        monkeypatch.setattr("kubectl_gpudebug.views.live.app._QUIET_TICKS", viewer.app._quiet_ticks + 1)
        await viewer.sees("NO DATA since 0:01")


@pytest.fixture
def _headless(monkeypatch):
    monkeypatch.setattr(LiveApp, "run", functools.partialmethod(LiveApp.run, headless=True))


@pytest.mark.usefixtures("_headless")
def test_the_view_ends_with_the_trace_and_returns_its_summary():
    summary = run_live(traces.finished(training(4), "target-exited"))

    assert (summary.end.reason, summary.calls[0].count) == ("target-exited", 12_000)


@pytest.mark.usefixtures("_headless")
def test_a_source_that_raises_is_stopped_and_its_error_reaches_the_caller():
    def broken():
        yield start()
        raise OSError("disk gone")

    source = Source(broken())
    with pytest.raises(OSError, match="disk gone"):
        run_live(source)
    assert source.stops == 1


@in_event_loop
async def test_hostile_names_stay_text_in_every_panel_and_dialog():
    async with viewing(Source(training(2, text=HOSTILE)), "0:01") as viewer:
        for keys in (["enter"], ["escape"], ["1"], ["3"], ["5"], ["6"], ["7"], ["8"]):
            await viewer.press(*keys)
            assert viewer.screen.replace("\n", "").isprintable()
            assert "[bold red]" in viewer.screen.split("\n", 1)[1]


@pytest.mark.parametrize("size", [(1, 1), (20, 5), (60, 15), (78, 24), (120, 40), (150, 24), (198, 60)])
@pytest.mark.parametrize("gpus", [1, 2, 8, 20])
def test_lines_fit_the_terminal(size, gpus):
    snapshot = snapshot_of(training(2, gpus, processes=3, text="核" * 150 + HOSTILE))

    for zoom in (None, *PANELS):
        lines = drawn(snapshot, *size, zoom=zoom, by_process=True)
        assert len(lines) == size[1]
        assert all(line.isprintable() for line in lines)
        assert size[0] < 60 or max(map(cell_len, lines)) <= size[0]


def test_a_large_terminal_shows_every_panel_and_the_arguments_of_calls():
    screen = "\n".join(drawn(snapshot_of(training(gpus=8, processes=8)), 198, 60))

    for text in ("8 GPUS", "CALLS", "KERNELS", "COPIES", "ERRORS", "PROCESSES", "BLIND SPOTS", "TRACE", "PCIe in"):
        assert text in screen
    assert "<<<(128,2), 128>>>" in screen
    assert "0x55d0c0de00" in screen


def test_rates_are_of_the_moment_and_hold_between_traced_windows():
    busy = [interval(number, launches(h1=5000)) for number in range(4)]
    slow = [interval(number, launches(h1=50)) for number in range(4, 8)]
    untraced = [interval(number, totals(traced_ns=0)) for number in range(8, 16)]

    lines = drawn(snapshot_of([start(), *busy, *slow, *untraced]), zoom="calls")

    assert next(line for line in lines if "cuLaunchKernel" in line).split()[1:3] == ["100", "20,200"]


def test_an_enlarged_trace_scrolls_back_from_the_newest_call():
    calls = traces.batch(*(traces.event(start_ns=traces.EPOCH + second * traces.SECOND) for second in range(100)))
    snapshot = snapshot_of([start(), calls])

    assert [drawn(snapshot, 80, zoom="trace", position=back)[-2].split()[0] for back in (0, 5)] == ["99.000", "94.000"]


def test_the_top_finding_and_its_fix_come_straight_after_the_header():
    top = Finding(id="x", severity="critical", title="Out of memory", evidence=("3 failures",), fix="Use less")
    other = Finding(id="y", severity="warning", title=HOSTILE * 9, evidence=(HOSTILE,), fix="Look closer")
    snapshot = replace_field(
        snapshot_of(training(2)), current=CurrentVerdict("problem", None, (top, other), window_s=45)
    )

    title, fix, time = drawn(snapshot, 78, 24)[2:5]
    assert title.split() == ["CRITICAL", "Out", "of", "memory", "f:", "1", "more"]
    assert (fix, time.split()) == ("  Fix    Use less", ["Time", "n/a", "last", "45", "s"])
    assert drawn(snapshot, 198, 60)[4:6] == ["  Why    3 failures", "  Fix    Use less"]
    everything = drawn(snapshot, 78, 40, zoom="findings")
    assert {"  Why    3 failures", "  Fix    Look closer"} <= set(everything)
    assert all(line.isprintable() and cell_len(line) <= 78 for line in everything)
