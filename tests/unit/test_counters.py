import threading

from kubectl_gpudebug.analysis.causes.dcgm_counters import counter_evidence
from kubectl_gpudebug.analysis.diagnosis import all_rules
from kubectl_gpudebug.analysis.fleet.snapshot import Counters, Figure, Gpu
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.hardware_counters import WithCounters
from kubectl_gpudebug.records.counters import GpuCounters, HardwareCounters
from kubectl_gpudebug.records.gpu import Xid
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit import traces

SICK = GpuCounters("GPU-0", 3, sm_active_pct=12, pcie_rx_bytes_per_s=2 << 30, last_xid=48, row_remap_failure=1)


def evidence(finding_id, *gpus):
    return " | ".join(counter_evidence(all_rules()[finding_id].counters, HardwareCounters(gpus)))


def test_a_finding_cites_only_the_counters_that_bear_on_it():
    assert evidence("input-starved", SICK) == "DCGM's last sample of the node's GPU 3: SMs 12% active"
    assert evidence("transfer-bound", SICK).endswith(": PCIe in 2.0 GiB/s")
    assert evidence("cuda-errors", SICK).endswith(": last Xid 48 (time unknown), a row could not be remapped")
    assert not evidence("memory-growth", SICK)
    assert not evidence("cuda-errors", GpuCounters("GPU-0", last_xid=0, correctable_remapped_rows=0))


def test_an_old_xid_is_evidence_but_raises_no_finding():
    counters = HardwareCounters((SICK,))
    assert [finding.id for finding in summarize([*traces.training(), counters]).findings] == ["launch-bound"]
    findings = summarize([*traces.training(), Xid("GPU-0", 0, 79), counters]).findings
    assert any("last Xid 48" in line for finding in findings for line in finding.evidence)


def test_impossible_counters_in_a_recording_are_unknown():
    (gpu,) = summarize(
        [HardwareCounters((GpuCounters("x", sm_active_pct=float("nan"), dram_active_pct=400),))]
    ).dcgm.gpus
    assert gpu == GpuCounters("x")


def test_counters_come_before_the_end_and_a_slow_exporter_is_not_waited_for():
    answer = threading.Event()
    gpus = (Gpu("GPU-0", counters=Counters(last_xid=Figure(48, "dcgm", 30))),)
    source = WithCounters([end := TraceEnd("duration")], lambda: answer.wait() and gpus)
    assert list(source) == [end]

    answer.set()
    source.reader.join()
    assert list(source) == [HardwareCounters((GpuCounters("GPU-0", last_xid=48),)), end]
