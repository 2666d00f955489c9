"""NVML's readings against the profiler, PyTorch and nvidia-smi. These need no BPF."""

from statistics import fmean

from tests.gpucheck.evidence import FailedError, Missing, NotRunError, need, require

_MIB = 1 << 20
_SETTLE_NS = 1_200_000_000  # utilisation and power look back up to a second
_UTILIZATION_POINTS = 15
_PCIE_FACTOR = 2  # NVML counts for only 20 ms, and counts packet headers too
# Our field, then nvidia-smi's, its unit in ours, and how far it may lie outside our samples' range.
_READINGS = {
    "memory_total_bytes": ("memory.total", _MIB, _MIB),
    "power_limit_w": ("enforced.power.limit", 1, 1),
    "max_sm_clock_mhz": ("clocks.max.sm", 1, 0),
    "memory_used_bytes": ("memory.used", _MIB, 64 * _MIB),
    "power_w": ("power.draw", 1, 50),
    "temperature_c": ("temperature.gpu", 1, 5),
    "sm_clock_mhz": ("clocks.sm", 1, 200),
    "memory_clock_mhz": ("clocks.mem", 1, 200),
}


def nvml_found(evidence):
    return _without_fault(evidence.nvml_path)


def nvml_sandbox(evidence):
    watched = _without_fault(evidence.phase("half busy").seen)
    _without_fault(watched.no_sandbox)
    lost = watched.blind_spots.get("nvml")
    return require(not lost, lost or f"{len(watched.samples)} samples")


def nvml_devices(evidence):
    return require(evidence.device_minors, f"GPU nodes with major 195: minors {list(evidence.device_minors)}")


def nvml_gpu(evidence):
    uuids = [gpu.uuid for gpu in evidence.seen("half busy").gpus]
    if not evidence.uuid:
        raise NotRunError("this PyTorch does not give its GPU's UUID")
    figures = f"chose {uuids}; PyTorch uses {evidence.uuid}"
    return require(len(uuids) == 1 and uuids[0].endswith(evidence.uuid), figures)


def nvml_readings(evidence):
    gpu, samples = _samples(evidence, "half busy")
    smi = next((row for row in evidence.phase("half busy").result["smi"] if row["uuid"] == gpu.uuid), None)
    if smi is None:
        raise NotRunError("nvidia-smi did not report on this GPU")
    texts = {"name": gpu.name, "driver_version": gpu.driver_version}
    wrong = [f"{field} {ours}, nvidia-smi {smi[field]}" for field, ours in texts.items() if ours != smi[field]]
    agreed = []
    for field, (smi_field, unit, slack) in _READINGS.items():
        try:
            theirs = float(smi[smi_field]) * unit
        except ValueError:  # "[N/A]"
            continue
        ours = _known(field, [gpu] if hasattr(gpu, field) else samples)
        if ours and min(ours) - slack <= theirs <= max(ours) + slack:
            agreed.append(field)
        else:
            span = f"{min(ours):g} to {max(ours):g}" if ours else "n/a"
            wrong.append(f"{field} {span}, nvidia-smi {theirs:g}")
    return require(not wrong, "; ".join(wrong) or f"{len(agreed)} readings agree with nvidia-smi")


def nvml_utilization(evidence):
    gpu, samples = _samples(evidence, "half busy")
    if gpu.mig:
        raise NotRunError("MIG is on")
    readings = _known("utilization_pct", samples)
    require(readings, "NVML gave no utilisation")
    ours, theirs = fmean(readings), evidence.profile("half busy").busy_pct
    return require(abs(ours - theirs) <= _UTILIZATION_POINTS, f"{ours:.0f}%, profiler {theirs:.0f}%")


def nvml_processes(evidence):
    phase = evidence.phase("half busy")
    gpu, samples = _samples(evidence, "half busy")
    listed = {process.pid: process.memory_used_bytes for process in samples[-1].processes or ()}
    require(phase.pid in listed, f"process {phase.pid} is not among {list(listed)} (driver {gpu.driver_version})")
    used_bytes, reserved_bytes = listed[phase.pid], phase.result["reserved_bytes"]
    if used_bytes is None:
        return f"process {phase.pid} is listed, with its memory n/a (driver {gpu.driver_version})"
    figures = f"process {phase.pid} uses {used_bytes // _MIB} MiB, of which PyTorch reserved {reserved_bytes // _MIB}"
    return require(reserved_bytes <= used_bytes <= (gpu.memory_total_bytes or used_bytes), figures)


def nvml_pcie(evidence):
    _, samples = _samples(evidence, "upload")
    received, sent = _known("pcie_rx_bytes_per_s", samples), _known("pcie_tx_bytes_per_s", samples)
    if not received or not sent:
        raise NotRunError("this GPU does not count PCIe traffic")
    profile = evidence.profile("upload")
    theirs = sum(copy.size_bytes for copy in profile.copies if copy.direction == "HtoD") / profile.duration_s
    rx, tx = max(received), max(sent)
    figures = f"rx {rx / 1e9:.1f} GB/s and tx {tx / 1e9:.1f}, profiler's uploads {theirs / 1e9:.1f}"
    return require(tx < rx and theirs / _PCIE_FACTOR <= rx <= theirs * _PCIE_FACTOR, figures)


def nvml_xids(evidence):
    watched = evidence.seen("half busy")
    need(watched.no_sandbox)
    refusal = watched.blind_spots.get("nvml-xid")
    return require(not refusal, refusal or "registered; no Xid was provoked")


def nvml_mig(evidence):
    gpu, samples = _samples(evidence, "half busy")
    if not gpu.mig:
        raise NotRunError("MIG is off")
    has_memory, has_power = (bool(_known(field, samples)) for field in ("memory_used_bytes", "power_w"))
    figures = f"{gpu.uuid}: memory {'read' if has_memory else 'n/a'}, power {'read' if has_power else 'n/a'}"
    return require(gpu.uuid.startswith("MIG-") and has_memory and has_power, figures)


def _without_fault(observation):
    if isinstance(observation, Missing) and observation.is_fault:
        raise FailedError(observation.reason)
    return need(observation)


def _samples(evidence, name):
    """The workload's GPU, and its samples while the load was steady."""
    phase, watched = evidence.phase(name), evidence.seen(name)
    gpu = next((gpu for gpu in watched.gpus if gpu.uuid.endswith(evidence.uuid)), None)
    steady = range(phase.start_ns + _SETTLE_NS, phase.end_ns)
    samples = [sample for sample in watched.samples if gpu and sample.uuid == gpu.uuid and sample.at_ns in steady]
    if not samples:
        raise NotRunError("NVML gave no sample of the workload's GPU")
    return gpu, samples


def _known(field, records):
    return [value for record in records if (value := getattr(record, field)) is not None]
