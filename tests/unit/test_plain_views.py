import json
import re
import subprocess
import sys
from io import StringIO
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.comparison.answer import Comparison
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.events import EventFlag
from kubectl_gpudebug.records.gpu import Xid
from kubectl_gpudebug.records.trace import ProcessExit
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.kernel_names import short_name
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.explanation import print_explanation
from kubectl_gpudebug.views.grid import elide
from kubectl_gpudebug.views.json import print_json
from kubectl_gpudebug.views.ndjson import stream_ndjson
from kubectl_gpudebug.views.report import print_report
from kubectl_gpudebug.views.stream import stream_text
from tests.unit import traces
from tests.unit.traces import GELU, HOSTILE, batch, event, finished, interval, start, totals, training

OUTPUTS = {
    "stream": stream_text,
    "ndjson": stream_ndjson,
    "json": lambda source, out: print_json(summarize(source), out),
    "report": lambda source, out: print_report(summarize(source), out),
    "explanation": lambda source, out: print_explanation(summarize(source), out),
    "brief": lambda source, out: print_report(summarize(source), out, brief=True),
}


@pytest.fixture(autouse=True)
def _no_forced_colour(monkeypatch):
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)


def shown(output, records, *end):
    out = StringIO()
    OUTPUTS[output](finished(records, *end), out)
    return out.getvalue()


def ndjson(records):
    return [json.loads(line) for line in shown("ndjson", records).splitlines()]


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def fields_in(kind):
    """Those of the structs within a type too."""
    for field in getattr(kind, "fields", ()):
        if not field.name.startswith("_"):
            yield field.name
            yield from fields_in(field.type)
    for inner in (*getattr(kind, "types", ()), *filter(None, [getattr(kind, "item_type", None)])):
        yield from fields_in(inner)


def test_json_has_every_field_of_the_contract():
    contract = {
        "processes": {"pod", "pid", "command", "rank", "gpu_uuids"},
        "calls": {"api", "count", "errors", "total_ns", "p50_ns", "p99_ns"},
        "kernels": {"name", "named", "count"},
        "copies": {"direction", "count", "bytes", "failed_bytes"},
        "errors": {"api", "code", "name", "count"},
        "gpus": {"uuid", "name", "utilization_pct", "memory_used_bytes", "time"},
    }

    summary = json.loads(shown("json", training(2)))

    assert {table: fields - set(summary[table][0]) for table, fields in contract.items()} == {
        t: set() for t in contract
    }
    assert (summary["schema"], summary["duration_s"], summary["verdict"]) == ("gpu-debug/v1", 1, "inconclusive")
    assert set(summary["time"]) == {"gpu_busy_pct", "host_stall_pct", "between_calls_pct"}
    assert sum(summary["time"].values()) == pytest.approx(100)
    assert summary["tracer"].items() >= {"overhead_pct": 0.8, "coverage_pct": 100, "dropped_events": 0}.items()
    assert (summary["target"]["pod"], summary["target"]["pid"], summary["findings"]) == ("trainer-0", None, [])
    assert summary["kernels"][0]["name"] == summary["processes"][0]["kernels"][0]["name"] == GELU


def test_the_manual_names_every_field_and_type_of_line():
    lines = ndjson([*training(2), Xid("GPU-0", 0, 79), ProcessExit(1, 0)])
    manual = (Path(__file__).parents[2] / "docs/output.md").read_text()

    names = keys_in(lines) | {line["type"] for line in lines} | set(fields_in(msgspec.inspect.type_info(Comparison)))
    assert sorted(names - set(re.findall(r"`(\w+)`", manual))) == []


def test_every_ndjson_line_is_typed_and_the_last_is_the_json_summary():
    lines = ndjson(training(2))

    assert {line["schema"] for line in lines} == {"gpu-debug/v1"}
    assert lines[-1] == {"type": "summary"} | json.loads(shown("json", training(2)))
    assert sum(line["type"] == "call" for line in lines) == 26
    assert [line["calls"][0]["count"] for line in lines if line["type"] == "interval"] == [3000, 3000]


def test_ndjson_calls_carry_their_arguments_and_the_name_of_their_error():
    calls = batch(
        event(subject=7, grid_x=64, grid_y=2, block_x=128, stream=0xAB, start_ns=traces.EPOCH + traces.HALF),
        event(traces.UPLOAD, "HtoD", subject=4096, flags=EventFlag.UNTIMED),
        event(traces.ALLOC, subject=1 << 40, code=2),
    )
    failure = interval(0, totals(errors=[traces.OUT_OF_MEMORY]))

    lines = ndjson([start(), traces.process(), calls, traces.name(7, "gemm"), failure])

    launch, copy, alloc = (line for line in lines if line["type"] == "call")
    assert (launch["kernel"], launch["grid"], launch["block"]) == ("gemm", [64, 2, 1], [128, 1, 1])
    assert (launch["stream"], launch["at_s"], launch["pid"], launch["duration_ns"]) == ("0xab", 0.5, 41, 4000)
    assert (copy["bytes"], copy["direction"], copy["duration_ns"], copy["code"]) == (4096, "HtoD", None, None)
    assert (alloc["code"], alloc["error"]) == (2, "CUDA_ERROR_OUT_OF_MEMORY")


