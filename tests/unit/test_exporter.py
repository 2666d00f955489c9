import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.diagnosis import all_rules
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter import node as exporter
from kubectl_gpudebug.monitor.exporter.node import Reader
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample, Xid
from kubectl_gpudebug.records.totals import CallTotals, ErrorTotals
from kubectl_gpudebug.records.trace import BlindSpot, ProcessExit, Target
from tests.bed.tools import prometheus_program
from tests.unit import traces as t
from tests.unit.scrapes import Node, feed

FAULT = ErrorTotals(t.SYNC, 700, "CUDA_ERROR_ILLEGAL_ADDRESS", 1)


@pytest.fixture
def node():
    return Node()


def everything(text=None):
    yield from t.training(gpus=2, text=text)
    yield Xid(f"GPU-0{text or ''}", t.EPOCH, 79)
    yield GpuSample(f"GPU-1{text or ''}", t.EPOCH, throttle_reasons=("power-cap",))
    yield from (t.interval(number, t.launches(h1=3000)) for number in range(20, 26))


def test_a_trace_gives_its_totals_in_base_units(node):
    node.trace(t.training(intervals=20))
    scrape = node.scrape()
    ours = {"namespace": "ml", "pod": "trainer-0", "container": "train"}
    assert scrape.value("cuda_calls_total", api="cuLaunchKernel", operation="launch", **ours) == 60_000
    assert scrape.value("estimated_cuda_calls_total", operation="launch") == 60_000
    assert scrape.value("estimated_launches_per_second") == 6000
    assert scrape.value("copy_bytes_total", direction="HtoD") == 20 * (190 << 20)
    assert scrape.value("estimated_copy_bytes_per_second", direction="HtoD") == 380 << 20
    assert scrape.value("cuda_errors_total", error="CUDA_ERROR_OUT_OF_MEMORY", kind="out-of-memory") == 1
    launches = [row.value for row in scrape.rows("cuda_call_duration_seconds_bucket", operation="launch")]
    assert launches == [58_000, 58_000, *[60_000] * 10]
    assert scrape.value("cuda_call_duration_seconds_sum", operation="sync") == pytest.approx(8.4)
    assert 0.6 < scrape.value("gpu_utilization_ratio", uuid="GPU-0") < 0.8
    assert scrape.value("gpu_sm_clock_hertz") == 1.98e9
    assert scrape.value("gpu_info", model="Example GPU 80GB", index="0", mig="false") == 1
    assert scrape.value("process_gpu_memory_bytes", pid="41") == 30 << 30
    assert scrape.value("tracer_overhead_ratio") == pytest.approx(0.008)
    assert sum(row.value for row in scrape.rows("estimated_time_ratio")) == pytest.approx(1)
    assert scrape.value("process_info", program="python") == 1
    assert "batch-size" not in scrape.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [None, t.HOSTILE + '"\\} 1\nfake_metric 1\udc80' + "x" * 5000], ids=["plain", "hostile"]
)
def test_promtool_accepts_every_metric_whatever_the_target_calls_things(node, text):
    node.trace([*everything(text), BlindSpot(text or "key", "text")], Target(text, text, text, text, text))
    scrape = node.scrape()
    command = [prometheus_program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=scrape.text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert set(re.findall(r"^# TYPE (\w+)", scrape.text, re.MULTILINE)) == {each.name for each in metrics.METRICS}
    assert all(value.isprintable() and len(value) <= 253 for row in scrape.samples for value in row.labels.values())


def test_untraced_time_is_filled_in_smoothly_and_only_in_the_estimates(node):
    sink = node.trace([t.start(), t.process()])
    estimates = []
    for number in range(200):
        window = t.launches(traced_ns=t.HALF * 4 // 5, h1=4000)
        sink.add(t.interval(number, t.totals(traced_ns=0) if number % 10 else window))
        if number % 25 == 24:
            estimates.append(node.scrape().value("estimated_cuda_calls_total", operation="launch"))
    scrape = node.scrape()
    assert scrape.value("cuda_calls_total") == 80_000
    assert scrape.value("tracer_coverage_ratio") == pytest.approx(0.08)
    assert scrape.value("estimated_launches_per_second") == pytest.approx(10_000)
    assert [after - before for before, after in pairwise(estimates)] == pytest.approx([125_000] * 7)


@pytest.mark.parametrize(
    ("start", "totals", "absent"),
    [
        (t.start("none"), (), "cuda_|copy|launches|time_ratio"),
        (t.start(), (t.totals(traced_ns=0),), "cuda_calls|errors|copy|launches|time_ratio"),
        (t.start(return_probes=False), (t.totals(calls=[CallTotals(t.LAUNCH, 5)]),), "errors|duration"),
        (t.start(), (t.totals(calls=[CallTotals(t.LAUNCH, 5)]),), "errors|duration"),
    ],
    ids=["no probes", "never traced", "no return probes", "none for this process"],
)
def test_what_is_unknown_is_absent(node, start, totals, absent):
    node.trace([start, Gpu("GPU-0"), GpuSample("GPU-0", t.EPOCH, power_w=float("nan")), t.interval(0, *totals)])
    names = {row.name for row in node.scrape().samples}
    assert not [name for name in names if re.search(f"{absent}|_gpu_(?!info)", name)]


def test_old_readings_give_way_to_their_age(node):
    node.trace(t.training())
    node.now_s += 100
    scrape = node.scrape()
    assert scrape.value("data_age_seconds") == pytest.approx(100, abs=1)
    assert scrape.rows("cuda_calls_total")
    assert not any(map(scrape.rows, ("gpu_utilization_ratio", "estimated_launches_per_second", "verdict")))


def test_a_benign_answer_is_no_part_of_the_error_rate(node):
    polling = ErrorTotals(t.SYNC, 600, "CUDA_ERROR_NOT_READY", 50)
    node.trace([t.start(), t.interval(0, t.totals(errors=[polling, FAULT]))])
    scrape = node.scrape()
    assert scrape.value("cuda_errors_total", kind="benign") == 50
    assert scrape.value("estimated_cuda_errors_per_second") == 2


def test_a_scraper_sees_the_increase_of_an_error_that_ended_its_container_between_scrapes(node):
    reader = Reader()
    node.scrape(reader)
    node.trace([t.start(), t.interval(0, t.totals(errors=[FAULT])), Xid("GPU-0", t.EPOCH, 31)]).close()
    assert "trainer-0" not in node.scrape().text
    scrapes = [node.scrape(reader) for _ in range(3)]
    for name in ("cuda_errors_total", "estimated_cuda_errors_total", "gpu_xid_errors_total"):
        assert [scrape.value(name) for scrape in scrapes] == [0, 1, None]


def test_a_new_scraper_sees_no_increase_in_an_old_error(node):
    node.trace([t.start(), t.interval(0, t.totals(errors=[FAULT]))])
    reader = Reader()
    assert [node.scrape(reader).value("cuda_errors_total") for _ in range(2)] == [1, 1]


def test_series_go_with_their_process_and_their_container(node):
    empty = len(node.scrape().samples)
    sink = node.trace(t.training())
    before = len(node.scrape().samples)
    for id in range(2, 202):
        feed(sink, [t.process(id), t.interval(20, t.launches(id, h1=1)), ProcessExit(id, t.EPOCH)])
    assert [row.labels["pid"] for row in node.scrape().rows("process_info")] == ["41"]
    assert len(node.scrape().samples) <= before + 4  # findings may differ
    sink.close()
    assert len(node.scrape().samples) == empty


def test_a_restarted_container_takes_over_its_series(node):
    old = node.trace(t.training(intervals=5))
    node.trace(t.training(intervals=1))
    assert node.scrape().value("cuda_calls_total", operation="launch") == 3000
    old.close()
    assert node.scrape().value("cuda_calls_total", operation="launch") == 3000


def test_a_gpu_is_marked_shared_by_a_neighbour_or_by_memory_that_is_not_ours(node):
    def holding(uuid, used_bytes):
        yield from (t.start(), t.process())
        for number in range(5):
            yield GpuSample(uuid, t.EPOCH, 50, used_bytes, processes=(GpuProcess(41, 1 << 30),))
            yield t.interval(number, t.launches(h1=1))

    pods = {"a": ("GPU-0", 1 << 30), "b": ("GPU-0", 1 << 30), "c": ("GPU-1", 1 << 30), "d": ("GPU-2", 3 << 30)}
    for pod, readings in pods.items():
        node.trace(holding(*readings), replace(t.TARGET, pod=pod))
    assert [node.scrape().value("gpu_shared", pod=pod) for pod in pods] == [1, 1, 0, 1]


def test_series_are_bounded_for_a_container_and_for_the_node(node, monkeypatch):
    errors = [ErrorTotals(t.LAUNCH, code, f"error {code}", 1) for code in range(1000, 1500)]
    node.trace([*t.training(intervals=1, gpus=100, processes=40), t.interval(1, t.totals(errors=errors))])
    scrape = node.scrape()
    assert len(scrape.rows("cuda_errors_total")) == 33
    assert sum(row.value for row in scrape.rows("cuda_errors_total")) == 500
    assert len([row for row in scrape.samples if "pod" in row.labels]) <= exporter.MAX_CONTAINER_SERIES

    monkeypatch.setattr(exporter, "MAX_NODE_SERIES", 500)
    for pod in range(9):
        node.trace(t.training(), replace(t.TARGET, pod=str(pod)))
    scrape = node.scrape()
    assert len([row for row in scrape.samples if "pod" in row.labels]) <= 500
    assert len(scrape.rows("estimated_launches_per_second")) == 10
    assert scrape.value("monitor_omitted_series") > 500


def test_findings_are_ranked_by_importance(node):
    node.trace(everything())
    scrape = node.scrape()
    assert scrape.value("finding_active", finding="cuda-errors", severity="critical", category="fault") == 1
    assert scrape.value("finding_rank", finding="cuda-errors") == 1
    assert [row.labels["verdict"] for row in scrape.rows("verdict") if row.value] == ["problem"]
    security = {id for id, rule in all_rules().items() if rule.category == "security"}
    assert security == {"suspected-mining", "unapproved-kernel", "d2h-spike"}


def test_the_docs_list_each_metric_with_its_type_and_labels():
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(gpu_debug_\w+)` \| (\w+) \|(.*?)\|", page, re.MULTILINE)
    documented = {name: (type, set(re.findall(r"`(\w+)`", labels))) for name, type, labels in rows}
    assert documented == {each.name: (each.type, {*each.labels} - {*metrics.CONTAINER}) for each in metrics.METRICS}
