"""How much of a GPU's load is proven to be another tenant's."""

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import SMALLEST_TENANT_BYTES
from kubectl_gpudebug.analysis.model.summary import GpuSummary, Summary

FIRST_DRIVER_WITH_OWN_LOAD = 570


def others_load_pct(gpu: GpuSummary, summary: Summary) -> float:
    """The utilisation that is proven to be another tenant's."""
    if not gpu.mostly_read:
        return 0
    if gpu.own_utilization_pct is not None:
        return gpu.others_utilization_pct or 0
    # With no reading of our own, the load may be ours: run by an MPS server, or by a kernel that never ends.
    working = any(call.operation in ("launch", "graph", "collective") for call in summary.calls or ())
    if summary.calls is None or working or any(process.activity.waiting_in for process in summary.processes):
        return 0
    if gpu.others_utilization_pct is not None:
        return gpu.others_utilization_pct
    major = (gpu.driver_version or "").partition(".")[0]
    would_show = major.isdecimal() and len(major) < 6 and int(major) >= FIRST_DRIVER_WITH_OWN_LOAD
    hidden_tenant = would_show and (gpu.others_memory_bytes or 0) >= SMALLEST_TENANT_BYTES
    return (gpu.utilization_pct or 0) if hidden_tenant or not summary.processes else 0