def test_ndjson_keeps_the_calls_of_a_trace_cut_before_their_interval():
    assert [line["type"] for line in ndjson([start(), batch(event())])] == ["start", "call", "summary"]


def test_the_stream_has_a_line_a_second_with_a_few_calls_and_each_notice():
    lines = shown("stream", [*training(10), Xid("GPU-0", 0, 79), ProcessExit(1, 0)]).splitlines()

    rates = [line for line in lines if "6,000 launches/s, 40 copies/s (HtoD 380 MiB/s" in line]
    assert [line.split()[0] for line in rates] == ["1.0s", "2.0s", "3.0s", "4.0s", "5.0s"]
    assert rates[0].endswith("1 CUDA_ERROR_OUT_OF_MEMORY | GPU 78%, 31.0 GiB, 512 W, 61°C")
    assert sum("e.g. cu" in line for line in lines) == 10
    for notice in ("process 41: python", "blind spot: Kernels inside", "Xid 79", "process 41 exited"):
        assert sum(notice in line for line in lines) == 1


def test_a_storm_of_processes_does_not_flood_the_stream():
    lines = shown("stream", [start(), *map(traces.process, range(1000)), interval(0), interval(1)]).splitlines()

    assert len(lines) < 40
    assert "and 968 more notices" in lines[-2]


def test_the_report_leads_with_findings_and_the_brief_one_has_no_tables():
    finding = Finding(id="x", severity="warning", title="The GPU waits", evidence=("5 stalls", "of 70 ms"), fix="Load")
    summary = replace(summarize(training(2)), verdict="problem", findings=(finding,))
    full, brief = StringIO(), StringIO()

    print_report(summary, full)
    print_report(summary, brief, brief=True)

    answer = "WARNING  The GPU waits\n  Why    5 stalls\n         of 70 ms\n  Fix    Load\n\nTraced ml/trainer-0"
    assert full.getvalue().startswith(answer)
    assert brief.getvalue().startswith(answer)
    assert re.search(r"^cuLaunchKernel +6,000 +6,000 +4.0 µs +19.5 µs", full.getvalue(), re.MULTILINE)
    assert "HOST p50" not in brief.getvalue()
    assert "Kernels inside a CUDA graph" in brief.getvalue()


def test_the_report_says_why_a_trace_ended_early():
    assert "The agent failed\n           killed by signal 9" in shown(
        "brief", training(1), "agent-failed", "killed by signal 9"
    )


@pytest.mark.parametrize("output", ["stream", "report", "explanation"])
def test_calls_that_no_probe_could_see_are_not_shown_as_zero(output):
    text = shown(output, [start("none"), interval(0), interval(1)])

    assert "n/a: no probes" in text
    assert "launches/s" not in text


@pytest.mark.parametrize("output", OUTPUTS)
def test_text_from_the_target_cannot_steer_the_terminal(output):
    text = shown(output, training(2, text=HOSTILE), "agent-failed", HOSTILE)

    assert text.replace("\n", "").isprintable()
    assert "[bold red]x[/] [/nope]" in text


def test_json_keeps_hostile_names_intact():
    assert ndjson(training(1, text=HOSTILE + "😀"))[-1]["kernels"][0]["name"] == HOSTILE + "😀"


def test_printable_spells_out_controls_and_keeps_other_scripts():
    assert printable("a\x1b[2J\x9b\u202e\n\udc80 é 核") == r"a\x1b[2J\x9b\u202e\n\udc80 é 核"


def test_plain_outputs_do_not_load_textual():
    modules = ", ".join(f"kubectl_gpudebug.views.{name}" for name in ("stream", "ndjson", "json", "report"))

    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'textual' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (GELU, "vectorized_elementwise_kernel<GeluBackward…>"),
        ("void a::(anonymous namespace)::pool<float, 2>(float*, a::Shape<int>)", "pool<float…>"),
        ("void a::each<4, a::BinaryFunctor<float, a::b::DivFunctor<float> > >(int)", "each<DivFunctor…>"),
        ("void cutlass::Kernel<gemm_64x64_nt>(gemm_64x64_nt::Params)", "cutlass::Kernel<gemm_64x64_nt>"),
        ("ring::all_reduce(Comm*, unsigned long)", "all_reduce"),
        ("triton_fused_add_0", "triton_fused_add_0"),
        ("<(::", "<(::"),
    ],
)
def test_short_names_keep_the_telling_part(name, short):
    assert short_name(name) == short


def test_a_narrow_column_cuts_the_function_before_its_telling_argument():
    assert elide("vectorized_elementwise_kernel<GeluBackward…>", 26) == "vectorized…<GeluBackward…>"
    assert elide("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", 24) == "CUDA_ERROR_…OF_RESOURCES"


def test_rounding_never_shows_a_little_as_nothing_or_nearly_all_as_all():
    assert [units.percent(value) for value in (0, 0.2, 99.8, 100, None)] == ["0%", "<1%", "99%", "100%", "n/a"]
    assert [units.rate(value) for value in (0, 0.001, 0.5, 1234.4)] == ["0", "<0.1", "0.5", "1,234"]
