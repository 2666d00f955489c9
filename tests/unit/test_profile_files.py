"""Profiler traces as people save them, and files that are none."""

import gzip
import json
import os
import random
import subprocess
import sys

import pytest

from kubectl_gpudebug.commands.files.saved_trace import saved_trace_named
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.profiles import chrome_json, events
from tests.unit.in_process import gpu_debug
from tests.unit.profiled_job import GEMM, START_US, Profiled, read, training
from tests.unit.test_export import parsed
from tests.unit.traces import HOSTILE

JOB = Profiled(training(load_us=20_000))
TEXT = JOB.text()


def figures(content, tmp_path):
    path = tmp_path / "trace.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    summary = read(path)
    return summary.time, summary.kernels, summary.copies, summary.calls, [each.cause for each in summary.findings]


def as_in_2021(event):
    old = {"cuda_runtime": "Runtime", "kernel": "Kernel", "gpu_memcpy": "Memcpy", "user_annotation": "Operator"}
    return event | {
        "cat": old[event["cat"]],
        "tid": f"stream {event['tid']}" if not event["pid"] else str(event["tid"]),
    }


def rewritten(change, *more):
    return json.dumps({"traceEvents": [*map(change, JOB.events), *more]})


SAVED = {
    "gzipped under a plain name": gzip.compress(TEXT.encode()),
    "indented, with CRLF and a byte-order mark": JOB.text(indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "keys sorted, no spaces": JOB.text(sort_keys=True, separators=(",", ":")),
    "in no order": json.dumps({"traceEvents": random.Random(1).sample(JOB.events, len(JOB.events))}),
    "the 2021 format": rewritten(as_in_2021),
    "negative thread ids": rewritten(lambda event: event | {"tid": -event["tid"]}),
    "times as text": rewritten(lambda event: event | {"ts": f"{event['ts']}.000"}),
    "versioned names": TEXT.replace("cudaMemcpyAsync", "cudaMemcpyAsync_v3020").replace("Kernel", "Kernel_ptsz"),
    "an infinite ratio": TEXT.replace('"bytes":', '"memory bandwidth (GB/s)": inf, "group": , "bytes":'),
    "names that were not escaped": TEXT.replace("Step#1", 'Step#1 "C:\\users"').replace("trace.json", "C:\\x.json"),
    "bytes that are no text": TEXT.replace("trace.json", "tr\x01\xffce").encode("latin-1"),
    "events that are not work": rewritten(
        lambda event: event,
        JOB.events[3] | {"cat": "gpu_user_annotation", "dur": 10**6},
        JOB.events[3] | {"cat": "kernel", "ts": 0, "dur": START_US},
        {
            "ph": "X",
            "cat": "cuda_runtime",
            "name": "cudaEventQuery",
            "pid": 7,
            "tid": 9,
            "ts": START_US + 10**6,
            "dur": 2,
        },
        {"ph": "M", "name": "process_name", "pid": "Spans", "args": {"name": [{"id": 1}, {"id": 2}]}},
    ),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(how, tmp_path):
    assert figures(SAVED[how], tmp_path) == figures(TEXT, tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_it_does_not_matter_where_the_pieces_end(seed, tmp_path, monkeypatch):
    tricky = {"note": '}, {"name": "x"', "nested": [{"name": "a"}, {"name": "b"}]}
    document = {"traceEvents": [each | {"args": each["args"] | tricky} for each in JOB.events]}
    text = json.dumps(document | {"deviceProperties": [{"id": 0}, {"id": 1}] * 40}, indent=seed % 2 or None)
    expected = figures(TEXT, tmp_path)
    monkeypatch.setattr(chrome_json, "PIECE_CHARACTERS", random.Random(seed).randrange(30, 3000))

    assert figures(text, tmp_path) == expected


def without(*categories):
    return json.dumps({"traceEvents": [event for event in JOB.events if event["cat"] not in categories]})


REFUSED = {
    "is CPU-only": without("cuda_runtime", "kernel", "gpu_memcpy"),
    "no work on the GPU": without("kernel", "gpu_memcpy"),
    "no CUDA calls": without("cuda_runtime"),
    "AMD": TEXT.replace('"name": "cuda', '"name": "hip'),
    "is cut short": TEXT[: len(TEXT) // 2],
    "cut short: it": gzip.compress(TEXT.encode())[:-200],
    "ends in the middle": TEXT[:40],
    "is damaged": TEXT.replace('"dur": 1000,', '"dur" 1000,', 1),
    "strange arguments": TEXT.replace("[132, 1, 1]", '"wide"'),
    "none of the PyTorch profiler's events": '{"traceEvents": [{"name": "RunTask", "cat": "v8", "ts": 1, "dur": 2}]}',
    "neither a gpu-debug recording nor": '{"apiVersion": "v1", "kind": "Pod"}',
    "a bare list of events": json.dumps(JOB.events),
    "is empty": "",
    "as a merged trace does": rewritten(lambda event: event, *Profiled(training(), pid=8).events),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_any_other_file_gets_an_error_that_names_the_cause(cause, tmp_path):
    content = REFUSED[cause]
    (tmp_path / "t.json").write_bytes(content if isinstance(content, bytes) else content.encode())

    done = gpu_debug("explain", "t.json", cwd=tmp_path)

    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr.splitlines()[0]
    assert done.stderr.splitlines()[1:]


def test_a_trace_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 50)
    with pytest.raises(GpuDebugError, match="more than 50 events"):
        read(JOB.save(tmp_path / "t.json"))


def test_a_folder_passes_over_what_is_no_gpu_trace_and_takes_each_ranks_latest(tmp_path):
    for rank in range(2):
        Profiled(training(), rank=rank, world_size=4, pid=rank + 1).save(tmp_path / f"{rank}.pt.trace.json.gz")
    earlier = Profiled(training(load_us=50_000), rank=1, world_size=4)
    earlier.header["baseTimeNanoseconds"] = -(10**10)
    earlier.save(tmp_path / "earlier.json")
    (tmp_path / "front-end.json").write_text(REFUSED["is CPU-only"])

    done = gpu_debug("explain", tmp_path, "-o", "json")

    summary = json.loads(done.stdout)
    assert ([each["rank"] for each in summary["processes"]], summary["verdict"]) == ([0, 1], "healthy")
    assert "2 of the job's 4 ranks" in summary["blind_spots"][1]
    assert "earlier.json is left out" in done.stderr
    assert "front-end.json is CPU-only" in done.stderr


@pytest.mark.parametrize("name", ["pod-{}.json", "rank{}/trace.json"])
def test_ranks_are_told_apart_without_their_numbers_in_the_files(tmp_path, name):
    for rank in range(3):
        (path := tmp_path / name.format(rank)).parent.mkdir(exist_ok=True)
        job = Profiled(training(), pid=1)
        job.header["baseTimeNanoseconds"] = rank * 1000
        job.save(path)

    assert [each.rank for each in read(tmp_path).processes] == ([0, 1, 2] if "/" in name else [None] * 3)


def test_a_folder_of_different_runs_is_refused(tmp_path):
    Profiled(training(), rank=0, world_size=2).save(tmp_path / "a.json")
    Profiled(training(), rank=1, world_size=8).save(tmp_path / "b.json")
    assert "not the ranks of one run" in gpu_debug("explain", tmp_path).stderr


def test_a_folder_with_a_pods_name_stands_for_the_pod_unless_it_holds_traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "llama").mkdir()
    (folder / "config.json").write_text("{}")
    assert saved_trace_named("llama") is None
    JOB.save(folder / "rank0.json")
    assert saved_trace_named("llama").samefile(folder)


def test_the_exports_hold_the_gpus_own_work(tmp_path):
    JOB.save(tmp_path / "run.json.gz")
    for format in ("html", "perfetto"):
        assert gpu_debug("export", "run.json.gz", "--format", format, cwd=tmp_path).returncode == 0

    page = (tmp_path / "run.html").read_text()
    assert "measured by the profiler" in page
    assert "KERNEL CLASSES" in page
    on_gpu = parsed((tmp_path / "run.pftrace").read_bytes())["Stream 7"]
    assert sum(each.duration_ns for each in on_gpu if each.name == GEMM) == 80 * 1_000_000


@pytest.mark.parametrize("ranks", [1, 2])
def test_gaps_are_charted_for_one_rank_but_not_added_up_over_several(ranks, tmp_path):
    (folder := tmp_path / "run").mkdir()
    for rank in range(ranks):
        Profiled(training(load_us=20_000), rank=rank, world_size=ranks, pid=rank + 1).save(folder / f"{rank}.json")

    assert gpu_debug("export", "run", "--format", "html", cwd=tmp_path).returncode == 0

    page = (tmp_path / "run.html").read_text()
    assert "Launches a second" in page
    assert ("In gaps of 1 ms or more" in page) == (ranks == 1)


@pytest.mark.parametrize("output", ["text", "json", "ndjson"])
def test_a_traces_text_stays_text(output, tmp_path):
    def step(job):
        with job.python(f"{HOSTILE}(1): {HOSTILE}"), job.span(HOSTILE):
            job.work(30_000)
        job.launch(1000, 10, name=HOSTILE)

    job = Profiled(step)
    job.header["deviceProperties"][0]["name"] = HOSTILE

    done = gpu_debug("explain", job.save(tmp_path / "t.json"), "-o", output, "--fail-on", "warning")

    assert done.returncode == 3
    assert "[bold red]" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()


def test_a_terminal_without_unicode_still_gets_the_report(tmp_path):
    command = [sys.executable, "-m", "kubectl_gpudebug", "explain", JOB.save(tmp_path / "t.json")]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert b"The GPU waits for input" in done.stdout
