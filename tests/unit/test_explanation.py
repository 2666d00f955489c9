from io import StringIO

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.host import HostSummary
from kubectl_gpudebug.analysis.model.stacks import Site, Sites
from kubectl_gpudebug.analysis.model.time_split import ProcessPace, ThreadTime, TimeSplit
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.pod import LogError, PodEvent, PodHistory, Termination
from kubectl_gpudebug.records.stacks import Frame
from kubectl_gpudebug.records.trace import TraceEnd
from kubectl_gpudebug.views.explanation import print_explanation
from tests.unit import traces


def explained(summary):
    print_explanation(summary, out := StringIO())
    return out.getvalue()


def test_the_answer_comes_first_and_then_what_it_rests_on():
    summary = summarize(traces.training(processes=2))
    shares = {"launch_pct": 40, "copy_pct": 5, "sync_pct": 20, "memory_pct": 0, "outside_pct": 35}
    pace = ProcessPace(steps_per_s=5, threads=(ThreadTime(tid=7, calls_per_s=6000, **shares),))
    python = Sites(samples=9, stalls=(Site(frame=Frame("/app/dataset.py", 88, "load"), stack=(), share_pct=90),))
    summary = replace(
        summary,
        verdict="problem",
        findings=(Finding(id="x", severity="warning", title="The GPU waits", evidence=("5 stalls",), fix="Load"),),
        time=TimeSplit(gpu_busy_pct=61, host_stall_pct=29, between_calls_pct=10),
        processes=tuple(replace(process, pace=pace, python=python) for process in summary.processes),
        host=HostSummary(cpu_limit_cores=2, cpu_used_cores=1.9, throttled_pct=40, throttled_before_pct=38),
    )

    text = explained(summary)

    in_order = (
        "Traced ml/trainer-0 on node-a for 10.0 s\n\nWARNING  The GPU waits\n  Why    5 stalls\n  Fix    Load\n",
        "an estimate",
        "GPU busy 61%, host stalls 29%, between calls 10%",
        "OUTSIDE CUDA",
        "dataset.py:88 (load), 90% of samples",
        "1.9 cores used of a limit of 2, throttled in 40% of periods (38% before the trace)",
        "disk n/a, network n/a",
        "Example GPU 80GB",
        "BLIND SPOTS",
    )
    places = [text.index(part) for part in in_order]
    assert (places[0], places) == (0, sorted(places))
    assert text.count("dataset.py") == 1


def test_healthy_says_so_and_inconclusive_says_why():
    summary = summarize(traces.training(2))

    assert "INCONCLUSIVE  Less than 2 s has been traced" in explained(replace(summary, findings=()))
    assert "HEALTHY  No problem in this window" in explained(replace(summary, verdict="healthy"))


def test_a_pod_that_was_not_traced_has_its_history_and_no_figures():
    history = PodHistory(
        phase="Running",
        restart_count=3,
        reason="CrashLoopBackOff",
        termination=Termination(137, "OOMKilled", 300),
        events=(PodEvent("BackOff", traces.HOSTILE, 12, 20),),
        log_errors=(LogError("cuda", "CUDA error: an illegal memory access", previous=True),),
    )

    text = explained(summarize([traces.TARGET, history, TraceEnd("not-traced", "it is not running")]))

    assert text.startswith("ml/trainer-0 on node-a was not traced")
    for part in ("it is not running", "CrashLoopBackOff, 3 restarts", "OOMKilled, exit code 137 (5 min ago)"):
        assert part in text
    assert "Before the restart: CUDA error" in text
    assert "n/a" not in text
    assert text.replace("\n", "").isprintable()
