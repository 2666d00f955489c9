"""Stalls and their samples in the report, the live view and the exports."""

import io
import re

import pytest
from msgspec.structs import replace
from rich.text import Text

from kubectl_gpudebug.analysis.live.watch import Watch
from kubectl_gpudebug.analysis.model.summary import ErrorSummary
from kubectl_gpudebug.records.pod import EARLIER_XIDS
from kubectl_gpudebug.records.redaction import hide_secrets_in_code
from kubectl_gpudebug.records.stacks import StackSamples
from kubectl_gpudebug.records.trace import CALLS_IN_FLIGHT
from kubectl_gpudebug.views.html.flame import flame_graph
from kubectl_gpudebug.views.html.report import html_report
from kubectl_gpudebug.views.live.layout import draw
from kubectl_gpudebug.views.live.rows import Choices
from kubectl_gpudebug.views.perfetto.trace import write_perfetto
from tests.unit.sampled_job import LOOP, SampledJob, explained, pause, sampled_records, thread
from tests.unit.test_export import parsed
from tests.unit.test_live_view import snapshot_of
from tests.unit.test_stall_causes import FROM_WORKERS, IN_A_WORKER, ITEM
from tests.unit.test_still_threads import printed
from tests.unit.traces import EPOCH, SECOND, finished

MARKUP = "</text><script>alert(1)</script>"
TWO_CAUSES = SampledJob(
    pause(75, thread(*FROM_WORKERS, state="lock"), worker=thread(ITEM, *IN_A_WORKER)),
    pause(25, thread(f"/app/log.py:5:{MARKUP}", LOOP, state="sleep")),
)
OPTIONS = {"workers": 2, "source": {"/app/data.py:8": "return decode(path)"}}


def test_the_flame_graph_divides_the_stalled_time_by_cause_and_follows_a_wait_into_the_workers():
    summary = explained(TWO_CAUSES, **OPTIONS)
    boxes = {box.text: box for box in flame_graph(summary)}

    assert (boxes["loader"].x_pct, boxes["loader"].y) == (0, 0)
    assert boxes["blocking-call"].x_pct == boxes["loader"].width_pct == pytest.approx(75, abs=5)
    assert boxes["data.py:8 (Clips.__getitem__)"].width_pct == boxes["workers"].width_pct == boxes["loader"].width_pct
    page = html_report(summary, ())
    assert "data.py:8 (Clips.__getitem__)</text>" in page
    assert "<script>" not in page


def test_perfetto_has_each_sample_on_its_threads_track():
    records = list(sampled_records(TWO_CAUSES, **OPTIONS))
    write_perfetto(finished(records), out := io.BytesIO())
    tracks = parsed(out.getvalue())

    assert len(tracks["Python: MainThread"]) == explained(TWO_CAUSES).processes[0].python.samples
    first = tracks["Python, worker 100: MainThread"][0]
    assert (first.name, first.details["source"]) == ("data.py:8 (Clips.__getitem__)", "return decode(path)")


def test_at_80_by_24_the_live_view_shows_the_steps_and_the_line_above_the_fix():
    snapshot = snapshot_of(sampled_records(TWO_CAUSES, **OPTIONS))
    lines = [line.plain for line in draw(snapshot, Choices(), Text(), 80, 24).lines]

    assert re.search(r"6\.\d steps/s", lines[1])
    assert "Where  data.py:8 (Clips.__getitem__): `return decode(path)`" in lines[3]
    assert "Fix" in lines[4]
    assert any("41 MainThread" in line.plain for line in draw(snapshot, Choices(zoom="trace"), Text(), 120, 24).lines)


def test_a_cause_that_shows_after_its_finding_was_raised_is_told_once():
    records = (
        each
        for each in sampled_records(TWO_CAUSES, **OPTIONS)
        if getattr(each, "at_ns", 0) > EPOCH + 6 * SECOND or not isinstance(each, StackSamples)
    )
    watch = Watch()
    changes = [change for record in records for change in watch.add(record)]

    assert [(each.state, each.finding.cause) for each in changes] == [
        ("raised", cause) for cause in (None, "loader", "blocking-call")
    ]


def test_a_healthy_report_drops_stall_sites_harmless_codes_and_blind_spots_that_always_hold():
    summary = explained(SampledJob(pause(3, thread("/app/log.py:5:report", LOOP))))
    not_ready = ErrorSummary(api="cuEventQuery", code=600, name="CUDA_ERROR_NOT_READY", count=9, estimated_count=None)
    summary = replace(summary, errors=(not_ready,), blind_spots=(CALLS_IN_FLIGHT, EARLIER_XIDS))
    assert (summary.verdict, summary.processes[0].python.stalls[0].place) == ("healthy", "log.py:5 (report)")

    for text in (printed(summary), html_report(summary, ())):
        assert not re.search("log.py:5|NOT_READY|(?i:blind spot)", text.partition("<body>")[2] or text)
    assert "41 MainThread" in printed(summary)
    assert "NVML is missing" in printed(replace(summary, blind_spots=(CALLS_IN_FLIGHT, "NVML is missing")))


@pytest.mark.parametrize(
    "line",
    [
        'api_key = "hunter2"',
        "self.password: str = 'hunter2'",
        'get(url, auth=HTTPBasicAuth("bob", "hunter2"))',
        'run(["curl", "-u", "bob:hunter2"])',
        'post("https://chat.example/services/T0/hunter2")',
        'call("db", "admin", "hunter2',
        'ftp.login("bob", "hunter")  # hunter2',
        'login(token="hunter2")',
        'os.environ["WANDB_API_KEY"] = "hunter2"',
        'os.environ.get("DB_PASSWORD", "hunter2")',
        'get(url, auth=("me", "hunter2"))',
        'post(url, headers={"Authorization": f"Bearer hunter2"})',
        'connect("postgres://me:hunter2@db/runs")',
        'wandb.login("hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")',
    ],
)
def test_a_secret_in_a_line_of_code_is_masked(line):
    assert "hunter" not in hide_secrets_in_code(line)


@pytest.mark.parametrize(
    "line", ["for x, y in loader:", "ids = tok(texts, max_length=128)", 'save(m, "ckpt.pt")', "attn(key=k, value=v)"]
)
def test_ordinary_code_is_left_as_it_is(line):
    assert hide_secrets_in_code(line) == line
