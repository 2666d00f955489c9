"""The trace against the profiler. These need BPF."""

from collections import Counter

from kubectl_gpudebug.agent.names.demangle import demangle
from kubectl_gpudebug.text.kernel_names import short_name
from tests.gpucheck.evidence import FailedError, Missing, NotRunError, Phase, require

_NAMED_SHARE = 0.99
_SYNCS = {
    "cudaStreamSynchronize": "cuStreamSynchronize",
    "cudaDeviceSynchronize": "cuCtxSynchronize",
    "cudaEventSynchronize": "cuEventSynchronize",
}
_WATCHED_ONLY = ("half busy", "upload")


def probes_load(evidence):
    for name, phase in evidence.phases.items():
        if name not in _WATCHED_ONLY and isinstance(phase, Phase) and isinstance(phase.seen, Missing):
            require(not phase.seen.is_fault, f"{name}: {phase.seen.reason}")
    tracer = evidence.seen("eager").summary.tracer
    return f"{tracer.attach_method} on Linux {tracer.kernel}"


def no_harm(evidence):
    for name, phase in evidence.phases.items():
        if isinstance(phase, Missing) and phase.is_fault:
            raise FailedError(f"{name}: {phase.reason}")
    phase, left = evidence.phase("eager"), evidence.seen("eager").breakpoints_left
    figures = f"result {phase.result} traced and {phase.untraced_result} untraced; {left} breakpoints left"
    return require(phase.result == phase.untraced_result and not left, figures)


def eager_launches(evidence):
    return _launches(evidence, "eager")


def library_launches(evidence):
    return _launches(evidence, "libraries")


def triton_launches(evidence):
    return _launches(evidence, "triton")


def runtime_layer(evidence):
    ours = sum(call.count for call in _calls(evidence, "runtime", "launch") if call.api.startswith("cuda"))
    calls = evidence.profile("runtime").calls
    return _same(ours, sum(count for api, count in calls.items() if api.startswith("cudaLaunch")), "launches")


def eager_names(evidence):
    return _names(evidence, "eager")


def library_names(evidence):
    return _names(evidence, "libraries")


def triton_names(evidence):
    return _names(evidence, "triton")


def copy_directions(evidence):
    ours = {copy.direction: (copy.count, copy.bytes) for copy in evidence.seen("copies").summary.copies or ()}
    theirs = {}
    for copy in evidence.profile("copies").copies:
        count, size_bytes = theirs.get(copy.direction, (0, 0))
        theirs[copy.direction] = count + 1, size_bytes + copy.size_bytes
    return _same(ours, theirs, "copies and bytes")


def copy_host_memory(evidence):
    ours, theirs = Counter(), Counter()
    for copy in evidence.seen("copies").summary.copies or ():
        ours[f"{copy.direction} pinned"] += copy.inferred_pinned_bytes
        ours[f"{copy.direction} pageable"] += copy.inferred_pageable_bytes
    for copy in evidence.profile("copies").copies:
        for kind in {"pinned", "pageable"} & set(copy.route.lower().split()):
            theirs[f"{copy.direction} {kind}"] += copy.size_bytes
    return _same(dict(+ours), dict(theirs), "bytes")


def syncs(evidence):
    ours = {call.api: call.count for call in _calls(evidence, "copies", "sync")}
    calls = evidence.profile("copies").calls
    return _same(ours, {driver: calls[runtime] for runtime, driver in _SYNCS.items() if runtime in calls}, "syncs")


def graphs(evidence):
    ours = {
        "captured": sum(call.captured for call in _calls(evidence, "graphs", "launch")),
        "replayed": sum(call.count for call in _calls(evidence, "graphs", "graph")),
    }
    profile = evidence.profile("graphs")
    theirs = {"captured": profile.captured_launches, "replayed": profile.calls.get("cudaGraphLaunch", 0)}
    return _same(ours, theirs if all(theirs.values()) else None, "launches")


def collectives(evidence):
    calls = [call for call in _calls(evidence, "collectives", "collective") if call.api == "ncclAllReduce"]
    ours = {"count": sum(call.count for call in calls), "bytes": sum(call.bytes or 0 for call in calls)}
    made = evidence.phase("collectives").result
    return require(ours == made, f"all-reduces: traced {ours}, made {made}")


def out_of_memory(evidence):
    errors = evidence.seen("out of memory").summary.errors
    if errors is None:
        raise NotRunError("return probes are unsafe on this kernel")
    found = any(error.name == "CUDA_ERROR_OUT_OF_MEMORY" and error.api.startswith("cuMem") for error in errors)
    return require(found, ", ".join(f"{error.name} from {error.api}" for error in errors) or "no failed call was seen")


def _calls(evidence, phase, operation):
    return [call for call in evidence.seen(phase).summary.calls or () if call.operation == operation]


def _same(ours, theirs, what):
    if not theirs:
        raise NotRunError(f"the profiler recorded no {what}")
    return require(ours == theirs, f"{what}: {ours}" if ours == theirs else f"{what}: {ours}, profiler {theirs}")


def _launches(evidence, phase):
    """In the driver alone: a launch that the agent had to count in the runtime disproves the assumption."""
    calls = [call for call in _calls(evidence, phase, "launch") if not call.api.startswith("cuda")]
    ours = sum(call.count - call.captured - (call.errors or 0) for call in calls)
    return _same(ours, sum(evidence.profile(phase).kernels.values()), "launches")


def _names(evidence, phase):
    """Short names, as shown: in full, a host symbol and a device symbol may spell the same lambda differently."""
    kernels, recorded = evidence.seen(phase).summary.kernels or (), evidence.profile(phase).kernels
    readable = demangle(recorded)  # the profiler leaves long names mangled
    ours, theirs = Counter(), Counter()
    for name, count in recorded.items():
        theirs[short_name(readable.get(name, name))] += count
    for kernel in kernels:
        ours[short_name(kernel.name)] += kernel.count if kernel.named else 0
    if not theirs:
        raise NotRunError("the profiler recorded no kernels")
    wrong, unnamed = ours - theirs, theirs - ours
    right = (ours & theirs).total()
    figures = f"{right} of {theirs.total()} launches named as by the profiler"
    figures += "".join(
        f"; {what}: {dict(by.most_common(3))}" for what, by in (("wrong", wrong), ("missed", unnamed)) if by
    )
    return require(not wrong and right >= _NAMED_SHARE * theirs.total(), figures)
