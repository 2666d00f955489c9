"""Snapshots for the tests of `top`'s views."""

from kubectl_gpudebug.analysis.fleet.snapshot import (
    ActiveFinding,
    Activity,
    Allocation,
    Figure,
    Figures,
    Fleet,
    Gpu,
    GpuNode,
    GpuPod,
    Note,
    PendingPod,
    Process,
    SourceUse,
)

GIB = 1 << 30
MODEL = "NVIDIA H100 80GB HBM3"
WHOLE = Allocation("whole", "nvidia.com/gpu", 1, ("main",))


def figures(utilization_pct, source="monitor", age_s=2.0, shared=False):
    values = (utilization_pct, 30 * GIB, 80 * GIB, 310, 61)
    return Figures(*(None if value is None else Figure(value, source, age_s, shared) for value in values))


def pod(name, utilization_pct=50, namespace="ml", node="gpu-1", source="monitor", age_s=2.0, shared=False, **fields):
    readings = figures(utilization_pct, source, age_s, shared)
    calls = Activity(*(Figure(value, source, age_s) for value in (12_400, 900 << 20, 2 << 20, 0)))
    defaults = {
        "status": "Running",
        "model": MODEL,
        "allocations": (Allocation("shared", "nvidia.com/gpu.shared", 1, ("main",)) if shared else WHOLE,),
        "gpus": (Gpu(f"GPU-{name}", MODEL, 0, shared=shared, figures=readings),),
        "figures": readings,
        "activity": calls if source == "monitor" else Activity(),
    }
    return GpuPod(namespace, name, node, f"uid-{name}", **defaults | fields)


def mixed():
    trainer = Process(1, "main", "python3 train.py", "GPU-trainer-1", Figure(29 * GIB, "monitor", 2.0))
    findings = (ActiveFinding("input-starved", "warning"), ActiveFinding("pageable-copies", "info"))
    slices = (Allocation("mig", "nvidia.com/mig-1g.10gb", 2, ("main",)),)
    why = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
    return Fleet(
        pods=(
            pod("trainer-0", 97),
            pod("trainer-1", 21, findings=findings, processes=(trainer,)),
            pod("notebook", 64, "research", "gpu-2", "dcgm", 30.0, shared=True),
            pod("embedder", None, "serving", "gpu-2", "dcgm", 30.0, allocations=slices),
            pod("vllm-7d9f8b6c5d-x2x7q", 88, "serving", "gpu-3", age_s=95.0),
            GpuPod("serving", "reranker", "gpu-3", status="CrashLoopBackOff", allocations=(WHOLE,)),
        ),
        pending=(PendingPod("ml", "trainer-2", "Unschedulable", why, allocations=(WHOLE,), waiting_s=400),),
        nodes=(
            GpuNode("gpu-1", "Ready", MODEL, 8, 2, 6, 0, 2, figures=figures(59)),
            GpuNode("gpu-2", "Ready", MODEL, 8, 3, 5, 1, 2, figures=figures(32, "dcgm", 30.0)),
            GpuNode("gpu-3", "NotReady", MODEL, 8, 2, 6, None, 2),
        ),
        sources=(SourceUse("monitor", 1, 2), SourceUse("dcgm", 1, 1)),
        notes=(Note("unreachable", "no figures from the monitor on gpu-3", "Check the node.", ("gpu-3",)),),
    )


def hostile(text):
    gpu = Gpu(text, text, None, text, text, figures=figures(5))
    claim = (Allocation("mig", f"nvidia.com/mig-{text}", 1, (text,)),)
    findings, processes = (ActiveFinding(text, text),), (Process(1, text, text, text),)
    return Fleet(
        pods=(
            pod(
                text, 5, text, text, model=text, gpus=(gpu,), allocations=claim, findings=findings, processes=processes
            ),
        ),
        pending=(PendingPod(text, text, text, text, text, claim),),
        nodes=(GpuNode(text, text, text),),
        notes=(Note(text, text, text, (text,)),),
    )
