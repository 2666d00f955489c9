"""What the probes cannot see, given how they are attached and what the processes have done."""

import platform
import re
import time
from collections.abc import Collection, Iterable

from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.probes.layout import FLAG_UNSIZED, MAX_BATCH, MAX_PROCESSES
from kubectl_gpudebug.agent.survey.surveyor import Survey
from kubectl_gpudebug.agent.traced_process import TracedProcess
from kubectl_gpudebug.analysis.catalog.cuda_functions import PER_THREAD_SUFFIXES
from kubectl_gpudebug.records.events import EventFlag
from kubectl_gpudebug.records.trace import CALLS_IN_FLIGHT
from kubectl_gpudebug.text.units import listed

_MOST_LISTED = 8
_STALE_SURVEY_NS = 5_000_000_000
_VARIANTS = re.compile(r"(Memcpy(?:2D|3D|Ato|Peer|To|From|[HD]toA)|MemsetD(?:2D|16|32)|Memset[23]D).*")

LASTING = frozenset(
    {"graphs", "capture", "unsized", "bypass", "windows", "lost-totals", "attach", "entry-only", "rationed", "crowd"}
    | {"sampled-returns", "found-late", "discovery"}
)
"""These affect the totals so far, so they are still reported after their cause has gone."""


def lasting_after_exit(process: TracedProcess) -> set[str]:
    """The blind spots that still apply after this process has exited, since its calls stay in the totals."""
    return {"runtime-layer"} if process.plan.layer == "runtime" and process.seen_operations else set()


def _listed(names: Iterable[str]) -> str:
    return listed(sorted(set(names)), _MOST_LISTED)


def _abbreviated(symbols: Collection[str]) -> str:
    """Folds variants into patterns such as cuMemcpy2D*, so that a hundred symbols fit in a few lines."""
    plain = {symbol.removesuffix("_v2") for symbol in symbols if not symbol.endswith(PER_THREAD_SUFFIXES)}
    names = sorted({_VARIANTS.sub(r"\1*", name) for name in plain})
    per_thread = any(symbol.endswith(PER_THREAD_SUFFIXES) for symbol in symbols)
    return ", ".join([*names, *["most calls on per-thread streams"] * per_thread])


def _pids(processes: Iterable[TracedProcess]) -> str:
    return "PID " + _listed(str(process.found.status.own_pid) for process in processes)


def blind_spots(
    loaded: LoadedProbes,
    processes: Collection[TracedProcess],
    survey: Survey,
    *,
    any_traced: bool,
    return_probes: bool,
    crowded: bool,
) -> dict[str, str]:
    """`return_probes`: the user allows them. `crowded`: a CUDA process has had to go without probes."""
    spots, stripped = {}, survey.stripped
    if any_traced:
        spots["in-flight"] = CALLS_IN_FLIGHT
    elif not stripped:
        spots["no-cuda"] = "No process has loaded CUDA yet. One that does is traced within a second."
    if stripped:
        remedy = "without --layer runtime" if loaded.request.layer == "runtime" else "once the process has loaded it"
        spots["stripped"] = (
            f"Calls from {_listed(stripped)}: the CUDA runtime is linked in and its symbols are stripped. "
            f"Those that reach the driver are counted there, {remedy}."
        )
    if crowded:
        spots["crowd"] = f"Some processes were not traced: the probes follow {MAX_PROCESSES - 1} at a time."
    if many := [process for process in processes if process.found.too_many_libraries]:
        spots["libraries"] = f"{_pids(many)}: only some of the many copies of the CUDA runtime are watched."
    if any("graph" in process.seen_operations for process in processes):
        spots["graphs"] = "The kernels and copies inside a CUDA graph: a graph launch counts as one call."
    if any("capture" in process.seen_operations for process in processes):
        spots["capture"] = (
            "Captured work counts as run if its stream joined the capture through an event, "
            "or if the capture began while the probes were detached."
        )
    if any(process.seen_flags & FLAG_UNSIZED for process in processes):
        spots["unsized"] = (
            f"The size of 3D copies of CUDA arrays, and of a batch's copies beyond the first {MAX_BATCH}."
        )
    if bypassing := [api.name for process in processes for api in process.bypassing]:
        spots["bypass"] = (
            f"{_listed(bypassing)} succeeded with no driver call, so it is now counted in the runtime. "
            "Its calls before that are missing."
        )
    if limited := [process.plan for process in processes if process.plan.left_out]:
        left_out = {symbol for plan in limited for symbol in plan.left_out}
        traced = {site.symbol for plan in limited for _, site in plan.counted} - left_out
        # Keys are labels of a metric, so this one keeps its name.
        spots["rationed"] = (
            f"This kernel detaches probes slowly, so only {len(traced)} of {len(traced | left_out)} functions are "
            f"traced (perf events; uprobe_multi needs Linux 6.10). Not traced: {_abbreviated(left_out)}."
        )
    if entry_only := [process for process in processes if process.entry_only]:
        why = (
            f"on Linux {platform.release()} a return probe would kill a process that has a seccomp filter"
            if return_probes
            else "return probes are turned off"
        )
        spots["entry-only"] = (
            f"Durations, return codes and stalls of {_pids(entry_only)}: {why}. Failed copies count as bytes moved."
        )
    if any(process.seen_flags & EventFlag.RETURN_SKIPPED for process in processes):
        spots["sampled-returns"] = (
            "Durations and return codes of most launches: they were counted at entry, and only a sample was timed, "
            f"to hold the overhead to {loaded.request.max_overhead_pct:g}%."
        )
    if any(process.coverage.found_late for process in processes):
        spots["found-late"] = "Calls in the moment between a process's first using a CUDA library and its probes."
    if time.monotonic_ns() - survey.at_ns > _STALE_SURVEY_NS:
        spots["discovery"] = (
            "New processes and libraries, for part of the trace: reading the target's memory map or files was too slow."
        )
    if runtime := [process for process in processes if process.plan.layer == "runtime"]:
        spots["runtime-layer"] = (
            f"{_pids(runtime)}: traced in the CUDA runtime, which cuBLAS, NCCL, Triton and stripped programs bypass."
        )
    if loaded.request.layer == "runtime" and (driver := [p for p in processes if p.plan.layer == "driver"]):
        spots["no-runtime"] = f"{_pids(driver)}: no CUDA runtime with symbols is loaded, so the driver is traced."
    if any(process.paused_ever for process in processes):
        spots["windows"] = (
            f"Calls between windows: to hold the overhead to {loaded.request.max_overhead_pct:g}%, "
            "the probes were detached part of the time."
        )
    if any(process.state.lost_totals for process in processes):
        spots["lost-totals"] = "Some calls were not counted, because the tables of threads or totals were full."
    if failed := [process for process in processes if process.failure]:
        spots["attach"] = f"{_pids(failed)}: the kernel refused some probes ({failed[0].failure})."
    if not loaded.cost.measured:
        spots["cost"] = (
            "The probes' cost could not be measured here, so the overhead assumes the slowest known machine."
        )
    return spots
