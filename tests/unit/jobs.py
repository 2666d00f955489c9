"""Builds the summaries of a job's pods, for tests of the job's analysis and views."""

from msgspec.structs import replace

from kubectl_gpudebug.analysis.job.roster import Member, Roster
from kubectl_gpudebug.analysis.job.verdict import judge_job
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.host import Activity, HostSummary, ProcessHost
from kubectl_gpudebug.analysis.model.stacks import Site, Sites
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.stacks import Frame
from kubectl_gpudebug.records.trace import Target, TraceEnd
from tests.unit import traces

_BASE = replace(summarize(traces.training(30)), verdict="healthy", inconclusive_reason=None, findings=(), errors=())


def calls(collectives_per_s=10, in_cuda_pct=90, bytes_per_s=640e6):
    row = replace(_BASE.calls[0], count=150, captured=0, per_s=10.0)
    sync = replace(row, api="cuStreamSynchronize", operation="sync", total_ns=round(in_cuda_pct * 15e7))
    reduce = replace(row, api="ncclAllReduce", operation="collective", count=round(15 * collectives_per_s))
    reduce = replace(reduce, per_s=collectives_per_s, bytes=round(15 * bytes_per_s))
    return (sync, reduce) if collectives_per_s else (sync,)


def rank(number, busy_pct=98, *, quiet_s=0, at=None, transports=(), waiting_in=None, **fields):
    """A process and its GPU. `at` is a Python function, or a file and a function."""
    file, _, function = (at or "").rpartition(":")
    frame = Frame(file or "/app/train.py", 88, function)
    sites = (Site(frame=frame, stack=(frame,), share_pct=100),) if at else ()
    gpu = replace(_BASE.gpus[0], uuid=fields.pop("gpu", f"GPU-{number}"), utilization_pct=busy_pct)
    usual = {
        "rank": number,
        "calls": () if quiet_s >= 15 else calls(),
        "kernels": (),
        "gpu_uuids": (gpu.uuid,),
        "activity": Activity(quiet_s=quiet_s, waiting_in=waiting_in),
        "python": Sites(stalls=sites, lately=sites),
        "host": ProcessHost(origin=Origin(1, transports=transports)),
    }
    return replace(_BASE.processes[0], **usual | fields), gpu


def blocked(number, at="step", **fields):
    return rank(number, 100, quiet_s=15, at=at, **fields)


def stuck(number, at="load_batch", **fields):
    return rank(number, 0, quiet_s=15, at=at, **fields)


def pod(number, *ranks, findings=(), **host):
    name = f"worker-{number}"
    first = Subject(pod=name, pid=40, rank=ranks[0][0].rank)
    return replace(
        _BASE,
        target=Target(namespace="ml", pod=name, node=f"node-{number}"),
        processes=tuple(replace(process, pod=name, id=at, pid=40 + at) for at, (process, _) in enumerate(ranks)),
        gpus=tuple({gpu.uuid: gpu for _, gpu in ranks}.values()),
        calls=ranks[0][0].calls,
        host=HostSummary(**host),
        findings=tuple(
            Finding(id=id, severity="warning", title=id, evidence=(), fix="", subject=first) for id in findings
        ),
        verdict="problem" if findings else "healthy",
    )


def untraced(number, why="the node does not answer"):
    return summarize([Target("ml", f"worker-{number}", node=f"node-{number}"), TraceEnd("not-traced", why)])


def judge(*pods, states=None, **roster):
    members = tuple(
        Member(pod=each.target.pod, node=each.target.node, state=(states or {}).get(at, "running"))
        for at, each in enumerate(pods)
    )
    return judge_job(Roster(namespace="ml", name="app=llama", members=members, **roster), pods)
