import io
from collections import defaultdict
from typing import NamedTuple

import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec.structs import replace
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.events import EventFlag
from kubectl_gpudebug.records.gpu import GpuSample, Xid
from kubectl_gpudebug.views.html.charts import charts
from kubectl_gpudebug.views.html.report import html_report
from kubectl_gpudebug.views.perfetto import packets
from kubectl_gpudebug.views.perfetto.trace import write_perfetto
from tests.unit import traces
from tests.unit.in_process import gpu_debug
from tests.unit.recorded import saved
from tests.unit.traces import EPOCH, GELU, SECOND, TARGET, batch, event, finished, interval, launches, name, training

BEGINNING = (TARGET, traces.process(), traces.start())
STALLS = "Stalls (no CUDA call for 1 ms or more)"


class Slice(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int | None
    details: dict


def assert_only_known_fields(message):
    assert not len(UnknownFieldSet(message))
    for field, value in message.ListFields():
        for part in (value if field.is_repeated else [value]) if field.message_type else ():
            assert_only_known_fields(part)


def parsed(content):
    """The slices or (time, value) pairs of each track, by its name or tid, as Perfetto's own protos read them."""
    trace = Trace.FromString(content)
    assert_only_known_fields(trace)
    tracks, names, begun = defaultdict(list), {}, {}
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id == 1
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            interned = defaultdict(dict)
        for table, entries in packet.interned_data.ListFields():
            interned[table.name] |= {entry.iid: entry.ListFields()[1][1] for entry in entries}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.parent_uuid or track.parent_uuid in names
            names[track.uuid] = track.name or track.thread.tid
        if not packet.HasField("track_event"):
            continue
        happened, at_ns = packet.track_event, packet.timestamp
        found = tracks[names[happened.track_uuid]]
        if happened.type == TrackEvent.TYPE_COUNTER:
            found.append((at_ns, happened.double_counter_value))
        elif happened.type == TrackEvent.TYPE_SLICE_END:
            opened = begun.pop(happened.track_uuid)
            found.append(opened._replace(duration_ns=at_ns - opened.start_ns))
        else:
            details = {
                interned["debug_annotation_names"][detail.name_iid]: detail.uint_value
                or interned["debug_annotation_string_values"][detail.string_value_iid].decode()
                for detail in happened.debug_annotations
            }
            opened = Slice(interned["event_names"][happened.name_iid], at_ns, None, details)
            if happened.type == TrackEvent.TYPE_INSTANT:
                found.append(opened)
            else:
                begun[happened.track_uuid] = opened
    assert not begun
    return tracks


def exported(records, *window_s):
    out = io.BytesIO()
    write_perfetto(finished(records), out, *window_s)
    return parsed(out.getvalue())


def timeline(records):
    fold = Fold()
    for record in records:
        fold.add(record)
    return fold.timeline.spans


def test_a_perfetto_trace_has_calls_counters_and_findings():
    records = [*training(), Xid("GPU-0", EPOCH + SECOND, 79)]
    tracks, finding = exported(records), summarize(records).findings[0]
    upload, launch = tracks[41][:2]
    assert len(tracks[41]) == 20 * 13
    assert upload[:3] == ("cuMemcpyHtoDAsync", 0, 1_900_000)
    assert (upload.details["bytes"], upload.details["direction"]) == (19 << 20, "HtoD")
    assert launch[:3] == ("vectorized_elementwise_kernel<GeluBackward…>", 2_000_000, 4000)
    assert (launch.details["kernel"], launch.details["shape"]) == (GELU, "<<<64, 128>>>")
    assert tracks["Utilisation"][:2] == [(0, 85), (SECOND // 2, 78)]
    assert tracks["Xid"] == [Slice("Xid 79", SECOND, None, {})]
    assert tracks["00 verdict"][0][:3] == ("Verdict: problem", 0, 10 * SECOND)
    assert tracks[f"01 {finding.id}"][0].details["fix"] == finding.fix


def test_a_launch_has_the_name_that_came_after_it_until_its_handle_is_reused():
    launch = batch(event(subject=7))
    records = [*BEGINNING, launch, name(7, "lib.so", named=False), name(7, "old"), launch, name(7, "new\x1b"), launch]
    assert [call.name for call in exported(records)[41]] == ["old", "old", "new\\x1b"]


def test_untraced_time_is_no_stall_and_an_untimed_call_has_no_duration():
    day_ns = 86_400 * SECOND
    calls = batch(
        event(start_ns=EPOCH + day_ns, gap_us=70_000),
        event(gap_us=999),
        event(gap_us=500_000, flags=EventFlag.AFTER_PAUSE | EventFlag.UNTIMED),
    )
    tracks = exported([*BEGINNING, calls])
    assert [stall[1:3] for stall in tracks[STALLS]] == [(day_ns - 70_000_000, 70_000_000)]
    assert [call.duration_ns for call in tracks[41]] == [4000, 4000, None]


def test_a_counter_marks_where_the_last_reading_of_a_gpu_is_stale():
    cut = [each for each in training(12) if not (isinstance(each, GpuSample) and each.at_ns >= EPOCH + SECOND)]

    assert [value for _, value in exported(cut)["No readings"]] == [0] * 4 + [1] * 8
    assert "No readings" not in exported(training(12))


def test_a_window_keeps_only_its_own_calls_and_readings():
    tracks = exported(training(), 2, 3)
    assert len(tracks[41]) == 2 * 13
    assert [at_ns / SECOND for at_ns, _ in tracks["Utilisation"]] == [2, 2.5]


def test_names_stay_right_when_the_tables_fill_and_start_again(monkeypatch):
    roomy = exported(training())
    monkeypatch.setattr(packets, "MAX_INTERNED", 5)
    assert exported(training()) == roomy


def test_a_chart_breaks_where_nothing_was_traced_and_scales_a_part():
    seen = [launches(h1=100), launches(traced_ns=0, h1=0), launches(traced_ns=SECOND // 4, h1=25)]
    spans = timeline([*BEGINNING, *(interval(number, totals) for number, totals in enumerate(seen))])
    (chart,) = (chart for chart in charts(spans, ()) if chart.kind == "calls")
    assert [column.tip for column in chart.columns] == ["0.0 s: 200", "0.5 s: n/a", "1.0 s: 100"]
    assert (chart.line, chart.mean) == ("M0.0 0.0H333.3M666.7 50.0H1000.0", "150")


def test_a_long_gap_is_drawn_where_it_happened_and_an_open_one_is_unknown():
    ending = replace(launches(h1=1), gap_ns=3 * SECOND // 4)
    seen = [launches(h1=1), traces.totals(), ending, traces.totals()]
    spans = timeline([*BEGINNING, *(interval(number, totals) for number, totals in enumerate(seen))])
    (chart,) = (chart for chart in charts(spans, ()) if chart.kind == "stall")
    assert [column.tip.split()[-1] for column in chart.columns] == ["0%", "50%", "100%", "n/a"]


def test_a_trace_with_nothing_in_it_exports():
    assert "n/a: it needs traced calls" in html_report(summarize([TARGET]), ())
    assert exported([TARGET])["00 verdict"][0].name == "Verdict: inconclusive"


@pytest.mark.parametrize(("format", "suffix"), [("html", ".html"), ("perfetto", ".pftrace")])
def test_export_writes_a_private_file_beside_you_and_overwrites_nothing(tmp_path, format, suffix):
    path = saved(tmp_path / "slow.gpudebug", training())
    assert gpu_debug("export", path, "--format", format, cwd=tmp_path).returncode == 0
    written = path.with_suffix(suffix)
    assert written.stat().st_mode & 0o777 == 0o600
    assert b"example_gemm_128x64_tn" in written.read_bytes()
    again = gpu_debug("export", path, "--format", format, cwd=tmp_path)
    assert (again.returncode, again.stderr.splitlines()[0]) == (1, f"error: {written.name} exists")


def test_export_never_replaces_the_recording(tmp_path):
    path = saved(tmp_path / "r", training(2))
    before = path.read_bytes()
    assert gpu_debug("export", path, "--format", "html", "--output-file", path, "--overwrite").returncode == 2
    assert path.read_bytes() == before
