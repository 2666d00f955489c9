"""NVML that stops, starts late or loses a GPU: a reading stands for its own time alone."""

from functools import cache

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.live.watch import Watch
from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.views.live.feed import Feed
from tests.unit import queued_job as q
from tests.unit import traces as t
from tests.unit.scrapes import Node
from tests.unit.test_plain_views import shown

GIB = 1 << 30


@cache
def job(starved_from_s=99, starved_until_s=99):
    def step(job):
        job.work(70_000 * (starved_from_s <= job.now_ns / 1e9 < starved_until_s))
        job.copy(t.UPLOAD, 19 * q.MB)
        job.launch(5000, 10)
        job.read()

    return q.Job(step, 12)


def losing(records, from_s, until_s=1e9, uuid="GPU-0", **fields):
    """Without a GPU's samples of that time, or with these fields in them."""
    for record in records:
        own = isinstance(record, GpuSample) and record.uuid == uuid
        if not (own and from_s <= (record.at_ns - t.EPOCH) / 1e9 < until_s):
            yield record
        elif fields:
            yield replace(record, **fields)


def losses(summary):
    return [text for text in summary.blind_spots if text.startswith("NVML gave no")]


@pytest.mark.parametrize(
    ("starved_s", "fields", "coverage_pct", "when"),
    [
        ((3, 99), {}, 25, "after 3.0 s"),
        ((7, 99), {}, 58.33, "after 7.0 s"),
        ((0, 8), {}, 33.33, "from 0.0 to 8.0 s"),
        ((4, 9), {}, 58.33, "from 4.0 to 9.0 s"),
        ((3, 99), {"utilization_pct": None}, 25, "after 3.0 s"),
    ],
    ids=["stops early", "stops late", "starts late", "a hole", "utilisation alone"],
)
def test_a_job_that_starves_while_nvml_is_silent_is_found_by_its_calls(starved_s, fields, coverage_pct, when):
    summary = summarize(losing(q.records(job(*starved_s)), *starved_s, **fields))

    assert [finding.id for finding in summary.findings] == ["input-starved"]
    assert "at least" in summary.findings[0].title
    assert summary.time.gpu_busy_pct is None
    assert summary.gpus[0].coverage_pct == coverage_pct
    assert [when in text for text in losses(summary)] == [True]


def test_a_few_good_readings_do_not_make_a_trace_healthy():
    summary = summarize(losing(q.records(job()), 3))

    assert (summary.verdict, summary.time.gpu_busy_pct) == ("inconclusive", None)
    assert summary.inconclusive_reason == "NVML's readings of GPU-0 cover only 25% of the time"


@pytest.mark.parametrize(("late_s", "coverage_pct"), [(1, 100), (2, 83.33)])
def test_a_slow_start_costs_a_steady_job_nothing_of_its_verdict(late_s, coverage_pct):
    summary = summarize(losing(q.records(job()), 0, late_s))

    assert (summary.verdict, summary.gpus[0].coverage_pct) == ("healthy", coverage_pct)
    assert len(losses(summary)) == (coverage_pct < 100)


@pytest.mark.parametrize("lost_s", [0, 3])
def test_the_rank_on_a_lost_gpu_is_still_judged_and_the_others_keep_their_split(lost_s):
    summary = summarize(losing(q.records(job(), job(3)), lost_s, uuid="GPU-1", utilization_pct=None))

    assert [(finding.id, finding.subject.rank) for finding in summary.findings] == [("input-starved", 1)]
    assert [gpu.time.gpu_busy_pct is None for gpu in summary.gpus] == [False, True]
    assert summary.time.gpu_busy_pct is None


def test_a_reading_that_stops_alone_is_named():
    summary = summarize(losing(t.training(), 2, power_w=None, temperature_c=None))

    assert losses(summary) == [
        "NVML gave no power or temperature readings of GPU 0 after 2.0 s, so those figures cover only 20% of the trace."
    ]
    assert (summary.gpus[0].coverage_pct, summary.gpus[0].temperature_c) == (100, None)


def test_a_stale_reading_is_not_the_last_in_any_view():
    records = list(losing(t.training(), 3))
    summary = summarize(records)
    watch = Watch()
    for record in records:
        watch.add(record)

    (gpu,) = summary.gpus
    assert (gpu.memory_used_bytes, gpu.temperature_c, gpu.sm_clock_mhz) == (None, None, None)
    assert (gpu.memory_peak_bytes, summary.processes[0].gpu_memory_used_bytes) == (31 * GIB, None)
    assert Feed(t.finished([]), watch).snapshot().gpu_samples["GPU-0"][-1].utilization_pct is None
    assert [line for line in shown("stream", records).splitlines() if " | GPU" in line][-1].endswith("n/a, n/a")
    assert "(read for 30% of the trace)" in shown("report", records)


def test_the_live_verdict_stops_being_healthy_once_nvml_has_stopped():
    watch, verdicts = Watch(), []
    for record in losing(q.records(job()), 4):
        watch.add(record)
        verdicts.append(watch.current.verdict)

    assert ("healthy" in verdicts, verdicts[-1], watch.current.time.gpu_busy_pct) == (True, "inconclusive", None)


def test_the_monitor_drops_the_gauges_of_a_silent_gpu_alone():
    node = Node()
    node.trace(losing(t.training(gpus=2, processes=2), 3))
    scrape = node.scrape()

    for name in ("gpu_utilization_ratio", "gpu_memory_used_bytes", "gpu_temperature_celsius", "gpu_shared"):
        assert [row.labels["uuid"] for row in scrape.rows(name)] == ["GPU-1"]
    assert scrape.value("tracer_blind_spot", kind="nvml-silent") == 1


def test_a_hole_in_the_readings_does_not_speed_up_a_leak():
    def leak(*lost_s):
        fold = Fold()
        for record in losing(t.training(80), *lost_s):
            if isinstance(record, GpuSample):
                used_bytes = GIB + (record.at_ns - t.EPOCH) // 10
                own = replace(record.processes[0], memory_used_bytes=used_bytes)
                fold.add(replace(record, memory_used_bytes=used_bytes, processes=(own,)))
            else:
                fold.add(record)
        return [finding.evidence[0].split(" while")[0] for finding in fold.summary().findings if "grow" in finding.id]

    assert leak(99) == ["It rose steadily by 2.2 GiB in 24 s"]
    assert leak(20, 25) == ["It rose steadily by 2.3 GiB in 25 s"]


def test_the_last_busy_readings_do_not_describe_a_long_silence():
    working = list(losing(t.training(40), 4))
    quiet = [
        replace(each, processes=(t.totals(),)) if isinstance(each, Interval) and each.start_ns > 102e9 else each
        for each in working
    ]

    assert "GPU utilisation is" not in str(summarize(quiet).findings)
