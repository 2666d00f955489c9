"""The host's figures over a trace, and the rule that blames the CPU limit."""

import pickle

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.processes import MAX_PROCESSES
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.host import HostSummary, ThreadState
from kubectl_gpudebug.analysis.model.time_split import TimeSplit
from kubectl_gpudebug.analysis.rules.slowdowns.cpu_throttled import RULE
from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.host import HostSample, Origin, ProcessLoad, ProgramLoad, ThreadLoad
from kubectl_gpudebug.records.trace import Target
from tests.unit.traces import HALF, training

STARVED = HostSummary(
    cpu_limit_cores=2,
    cpus=64,
    cpu_used_cores=2,
    throttled_pct=96,
    throttled_before_pct=91,
    throttled_cores=2.5,
    tracer_cpu_cores=0.02,
    thread_count=9,
)


def host_of(*records):
    return summarize(records)


def test_rates_are_over_the_time_in_which_they_were_known():
    summary = host_of(
        HostSample(0, HALF, cpu_ns=HALF, periods=5, throttled_periods=5, programs=(ProgramLoad("cc1plus", 2, HALF),)),
        HostSample(HALF, 2 * HALF, 2.0, cpu_ns=2 * HALF, periods=5, throttled_periods=1, disk_read_bytes=100),
    ).host
    assert summary == HostSummary(
        cpu_limit_cores=2,
        cpu_used_cores=1.5,
        throttled_pct=60,
        disk_read_bytes_per_s=200,
        busy_programs=(("cc1plus", 0.5),),
    )


def test_nothing_is_known_before_a_sample_with_a_length():
    host = host_of(HostSample(HALF, HALF, cpu_ns=1), HostSample(HALF, 0, cpu_ns=1))
    assert (host.host, host.processes) == (None, ())


