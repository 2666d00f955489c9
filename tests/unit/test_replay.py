import asyncio
import json
import math

import pytest
import typer

from kubectl_gpudebug.commands.files.recording import open_recording
from kubectl_gpudebug.commands.replay import parse_speed
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd
from kubectl_gpudebug.session.playback import Playback
from kubectl_gpudebug.views.live.app import LiveApp
from kubectl_gpudebug.views.live.canvas import Canvas
from kubectl_gpudebug.views.live.feed import Feed
from tests.unit.in_process import gpu_debug
from tests.unit.recorded import saved
from tests.unit.traces import finished, training


class Clock:
    def __init__(self):
        self.now_s = 0.0
        self.on_sleep = lambda: None

    def sleep(self, duration_s):
        self.now_s += duration_s
        self.on_sleep()

    def playing(self, source, speed):
        return Playback(source, speed, "REPLAY", clock=lambda: self.now_s, sleep=self.sleep)

    def intervals_of(self, playback):
        return [self.now_s for record in playback if isinstance(record, Interval)]


@pytest.mark.parametrize("speed", [0.5, 1, 4, math.inf])
def test_intervals_come_at_the_chosen_speed(speed):
    clock = Clock()
    assert clock.intervals_of(clock.playing(finished(training(3)), speed)) == pytest.approx(
        [0.5 / speed, 1 / speed, 1.5 / speed]
    )


def test_a_pause_holds_the_recording_and_is_not_made_up_for():
    clock = Clock()
    playback = clock.playing(finished(training(3)), 1)
    clock.on_sleep = lambda: setattr(playback, "paused", 0.7 < clock.now_s < 10)
    assert clock.intervals_of(playback) == pytest.approx([0.5, 10, 10.5], abs=0.1)


def test_stopping_ends_a_slow_replay_at_once(tmp_path):
    clock = Clock()
    playback = clock.playing(open_recording(saved(tmp_path / "r", training())), 0.01)
    clock.on_sleep = playback.stop
    records = list(playback)
    assert (records[-1], sum(isinstance(record, Interval) for record in records)) == (TraceEnd("stopped"), 1)
    assert clock.now_s < 0.1


def test_the_live_view_is_labelled_and_stays_up_at_the_end_until_q():
    playback = Playback(finished(training(4)), math.inf, "REPLAY", stays_open=True)
    feed = Feed(playback)

    async def watch():
        async with LiveApp(feed, playback).run_test() as pilot:
            while "REPLAY ENDED (q leaves) 0:02" not in (top := pilot.app.query_one(Canvas).render_line(0).text):
                assert "TRACING" not in top
                await pilot.pause(0.05)
            assert feed.summary().end is None
            await pilot.press("q")
            while feed.summary().end is None:
                await asyncio.sleep(0.05)

    asyncio.run(watch())
    assert feed.summary().end.reason == "duration"


def test_a_cut_recording_replays_as_json_with_a_warning(tmp_path):
    path = saved(tmp_path / "r", training(8))
    path.write_bytes(path.read_bytes()[:-3])
    result = gpu_debug("replay", path, "-o", "json")
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["duration_s"], summary["end"]["reason"]) == (0, 4, "recording-cut")
    assert "was cut short" in result.stderr


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "fast", "", "1e9"])
def test_a_senseless_speed_is_wrong_usage(text):
    with pytest.raises(typer.BadParameter):
        parse_speed(text)