def test_a_threads_usual_wait_channel_goes_with_its_usual_state():
    seen = [("R", None)] * 3 + [("D", "nfs_wait")] * 2 + [("D", "folio_wait_bit"), ("D", "io_schedule"), ("S", "futex")]
    loads = (ProcessLoad(1, threads=(ThreadLoad(7, "python", *each, cpu_ns=HALF // 4),)) for each in seen)
    (thread,) = host_of(*(HostSample(0, HALF, processes=(load,)) for load in loads)).processes[0].host.threads
    assert thread == ThreadState(
        tid=7, name="python", cpu_pct=25, run_queue_pct=None, usual_state="disk", usual_wait_channel="nfs_wait"
    )


def test_ever_new_processes_threads_and_names_take_no_more_memory(monkeypatch):
    monkeypatch.setitem(MAX_PROCESSES, "silent", 256)

    def size_after(samples):
        host = Fold()
        for n in range(samples):
            threads = (ThreadLoad(n, "x" * 999, "S"), ThreadLoad(0, "main", "S", f"channel{n}"))
            loads = (ProcessLoad(0, threads=threads), ProcessLoad(n + 1))
            host.add(HostSample(0, HALF, processes=loads, programs=(ProgramLoad(f"program{n}", 1, n),)))
            host.add(Origin(n + 1, "/" * 9999))
        return len(pickle.dumps(host))

    assert size_after(2000) < 1.1 * size_after(500)


def check(busy_pct=35, summary=None, **host):
    figures = replace(
        summarize(training(intervals=6)), host=replace(STARVED, **host), time=TimeSplit(gpu_busy_pct=busy_pct)
    )
    return list(RULE.check(Evidence(replace(figures, **summary or {}))))


def test_the_fix_names_the_field_and_a_value_above_the_demand():
    (finding,) = check()
    assert finding.title == "The limit of 2 CPUs starves the GPU, which is idle 65% of the time"
    assert "96% of the scheduler's periods (91% before the trace)" in finding.evidence[0]
    assert finding.evidence[1] == "It wants about 4.5 CPUs, with 9 threads"
    assert finding.fix == 'Raise resources.limits.cpu of container "train" from 2 to 6, or remove the limit.'


def test_the_value_is_no_more_than_the_node_has():
    assert "from 2 to 4," in check(cpus=4, throttled_cores=2)[0].fix


def test_a_thread_that_often_sleeps_does_not_want_a_whole_cpu():
    (finding,) = check(20, cpu_limit_cores=0.1, throttled_cores=0.78, tracer_cpu_cores=0)
    assert finding.evidence[1].startswith("It wants about 0.45 CPUs")
    assert "from 0.1 to 1," in finding.fix


def test_a_local_process_is_told_of_its_quota():
    assert check(summary={"target": Target(pid=5)})[0].fix.startswith("Raise the CPU quota")


def test_thread_pools_are_blamed_only_when_many_threads_want_the_cpu():
    assert "OMP_NUM_THREADS=2." in check(thread_count=140, throttled_cores=30)[0].fix
    assert "OMP" not in check(busy_pct=70, thread_count=140, throttled_cores=0.6)[0].fix


def test_utilisation_stands_in_for_the_time_split_and_an_unused_gpu_is_ignored():
    (gpu,) = summarize(training(intervals=2)).gpus

    def with_gpus(*readings):
        return check(None, {"gpus": tuple(replace(gpu, utilization_pct=each) for each in readings)})

    assert "idle 70%" in with_gpus(0, 30, 90)[0].title
    assert with_gpus(0, 95) == with_gpus(None) == with_gpus() == []


@pytest.mark.parametrize(
    "near_miss",
    [
        pytest.param({"busy_pct": 92}, id="the GPU is busy all the same"),
        pytest.param({"cpu_limit_cores": None}, id="no limit"),
        pytest.param({"throttled_cores": None, "throttled_pct": None}, id="throttling unknown"),
        pytest.param({"throttled_pct": 8}, id="a few bursts"),
        pytest.param({"throttled_cores": 0.1, "busy_pct": 80}, id="throttled often but briefly"),
        pytest.param({"throttled_cores": 0.5, "busy_pct": 10}, id="most of the idle time has another cause"),
        pytest.param({"busy_pct": 0}, id="the GPU is given nothing"),
        pytest.param({"summary": {"calls": ()}}, id="a quiet server spins"),
        pytest.param({"summary": {"duration_s": 0.6}}, id="too short"),
    ],
)
def test_near_misses_raise_nothing(near_miss):
    assert check(**near_miss) == []


def test_throttling_that_the_tracer_can_account_for_is_not_blamed():
    small = {"busy_pct": 70, "cpu_limit_cores": 0.5, "cpu_used_cores": 0.45, "throttled_cores": 0.2}
    assert check(**small, tracer_cpu_cores=0)
    assert not check(**small, tracer_cpu_cores=0.05)


def test_a_limit_that_is_used_up_is_blamed_though_a_crowded_node_hides_the_throttling():
    crowded = {"busy_pct": 15, "cpu_limit_cores": 0.1, "throttled_cores": 0.27, "tracer_cpu_cores": 0}
    (finding,) = check(**crowded, cpu_used_cores=0.098, run_queue_cores=0.8)
    assert finding.evidence[0].endswith("crowded node, the work had no CPU for an estimated 80% of the time")
    assert finding.evidence[1].startswith("It wants about 0.5 CPUs")
    assert not check(**crowded, cpu_used_cores=0.08, run_queue_cores=0.8), "the node holds it back, not the limit"
    assert not check(**crowded, cpu_used_cores=0.098, run_queue_cores=0.27), "it mostly waits for something else"


def test_throttling_that_is_new_needs_stronger_evidence():
    assert check(70, throttled_cores=0.5)
    assert not check(70, throttled_cores=0.5, throttled_before_pct=1)
    assert "before the trace" not in check(throttled_before_pct=None)[0].evidence[0]
